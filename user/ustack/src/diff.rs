// SPDX-License-Identifier: MIT
//! What grew and what shrank between two recordings. Paths are matched by their names.

use std::collections::BTreeMap;

use crate::snapshot::Section;
use crate::text::percent;
use crate::Namer;

/// About how often two runs of one program may show some change that is called real.
const FALSE_ALARM_RATE: f64 = 0.01;

#[non_exhaustive]
pub struct Change {
    pub names: Vec<String>,
    /// Each recording's share, in percent.
    pub before: f64,
    pub after: f64,
    /// Sampling alone could explain the difference.
    pub is_noise: bool,
}

impl Change {
    pub fn points(&self) -> f64 {
        self.after - self.before
    }
}

/// Real changes first, then by size. Growth comes before an equal loss, which it causes.
pub fn compare(sides: [(&Section, &Namer); 2]) -> Vec<Change> {
    let mut weights = BTreeMap::<Vec<String>, [u64; 2]>::new();
    for (side, (section, namer)) in sides.iter().enumerate() {
        for row in &section.rows {
            let names = row
                .path
                .iter()
                .map(|&label| namer[label].name.clone())
                .collect();
            let weight = &mut weights.entry(names).or_default()[side];
            *weight = weight.saturating_add(row.stat.total);
        }
    }
    let totals = sides.map(|(section, _)| section.total);
    let [n, m] = totals.map(|total| total.count.max(1) as f64);
    // The more rows there are, the further one of them strays by chance.
    let deviations = (2.0 * (weights.len() as f64 / FALSE_ALARM_RATE).ln()).sqrt();
    let change = |(names, weights): (_, [u64; 2])| {
        let [before, after] = [0, 1].map(|side| percent(weights[side], totals[side].total));
        let common = (before * n + after * m) / (n + m);
        let deviation = (common * (100.0 - common) * (1.0 / n + 1.0 / m)).sqrt();
        Change {
            names,
            before,
            after,
            is_noise: before == after || (after - before).abs() <= deviations * deviation,
        }
    };
    let mut changes: Vec<_> = weights.into_iter().map(change).collect();
    changes.sort_by_key(|change| {
        (
            change.is_noise,
            -(change.points().abs() * 1e6).round() as i64,
            change.points() < 0.0,
        )
    });
    changes
}
