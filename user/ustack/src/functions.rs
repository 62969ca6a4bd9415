// SPDX-License-Identifier: MIT
//! Looks at samples function by function.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::selection::{Selection, Selector, IDLE};
use crate::snapshot::Section;
use crate::symbols::{LabelId, LabelKind, Named, Namer};
use crate::Session;

#[derive(Clone, Copy)]
pub struct Function {
    pub label: LabelId,
    /// The weight of samples in the function itself.
    pub own: u64,
    /// The weight of samples in it or in what it called. Recursion counts once.
    pub total: u64,
}

/// Every function on the stacks of `section`, by falling own weight. Idle time comes last.
pub fn all(section: &Section, namer: &Namer) -> Vec<Function> {
    let mut functions = FxHashMap::<LabelId, (Function, usize)>::default();
    for (index, row) in section.rows.iter().enumerate() {
        for (depth, &label) in row.path.iter().rev().enumerate() {
            let (function, last_row) = functions.entry(label).or_insert((
                Function {
                    label,
                    own: 0,
                    total: 0,
                },
                usize::MAX,
            ));
            if depth == 0 {
                function.own = function.own.saturating_add(row.stat.total);
            }
            if std::mem::replace(last_row, index) != index {
                function.total = function.total.saturating_add(row.stat.total);
            }
        }
    }
    let mut functions: Vec<_> = functions
        .into_values()
        .map(|(function, _)| function)
        .collect();
    functions.sort_by_key(|function| {
        (
            namer[function.label].name == IDLE,
            Reverse((function.own, function.total)),
            &namer[function.label],
        )
    });
    functions
}

/// Who called `function`, heaviest first. The weights add up to its total.
pub fn callers(section: &Section, namer: &mut Namer, function: LabelId) -> Vec<(LabelId, u64)> {
    neighbours(section, namer, function, -1, "[outermost]")
}

/// What `function` called, heaviest first. The weights add up to its total.
pub fn callees(section: &Section, namer: &mut Namer, function: LabelId) -> Vec<(LabelId, u64)> {
    neighbours(section, namer, function, 1, "[self]")
}

fn neighbours(
    section: &Section,
    namer: &mut Namer,
    function: LabelId,
    step: isize,
    nobody: &str,
) -> Vec<(LabelId, u64)> {
    let nobody = namer.label(nobody, "", LabelKind::Gap);
    let mut weights = FxHashMap::<LabelId, u64>::default();
    for row in &section.rows {
        if let Some(depth) = row.path.iter().rposition(|&label| label == function) {
            let neighbour = row.path.get(depth.wrapping_add_signed(step));
            let weight = weights.entry(*neighbour.unwrap_or(&nobody)).or_default();
            *weight = weight.saturating_add(row.stat.total);
        }
    }
    let mut weights: Vec<_> = weights.into_iter().collect();
    weights.sort_by_key(|&(label, weight)| (Reverse(weight), &namer[label]));
    weights
}

/// A sampled instruction.
pub struct Address {
    /// As a disassembler shows it.
    pub address: u64,
    /// From the start of the function.
    pub offset: u64,
    pub weight: u64,
}

/// For each event's name and each function, where in it the samples fell, heaviest first.
pub fn addresses(
    session: &Session,
    namer: &mut Namer,
) -> FxHashMap<(String, LabelId), Vec<Address>> {
    selected_addresses(session, namer, &Selection::default())
}

/// The same of the selected samples only.
pub fn selected_addresses(
    session: &Session,
    namer: &mut Namer,
    selection: &Selection,
) -> FxHashMap<(String, LabelId), Vec<Address>> {
    let (mut weights, mut selector) = (FxHashMap::<_, u64>::default(), Selector::new(selection));
    for (context, stat) in session.counts() {
        if !selector.keeps(context, &session.tables, namer) {
            continue;
        }
        let event = &session.events[context.event as usize].name;
        if let Some(Named {
            label,
            place: Some(place),
            ..
        }) = namer.leaf(&session.tables, context)
        {
            let weight = weights.entry((event, label, place)).or_default();
            *weight = weight.saturating_add(stat.total);
        }
    }
    let mut all = FxHashMap::<_, Vec<_>>::default();
    for ((event, label, (address, offset)), weight) in weights {
        all.entry((event.clone(), label))
            .or_default()
            .push(Address {
                address,
                offset,
                weight,
            });
    }
    for addresses in all.values_mut() {
        addresses.sort_by_key(|one| (Reverse(one.weight), one.address));
    }
    all
}
