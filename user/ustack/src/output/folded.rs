// SPDX-License-Identifier: MIT
//! Folded stacks: a line of `outer;inner weight` for each path.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::snapshot::Row;
use crate::symbols::{Label, LabelId, Namer};
use crate::Snapshot;

pub fn write(snapshot: &Snapshot, namer: &Namer, out: &mut dyn Write) -> io::Result<()> {
    lines(
        snapshot,
        namer,
        |_| Vec::new(),
        |label, _| frame(&label.name),
    )
    .iter()
    .try_for_each(|line| writeln!(out, "{line}"))
}

/// The sorted lines. With several events, each path starts with its event. `text_of` is also told
/// whether `marks_of` its row has marked the label.
pub(super) fn lines(
    snapshot: &Snapshot,
    namer: &Namer,
    marks_of: impl Fn(&Row) -> Vec<bool>,
    mut text_of: impl FnMut(&Label, bool) -> String,
) -> Vec<String> {
    let mut texts = rustc_hash::FxHashMap::<(LabelId, bool), String>::default();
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
            let marks = marks_of(row);
            for (depth, &label) in row.path.iter().enumerate() {
                let key = (label, marks.get(depth) == Some(&true));
                line += texts
                    .entry(key)
                    .or_insert_with(|| text_of(&namer[label], key.1));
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
