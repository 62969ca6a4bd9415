// SPDX-License-Identifier: MIT
//! An interactive flame graph in SVG.

use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use rustc_hash::FxHashMap;

use super::folded;
use crate::session::RUNNING;
use crate::snapshot::{Row, Section};
use crate::symbols::{Label, LabelId, LabelKind, Namer};
use crate::Snapshot;

const GREY: Color = Color::new(200, 200, 200);

/// User code is warm, the kernel blue, and what is not code grey. With [states](Snapshot::has_states), it is the
/// frames that mostly waited which are blue, and all others are warm.
pub fn write(
    snapshot: &Snapshot,
    namer: &Namer,
    title: &str,
    subtitle: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut palette = PaletteMap::default();
    let is_wall = snapshot.has_states();
    let balances = is_wall.then(|| Balances::of(snapshot, namer));
    let marks_of = |row: &Row| {
        balances
            .as_ref()
            .map_or(Vec::new(), |all| all.mostly_wait(&row.path))
    };
    let lines = folded::lines(snapshot, namer, marks_of, |label, waits| {
        // inferno hides these suffixes. They keep the colours of equal names apart.
        let (suffix, kind) = match label.kind {
            _ if waits => ("_[w]", LabelKind::Kernel),
            _ if is_wall => ("", LabelKind::User),
            LabelKind::Kernel => ("_[k]", LabelKind::Kernel),
            kind => ("", kind),
        };
        let text = folded::frame(&label.name) + suffix;
        palette.insert(&text, color(&label.name, kind));
        text
    });
    palette.insert("", GREY);
    let mut options = options(title, subtitle);
    options.count_name = match () {
        () if snapshot.weighs_time => "ns",
        () if snapshot.sections.iter().any(Section::weighs_events) => "events",
        () => "samples",
    }
    .into();
    options.palette_map = Some(&mut palette);
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

pub(super) fn options<'a>(title: &str, subtitle: &str) -> Options<'a> {
    let mut options = Options::default();
    options.title = title.into();
    options.subtitle = Some(subtitle.into());
    options.hash = true;
    options.min_width = 0.05;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options
}

fn is_running(label: &Label) -> bool {
    label.kind == LabelKind::Group && label.name.trim_matches(['[', ']']) == RUNNING
}

/// For each frame of the graph, by the number of the one below and its label: its own number, and
/// by how much its waiting exceeds its running.
struct Balances(FxHashMap<(usize, LabelId), (usize, i128)>);

impl Balances {
    fn of(snapshot: &Snapshot, namer: &Namer) -> Self {
        let mut frames = FxHashMap::default();
        for row in snapshot.sections.iter().flat_map(|section| &section.rows) {
            let runs = row.path.iter().any(|&label| is_running(&namer[label]));
            let mut below = 0;
            for &label in &row.path {
                let new = frames.len() + 1;
                let (number, balance) = frames.entry((below, label)).or_insert((new, 0));
                *balance += i128::from(row.stat.total) * if runs { -1 } else { 1 };
                below = *number;
            }
        }
        Self(frames)
    }

    fn mostly_wait(&self, path: &[LabelId]) -> Vec<bool> {
        let step = |below: &mut usize, &label| {
            let &(number, balance) = self.0.get(&(*below, label))?;
            *below = number;
            Some(balance > 0)
        };
        path.iter().scan(0, step).collect()
    }
}

fn color(name: &str, kind: LabelKind) -> Color {
    let hash = name
        .bytes()
        .fold(0u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte));
    let shade = hash / 4;
    let (r, g, b) = match kind {
        LabelKind::User => (240 + hash % 16, 130 + shade + shade / 2, 60 + shade / 2),
        LabelKind::Kernel => (110 + shade, 165 + shade / 2, 235),
        LabelKind::Gap => (165, 165, 165),
        LabelKind::Group => return GREY,
    };
    Color { r, g, b }
}
