// SPDX-License-Identifier: MIT
//! Lock contention in the columns of `perf lock contention`.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::table::{write_lines, Line};
use crate::profile::Stat;
use crate::symbols::Namer;
use crate::text::{csv_field, duration};
use crate::Snapshot;

const NUMBERS: [&str; 4] = ["contended", "total wait", "max wait", "avg wait"];

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Order {
    Contended,
    WaitTotal,
    WaitMax,
    WaitMin,
    AvgWait,
}

impl Order {
    fn value(self, stat: &Stat) -> u64 {
        match self {
            Self::Contended => stat.count,
            Self::WaitTotal => stat.total,
            Self::WaitMax => stat.max,
            Self::WaitMin => stat.min,
            Self::AvgWait => stat.average(),
        }
    }
}

pub struct Style {
    pub order: Order,
    pub limit: usize,
    /// Write CSV, with times in nanoseconds.
    pub separator: Option<String>,
}

/// Only the last of the snapshot's keys may be a stack.
pub fn write(
    snapshot: &Snapshot,
    namer: &Namer,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut rows: Vec<_> = snapshot
        .sections
        .iter()
        .flat_map(|section| &section.rows)
        .collect();
    rows.sort_by_key(|row| Reverse(style.order.value(&row.stat)));
    rows.truncate(style.limit);

    let columns = snapshot.keys.iter().filter(|key| !key.is_stack()).count();
    let titles = NUMBERS
        .into_iter()
        .chain(snapshot.keys[..columns].iter().map(|key| key.title()));
    let mut lines = vec![Line {
        cells: titles.map(String::from).collect(),
        stack: &[],
    }];
    for row in rows {
        let time = |time: u64| {
            if style.separator.is_some() {
                time.to_string()
            } else {
                duration(time)
            }
        };
        let mut cells = vec![
            row.stat.count.to_string(),
            time(row.stat.total),
            time(row.stat.max),
            time(row.stat.average()),
        ];
        let (labels, stack) = row.path.split_at(columns);
        cells.extend(labels.iter().map(|&label| namer[label].name.clone()));
        lines.push(Line { cells, stack });
    }
    let Some(separator) = &style.separator else {
        return write_lines(&lines, NUMBERS.len(), namer, out);
    };
    if columns < snapshot.keys.len() {
        lines[0].cells.push("stack".into());
    }
    for Line { mut cells, stack } in lines {
        if !stack.is_empty() {
            let frames: Vec<_> = stack
                .iter()
                .map(|&label| super::folded::frame(&namer[label].name))
                .collect();
            cells.push(frames.join(";"));
        }
        let fields: Vec<_> = cells
            .iter()
            .map(|cell| csv_field(cell, separator))
            .collect();
        writeln!(out, "{}", fields.join(separator))?;
    }
    Ok(())
}
