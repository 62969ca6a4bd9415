// SPDX-License-Identifier: MIT
//! A call tree for the terminal, from callers down to callees.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::{amount, table};
use crate::snapshot::Row;
use crate::symbols::Namer;
use crate::text::percent;
use crate::Snapshot;

/// The rows whose paths agree up to and including `depth`.
struct Node<'a> {
    rows: &'a [&'a Row],
    depth: usize,
    weight: u64,
    /// How many small siblings it stands for. Such a node has no rows.
    merged: usize,
    own_prefix: String,
    child_prefix: String,
}

/// Branches under `min_percent` are summed up. An only child is not indented, so that deep
/// stacks stay on the screen.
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
        let mut rows: Vec<_> = section.rows.iter().collect();
        rows.sort_unstable_by(|a, b| namer.compare(&a.path, &b.path));
        writeln!(
            out,
            "{:>8} {:>8} {:>10}",
            "total",
            "self",
            if snapshot.weighs_time {
                "time"
            } else {
                "samples"
            }
        )?;

        let mut unvisited = children(&rows, 0, "", is_large);
        while let Some(node) = unvisited.pop() {
            let (share, weight) = (
                percent(node.weight, total),
                amount(node.weight, snapshot.weighs_time),
            );
            let prefix = &node.own_prefix;
            let Some(first) = node.rows.first() else {
                writeln!(
                    out,
                    "{share:7.2}% {:8} {weight:>10}  {prefix}[{} more]",
                    "", node.merged
                )?;
                continue;
            };
            let (ending, longer) = node.rows.split_at(
                node.rows
                    .partition_point(|row| row.path.len() == node.depth + 1),
            );
            let own = if ending.is_empty() {
                String::new()
            } else {
                format!("{:.2}%", percent(sum(ending), total))
            };
            writeln!(
                out,
                "{share:7.2}% {own:>8} {weight:>10}  {prefix}{}",
                namer[first.path[node.depth]].name
            )?;
            unvisited.extend(children(
                longer,
                node.depth + 1,
                &node.child_prefix,
                is_large,
            ));
        }
    }
    Ok(())
}

fn sum(rows: &[&Row]) -> u64 {
    rows.iter()
        .fold(0, |sum, row| sum.saturating_add(row.stat.total))
}

/// In the reverse of the order in which they are shown.
fn children<'a>(
    rows: &'a [&'a Row],
    depth: usize,
    prefix: &str,
    is_large: impl Fn(u64) -> bool,
) -> Vec<Node<'a>> {
    let node = |rows, weight, merged| Node {
        rows,
        depth,
        weight,
        merged,
        own_prefix: prefix.into(),
        child_prefix: prefix.into(),
    };
    let groups = rows
        .chunk_by(|a, b| a.path[depth] == b.path[depth])
        .map(|rows| node(rows, sum(rows), 0));
    let (mut nodes, small): (Vec<_>, Vec<_>) = groups.partition(|node| is_large(node.weight));
    nodes.sort_by_key(|node| Reverse(node.weight));
    if !small.is_empty() {
        nodes.push(node(
            &[],
            small
                .iter()
                .fold(0, |sum: u64, node| sum.saturating_add(node.weight)),
            small.len(),
        ));
    }
    nodes.reverse();
    if nodes.len() > 1 {
        for (index, node) in nodes.iter_mut().enumerate() {
            node.own_prefix += if index == 0 { "`- " } else { "|- " };
            node.child_prefix += if index == 0 { "   " } else { "|  " };
        }
    }
    nodes
}
