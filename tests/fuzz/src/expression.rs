// SPDX-License-Identifier: GPL-2.0

//! Input: a byte that chooses the architecture and the initial value, then an expression.
//!
//! Where gimli gives a value we give the same, or refuse for a documented limit.

use crate::arch_of;
use crate::support::file::File;
use crate::support::oracle::{self, Bytes};
use crate::support::probe;
use gimli::Operation;
use ustack_core::arch::Arch;
use ustack_core::table::{Error, Expression};

pub fn fuzz(input: &[u8]) {
    let [choice, bytes @ ..] = input else {
        return;
    };
    let (arch, initial) = (arch_of(*choice), (choice & 2 != 0).then_some(0x7000));
    let len = bytes.len() as u16;
    // No expression needs more.
    let units = 125 * u32::from(len) + 800;
    let expression = Expression { offset: 0, len };
    let ours = probe::evaluate(&mut File::new(bytes), units, arch, expression, initial);
    assert_ne!(ours, Err(Error::Budget));

    let Some(count) = supported_operations(arch, bytes) else {
        return;
    };
    let Some(expected) = oracle::evaluate(arch, bytes, initial) else {
        return;
    };
    let may_not_fit = len > 128 || count >= 16;
    if !(may_not_fit && ours == Err(Error::Bad)) {
        assert_eq!(ours, Ok(expected));
    }
}

/// How many operations there are, if all are of the kinds that call-frame information uses.
fn supported_operations(arch: Arch, bytes: &[u8]) -> Option<usize> {
    let mut bytes = Bytes::new(bytes, gimli::LittleEndian);
    let mut count = 0;
    while let Some(&opcode) = bytes.first() {
        let arithmetic = matches!(opcode, 0x08..=0x17 | 0x19..=0x27 | 0x29..=0x2e | 0x30..=0x4f);
        let access = matches!(opcode, 0x06 | 0x70..=0x8f | 0x92 | 0x94);
        if !(arithmetic || access || opcode == gimli::DW_OP_nop.0) {
            return None;
        }
        // gimli does not cut a shift's count to the size of an address.
        if arch == Arch::I386 && matches!(opcode, 0x24..=0x26) {
            return None;
        }
        Operation::parse(&mut bytes, oracle::encoding(arch)).ok()?;
        count += 1;
    }
    Some(count)
}
