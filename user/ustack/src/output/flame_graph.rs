// SPDX-License-Identifier: MIT
//! An interactive flame graph in SVG.

use std::io::{self, Write};

use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded;
use crate::symbols::{Label, LabelKind, Namer};
use crate::Snapshot;

/// User code is warm, the kernel blue, and what is not code grey.
pub fn write(
    snapshot: &Snapshot,
    namer: &Namer,
    title: &str,
    subtitle: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut palette = PaletteMap::default();
    let lines = folded::lines(snapshot, namer, |label| {
        // inferno hides this suffix. It keeps the colours of equal names apart.
        let text = folded::frame(&label.name)
            + if label.kind == LabelKind::Kernel {
                "_[k]"
            } else {
                ""
            };
        palette.insert(&text, color(label));
        text
    });
    palette.insert(
        "",
        Color {
            r: 200,
            g: 200,
            b: 200,
        },
    );
    let mut options = Options::default();
    options.title = title.into();
    options.subtitle = Some(subtitle.into());
    options.count_name = if snapshot.weighs_time {
        "ns"
    } else {
        "samples"
    }
    .into();
    options.palette_map = Some(&mut palette);
    options.hash = true;
    options.min_width = 0.05;
    options.text_truncate_direction = TextTruncateDirection::Right;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

fn color(label: &Label) -> Color {
    let hash = label
        .name
        .bytes()
        .fold(0u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte));
    let shade = hash / 4;
    let (r, g, b) = match label.kind {
        LabelKind::User => (240 + hash % 16, 130 + shade + shade / 2, 60 + shade / 2),
        LabelKind::Kernel => (110 + shade, 165 + shade / 2, 235),
        LabelKind::Gap => (165, 165, 165),
        LabelKind::Group => (200, 200, 200),
    };
    Color { r, g, b }
}
