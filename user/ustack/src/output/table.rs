// SPDX-License-Identifier: MIT
//! Tables for the terminal. Rows that are left out are summed up, so that totals hold.

use std::io::{self, Write};

use crate::selection::IDLE;
use crate::snapshot::{Section, WALL};
use crate::symbols::{LabelId, LabelKind, Namer};
use crate::text::{amount, percent};
use crate::{functions, Key, Snapshot};

/// A longer cell pushes its own row out, instead of widening the column for all.
const MAX_COLUMN_WIDTH: usize = 48;

/// A line of cells, and the stack to show below it.
pub(super) struct Line<'a> {
    pub cells: Vec<String>,
    pub stack: &'a [LabelId],
    /// Further stacks, each with a heading.
    pub others: Vec<(String, &'a [LabelId])>,
}

/// The first `numbers` columns are aligned to the right.
pub(super) fn write_lines(
    lines: &[Line],
    numbers: usize,
    namer: &Namer,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut widths = Vec::new();
    for line in lines {
        widths.resize(widths.len().max(line.cells.len()), 0);
        for (width, cell) in widths.iter_mut().zip(&line.cells) {
            *width = cell.chars().count().clamp(*width, MAX_COLUMN_WIDTH);
        }
    }
    for line in lines {
        let pad = |(column, (cell, &width)): (usize, (&String, &usize))| match column < numbers {
            true => format!("  {cell:>width$}"),
            false => format!("  {cell:width$}"),
        };
        let text: String = line
            .cells
            .iter()
            .zip(&widths)
            .enumerate()
            .map(pad)
            .collect();
        writeln!(out, "{}", text.trim_end())?;
        for &label in line.stack.iter().rev() {
            write_frame(&namer[label].name, &namer[label].module, out)?;
        }
        for (heading, stack) in &line.others {
            writeln!(out, "      {heading}")?;
            for &label in stack.iter().rev() {
                write_frame(&namer[label].name, &namer[label].module, out)?;
            }
        }
    }
    Ok(())
}

pub fn write_frame(name: &str, module: &str, out: &mut dyn Write) -> io::Result<()> {
    match module {
        "" => writeln!(out, "\t{name}"),
        _ => writeln!(out, "\t{name} ({module})"),
    }
}

pub(super) fn write_heading(
    snapshot: &Snapshot,
    section: &Section,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (event, total) = (&section.event, section.total);
    match snapshot.weighs_time {
        true if event == WALL => writeln!(
            out,
            "# {event}: {} of all threads together",
            amount(total.total, true)
        ),
        true => writeln!(
            out,
            "# {event}: {} in {} waits",
            amount(total.total, true),
            total.count
        ),
        false if section.weighs_events() => writeln!(
            out,
            "# {event}: {} samples of {} events",
            total.count, total.total
        ),
        false => writeln!(out, "# {event}: {} samples", total.count),
    }
}

pub(super) fn share(weight: u64, section: &Section) -> String {
    format!("{:.2}%", percent(weight, section.total.total))
}

pub(super) fn without_stack(cells: impl IntoIterator<Item = impl Into<String>>) -> Line<'static> {
    Line {
        cells: cells.into_iter().map(Into::into).collect(),
        stack: &[],
        others: Vec::new(),
    }
}

/// The functions that samples fell in. `snapshot` is by stack.
pub fn write_functions(
    snapshot: &Snapshot,
    namer: &Namer,
    limit: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    for section in &snapshot.sections {
        write_heading(snapshot, section, out)?;
        let mut all = functions::all(section, namer);
        all.retain(|function| function.own != 0);
        let idle = all.pop_if(|function| namer[function.label].name == IDLE);
        let (shown, rest) = all.split_at(limit.min(all.len()));
        let line = |own, total, name: &str, module: &str| {
            without_stack([
                share(own, section),
                total,
                amount(own, snapshot.weighs_time),
                name.into(),
                module.into(),
            ])
        };
        let mut lines = vec![without_stack([
            "self",
            "total",
            snapshot.weight_name(section),
            "function",
            "module",
        ])];
        for function in shown {
            let label = &namer[function.label];
            lines.push(line(
                function.own,
                share(function.total, section),
                &label.name,
                &label.module,
            ));
        }
        if !rest.is_empty() {
            let own = rest.iter().map(|function| function.own).sum();
            lines.push(line(
                own,
                String::new(),
                &format!("[{} more]", rest.len()),
                "",
            ));
        }
        lines.extend(idle.map(|idle| line(idle.own, share(idle.total, section), IDLE, "")));
        write_lines(&lines, 3, namer, out)?;
    }
    Ok(())
}

/// A row for each combination of keys. Stacks go below their row, innermost frame first.
pub fn write_rows(
    snapshot: &Snapshot,
    namer: &Namer,
    limit: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let titles = snapshot
        .keys
        .iter()
        .filter(|key| !key.is_stack())
        .map(|key| match key {
            Key::Address if namer.addresses_as_lines => "line",
            &Key::STATE if snapshot.has_states() => "state",
            _ => key.title(),
        });
    for section in &snapshot.sections {
        write_heading(snapshot, section, out)?;
        let (shown, rest) = section.rows.split_at(limit.min(section.rows.len()));
        let numbers = |weight| vec![share(weight, section), amount(weight, snapshot.weighs_time)];
        let is_cell = |label: &LabelId| namer[*label].kind == LabelKind::Group;
        let stacks: Vec<Vec<_>> = shown
            .iter()
            .map(|row| {
                row.path
                    .iter()
                    .copied()
                    .filter(|label| !is_cell(label))
                    .collect()
            })
            .collect();
        let mut lines = vec![without_stack(
            ["share", snapshot.weight_name(section)]
                .into_iter()
                .chain(titles.clone()),
        )];
        for (row, stack) in shown.iter().zip(&stacks) {
            let mut cells = numbers(row.stat.total);
            cells.extend(
                row.path
                    .iter()
                    .copied()
                    .filter(is_cell)
                    .map(|label| namer[label].name.clone()),
            );
            lines.push(Line {
                cells,
                stack,
                others: Vec::new(),
            });
        }
        if !rest.is_empty() {
            let cells = numbers(rest.iter().map(|row| row.stat.total).sum());
            lines.push(without_stack(
                cells.into_iter().chain([format!("[{} more]", rest.len())]),
            ));
        }
        write_lines(&lines, 2, namer, out)?;
    }
    Ok(())
}
