// SPDX-License-Identifier: GPL-2.0

//! Input: a byte that chooses the architecture and the way to search, then `.eh_frame`.
//!
//! Wherever gimli gives a row, we give the same one, or refuse for a documented limit.

use crate::support::file::Segment;
use crate::support::image::{self, CODE, CODE_LEN, TABLE, TABLE_ADDRESS};
use crate::support::oracle::{further, Fde, Oracle};
use crate::support::probe::probe;
use crate::{arch_of, limits, UNITS};
use ustack_core::table::Error;

const MAX_FUNCTIONS: usize = 24;
const MAX_ROWS: usize = 24;

pub fn fuzz(input: &[u8]) {
    let [choice, section @ ..] = input else {
        return;
    };
    let arch = arch_of(*choice);
    let oracle = Oracle::new(arch, section, TABLE, TABLE_ADDRESS);
    let all = oracle.functions().unwrap_or_default();
    let mut functions: Vec<&Fde<'_>> = all.iter().take(MAX_FUNCTIONS).collect();
    functions.retain(|fde| fde.initial_address() < CODE_LEN);
    functions.sort_by_key(|fde| fde.initial_address());

    let listed = functions.iter().filter(|_| choice & 2 != 0);
    let entries: Vec<_> = listed
        .map(|fde| (fde.initial_address(), fde.offset() as u64))
        .collect();
    // The code starts at address 0, below the section, as in a real program.
    let file = image::with_search_table(arch, 0, &entries, section);
    let last = functions
        .last()
        .map_or(0, |fde| fde.end_address() % CODE_LEN);
    probe(
        &file,
        arch,
        &[CODE + last / 2, CODE + last, CODE + 0x1100],
        UNITS,
    );
    if functions.is_empty() || all.iter().any(|fde| limits::read_differently(&oracle, fde)) {
        return;
    }

    let fields_fit = all.iter().all(|fde| limits::fields_fit(arch, section, fde));
    let mut segment = Segment::locate(&file, arch, CODE).unwrap().unwrap();
    let room = match choice & 8 {
        0 => segment.tables.index_capacity(),
        _ => all.len(),
    };
    if choice & 4 != 0 && segment.build_index(room).is_err() {
        assert!(!fields_fit || all.len() > segment.tables.index_capacity());
    }
    let mut context = gimli::UnwindContext::new();
    for fde in functions {
        let end = |fde: &Fde<'_>| fde.initial_address().saturating_add(fde.len().max(1));
        let overlaps = |other: &&Fde<'_>| {
            other.initial_address() < end(fde) && fde.initial_address() < end(other)
        };
        if all.iter().filter(overlaps).count() > 1 {
            continue;
        }
        for (addresses, expected) in oracle.rows(fde, &mut context).into_iter().take(MAX_ROWS) {
            let address = addresses.end.min(CODE_LEN) - 1;
            let (Some(expected), true) = (expected, addresses.contains(&address)) else {
                continue;
            };
            let ours = segment.eh_frame(CODE + address);
            if ours == Err(Error::Bad) && !(fields_fit && limits::program_fits(arch, &oracle, fde))
            {
                continue;
            }
            assert_eq!(
                ours,
                Ok(Some(further(&expected, address - addresses.start)))
            );
        }
    }
}
