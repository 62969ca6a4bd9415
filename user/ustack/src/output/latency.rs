// SPDX-License-Identifier: MIT
//! How long calls took, and the stacks of the slowest.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::table::{without_stack, write_lines, Line};
use crate::session::Histogram;
use crate::symbols::{LabelKind, Namer};
use crate::text::duration;
use crate::{Session, Snapshot};

const BAR_WIDTH: u64 = 40;

/// Shows up to `limit` rows of each section, by their slowest call. Stacks must be the last keys.
pub fn write(
    snapshot: &Snapshot,
    namer: &Namer,
    session: &Session,
    limit: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    for section in &snapshot.sections {
        let total = section.total;
        let [min, average, max] = [total.min, total.average(), total.max].map(duration);
        writeln!(
            out,
            "# {}: {} calls; min {min}, avg {average}, max {max}",
            section.event, total.count
        )?;
        if let Some(histogram) = session.latencies(&section.event) {
            write_histogram(histogram, namer, out)?;
        }
        let mut rows: Vec<_> = section.rows.iter().collect();
        rows.sort_by_key(|row| Reverse(row.stat.max));
        let titles = snapshot
            .keys
            .iter()
            .filter(|key| !key.is_stack())
            .map(|key| key.title());
        let mut lines = vec![without_stack(
            ["slowest", "avg", "calls"].into_iter().chain(titles),
        )];
        for row in rows.into_iter().take(limit) {
            let groups = row
                .path
                .iter()
                .take_while(|&&label| namer[label].kind == LabelKind::Group);
            let (labels, stack) = row.path.split_at(groups.count());
            let mut cells = vec![
                duration(row.stat.max),
                duration(row.stat.average()),
                row.stat.count.to_string(),
            ];
            cells.extend(labels.iter().map(|&label| namer[label].name.clone()));
            lines.push(Line {
                cells,
                stack,
                others: Vec::new(),
            });
        }
        writeln!(out)?;
        write_lines(&lines, 3, namer, out)?;
    }
    Ok(())
}

fn write_histogram(histogram: &Histogram, namer: &Namer, out: &mut dyn Write) -> io::Result<()> {
    let most = histogram
        .buckets()
        .map(|(_, count)| count)
        .max()
        .unwrap_or(1);
    let round = |time| duration(time).replace(".00", "");
    let mut lines = vec![without_stack(["from", "below", "calls"])];
    for (times, count) in histogram.buckets() {
        let bar = "#".repeat((count * BAR_WIDTH).div_ceil(most) as usize);
        lines.push(without_stack([
            round(times.start),
            round(times.end),
            count.to_string(),
            bar,
        ]));
    }
    write_lines(&lines, 3, namer, out)
}
