// SPDX-License-Identifier: MIT
//! Lock contention in the columns of `perf lock contention`.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::table::{without_stack, write_lines, Line};
use crate::profile::Stat;
use crate::snapshot::extend_path;
use crate::symbols::{LabelId, Namer};
use crate::text::{csv_field, duration, percent};
use crate::{Key, Session, Snapshot};

const MAX_WAKERS: usize = 3;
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

/// For the path of each row, the name and the stack of those who ended its waits, with the time
/// waited for each. The longest comes first.
#[derive(Default)]
pub struct Wakers(FxHashMap<Vec<LabelId>, Vec<(Vec<LabelId>, u64)>>);

impl Wakers {
    pub fn of(session: &Session, namer: &mut Namer, keys: &[Key]) -> Self {
        let mut times = FxHashMap::<_, u64>::default();
        for (waiter, waker, stat) in session.wakers() {
            let mut path = |keys: &[Key], context| {
                let mut path = Vec::new();
                keys.iter()
                    .for_each(|&key| extend_path(&mut path, key, context, &session.tables, namer));
                path
            };
            let time = times
                .entry((
                    path(keys, waiter),
                    path(&[Key::Comm, Key::UserStack], waker),
                ))
                .or_default();
            *time = time.saturating_add(stat.total);
        }
        let mut times = Vec::from_iter(times);
        times.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| namer.compare(&a.0 .1, &b.0 .1)));
        let mut wakers = Self::default();
        for ((row, waker), time) in times {
            wakers.0.entry(row).or_default().push((waker, time));
        }
        wakers
    }
}

/// Only the last of the snapshot's keys may be a stack.
pub fn write(
    snapshot: &Snapshot,
    namer: &Namer,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    write_with_wakers(snapshot, namer, style, &Wakers::default(), out)
}

pub fn write_with_wakers(
    snapshot: &Snapshot,
    namer: &Namer,
    style: &Style,
    wakers: &Wakers,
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
    let mut lines = vec![without_stack(titles)];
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
        let waker = |(path, time): &(Vec<LabelId>, u64)| {
            let share = percent(*time, row.stat.total);
            format!(
                "woken by {} after {share:.1}% of that time",
                namer[path[0]].name
            )
        };
        let shown = wakers
            .0
            .get(&row.path)
            .into_iter()
            .flatten()
            .take(MAX_WAKERS);
        let others = shown.map(|one| (waker(one), &one.0[1..])).collect();
        lines.push(Line {
            cells,
            stack,
            others,
        });
    }
    let Some(separator) = &style.separator else {
        return write_lines(&lines, NUMBERS.len(), namer, out);
    };
    if columns < snapshot.keys.len() {
        lines[0].cells.push("stack".into());
    }
    if lines.iter().any(|line| !line.others.is_empty()) {
        lines[0].cells.push("waker".into());
    }
    let width = lines[0].cells.len();
    for Line {
        mut cells,
        stack,
        others,
    } in lines
    {
        let fold = |stack: &[LabelId]| {
            let frames = stack
                .iter()
                .map(|&label| super::folded::frame(&namer[label].name));
            frames.collect::<Vec<_>>().join(";")
        };
        cells.extend([
            fold(stack),
            fold(others.first().map_or(&[], |waker| waker.1)),
        ]);
        cells.truncate(width);
        let fields: Vec<_> = cells
            .iter()
            .map(|cell| csv_field(cell, separator))
            .collect();
        writeln!(out, "{}", fields.join(separator))?;
    }
    Ok(())
}
