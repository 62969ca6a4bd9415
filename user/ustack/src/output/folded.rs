// SPDX-License-Identifier: MIT
//! Folded stacks: a line of `outer;inner weight` for each path.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::symbols::{Label, LabelId, Namer};
use crate::Snapshot;

pub fn write(snapshot: &Snapshot, namer: &Namer, out: &mut dyn Write) -> io::Result<()> {
    lines(snapshot, namer, |label| frame(&label.name))
        .iter()
        .try_for_each(|line| writeln!(out, "{line}"))
}

/// The sorted lines. With several events, each path starts with its event.
pub(super) fn lines(
    snapshot: &Snapshot,
    namer: &Namer,
    mut text_of: impl FnMut(&Label) -> String,
) -> Vec<String> {
    let mut texts = rustc_hash::FxHashMap::<LabelId, String>::default();
    // Functions of one name in different modules fold into one line.
    let mut weights = BTreeMap::<String, u64>::new();
    for section in &snapshot.sections {
        let root = if snapshot.sections.len() > 1 {
            frame(&section.event) + ";"
        } else {
            String::new()
        };
        for row in &section.rows {
            let mut line = root.clone();
            for &label in &row.path {
                line += texts.entry(label).or_insert_with(|| text_of(&namer[label]));
                line.push(';');
            }
            line.pop();
            let weight = weights.entry(line).or_default();
            *weight = weight.saturating_add(row.stat.total);
        }
    }
    weights
        .into_iter()
        .map(|(path, weight)| format!("{path} {weight}"))
        .collect()
}

/// The format has no escapes, so what would be read as a separator, a comment or a second
/// weight has to change.
pub(super) fn frame(name: &str) -> String {
    let mut name = name.trim().replace(';', ":");
    let before_number = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    if before_number.ends_with(' ') {
        let space = before_number.len() - 1;
        name.replace_range(space..=space, "_");
    }
    if name.is_empty() || name.starts_with('#') {
        name.insert(0, '_');
    }
    name
}
