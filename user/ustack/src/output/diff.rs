// SPDX-License-Identifier: MIT
//! The changes between two recordings, as a table or a flame graph.

use std::io::{self, Write};

use inferno::flamegraph;

use super::table::{without_stack, write_lines};
use super::{flame_graph, folded};
use crate::diff::Change;
use crate::Namer;

/// The graph's widths are shares in these parts of a percent.
const PARTS: f64 = 10_000.0;

pub fn write_table(
    changes: &[Change],
    titles: &[&str],
    limit: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut lines = vec![without_stack(
        ["before", "after", "change", "verdict"]
            .iter()
            .chain(titles)
            .copied(),
    )];
    for change in changes.iter().take(limit) {
        let verdict = match change.points() > 0.0 {
            _ if change.is_noise => "noise",
            true => "grew",
            false => "shrank",
        };
        let numbers = [
            format!("{:.2}%", change.before),
            format!("{:.2}%", change.after),
            format!("{:+.2}", change.points()),
            verdict.into(),
        ];
        lines.push(without_stack(numbers.iter().chain(&change.names)));
    }
    write_lines(&lines, 3, &Namer::default(), out)?;
    match changes.len().saturating_sub(limit) {
        0 => Ok(()),
        more => writeln!(out, "  [{more} more]"),
    }
}

/// It has the shape of the second recording. What grew is red, what shrank blue, and noise white.
pub fn write_graph(changes: &[Change], title: &str, out: &mut dyn Write) -> io::Result<()> {
    let line = |change: &Change| {
        let frames: Vec<_> = change
            .names
            .iter()
            .map(|name| folded::frame(name))
            .collect();
        let before = if change.is_noise {
            change.after
        } else {
            change.before
        };
        format!(
            "{} {:.0} {:.0}",
            frames.join(";"),
            before * PARTS,
            change.after * PARTS
        )
    };
    let lines: Vec<_> = changes.iter().map(line).collect();
    let mut options = flame_graph::options(
        title,
        "red grew, blue shrank, white is within sampling noise",
    );
    options.count_name = "ppm".into();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}
