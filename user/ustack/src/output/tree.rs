// SPDX-License-Identifier: MIT
//! A call tree for the terminal, from callers down to callees.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::table;
use crate::selection::IDLE;
use crate::snapshot::Row;
use crate::symbols::Namer;
use crate::text::{amount, percent};
use crate::Snapshot;

/// The rows whose paths agree up to and including `depth`.
struct Node<'a> {
    rows: &'a [&'a Row],
    depth: usize,
    weight: u64,
    own_prefix: String,
    child_prefix: String,
}

/// Callees under `min_percent` get no line, but are summed up in their caller's `minor` column.
/// An only child is not indented, so that deep stacks stay on the screen.
pub fn write(
    snapshot: &Snapshot,
    namer: &Namer,
    min_percent: f64,
    out: &mut dyn Write,
) -> io::Result<()> {
    for section in &snapshot.sections {
        table::write_heading(snapshot, section, out)?;
        let total = section.total.total;
        let is_large = |weight| percent(weight, total) >= min_percent;
        let share = |weight| {
            if weight == 0 {
                String::new()
            } else {
                table::share(weight, section)
            }
        };
        let cells = |[all, own, minor]: [u64; 3]| {
            [
                share(all),
                share(own),
                share(minor),
                amount(all, snapshot.weighs_time),
            ]
        };
        let mut line = |[all, own, minor, weight]: [String; 4], prefix: &str, name: &str| {
            writeln!(
                out,
                "{all:>8} {own:>7} {minor:>7} {weight:>10}  {prefix}{name}"
            )
        };
        line(
            ["total", "self", "minor", snapshot.weight_name(section)].map(String::from),
            "",
            "path",
        )?;

        let mut rows: Vec<_> = section.rows.iter().collect();
        rows.sort_unstable_by(|a, b| namer.compare(&a.path, &b.path));
        let idle = rows
            .iter()
            .position(|row| namer[row.path[0]].name == IDLE && row.path.len() == 1)
            .map(|at| rows.remove(at).stat.total);
        let (mut unvisited, minor_roots) = children(&rows, 0, "", is_large);
        while let Some(node) = unvisited.pop() {
            let (ending, longer) = node.rows.split_at(
                node.rows
                    .partition_point(|row| row.path.len() == node.depth + 1),
            );
            let (callees, minor) = children(longer, node.depth + 1, &node.child_prefix, is_large);
            let name = &namer[node.rows[0].path[node.depth]].name;
            line(
                cells([node.weight, sum(ending), minor]),
                &node.own_prefix,
                name,
            )?;
            unvisited.extend(callees);
        }
        if minor_roots != 0 {
            line(cells([minor_roots, 0, minor_roots]), "", "[others]")?;
        }
        if let Some(idle) = idle {
            line(cells([idle, idle, 0]), "", IDLE)?;
        }
    }
    Ok(())
}

fn sum(rows: &[&Row]) -> u64 {
    rows.iter()
        .fold(0, |sum, row| sum.saturating_add(row.stat.total))
}

/// The large ones, in the reverse of the order in which they are shown, and the weight of the rest.
fn children<'a>(
    rows: &'a [&'a Row],
    depth: usize,
    prefix: &str,
    is_large: impl Fn(u64) -> bool,
) -> (Vec<Node<'a>>, u64) {
    let (mut nodes, mut minor) = (Vec::new(), 0u64);
    for rows in rows.chunk_by(|a, b| a.path[depth] == b.path[depth]) {
        match sum(rows) {
            weight if is_large(weight) => nodes.push(Node {
                rows,
                depth,
                weight,
                own_prefix: prefix.into(),
                child_prefix: prefix.into(),
            }),
            weight => minor = minor.saturating_add(weight),
        }
    }
    nodes.sort_by_key(|node| Reverse(node.weight));
    nodes.reverse();
    if nodes.len() > 1 {
        for (index, node) in nodes.iter_mut().enumerate() {
            node.own_prefix += if index == 0 { "`- " } else { "|- " };
            node.child_prefix += if index == 0 { "   " } else { "|  " };
        }
    }
    (nodes, minor)
}
