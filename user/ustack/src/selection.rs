// SPDX-License-Identifier: MIT
//! Which stacks a snapshot shows, and which part of them.

use rustc_hash::FxHashMap;

use crate::profile::{Context, Tables};
use crate::symbols::{LabelId, LabelKind, Namer};
use crate::text::matches;

pub const IDLE: &str = "[idle]";

/// Functions are given by name, in which `*` matches any text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Keep threads apart without making them a part of the path.
    pub by_thread: bool,
    /// Keep only stacks that have one of these functions. Empty keeps all.
    pub focus: Vec<String>,
    /// Leave out stacks that have one of these.
    pub ignore: Vec<String>,
    /// Keep only threads with one of these names. Empty keeps all.
    pub comms: Vec<String>,
    pub root: Option<Root>,
    /// Give a CPU that has nothing to do the path [`IDLE`].
    pub sums_idle: bool,
    /// Give each state of [`Timing::Wall`](crate::Timing::Wall) a section of its own.
    pub splits_states: bool,
}

/// A function with which each path starts.
#[derive(Clone, Debug)]
pub enum Root {
    /// The path goes on outwards.
    OfCallers(String),
    OfCallees(String),
}

pub(crate) struct Selector<'a> {
    selection: &'a Selection,
    /// Whether a label is in focus, and whether it is ignored.
    verdicts: FxHashMap<LabelId, (bool, bool)>,
}

fn is_called(pattern: &str, label: LabelId, namer: &Namer) -> bool {
    let name = &namer[label].name;
    namer[label].kind != LabelKind::Group
        && (matches(pattern, name)
            || name
                .strip_suffix(" (inlined)")
                .is_some_and(|name| matches(pattern, name)))
}

impl<'a> Selector<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        Self {
            selection,
            verdicts: FxHashMap::default(),
        }
    }

    pub fn keeps(&mut self, context: &Context, tables: &Tables, namer: &mut Namer) -> bool {
        let Selection {
            focus,
            ignore,
            comms,
            ..
        } = self.selection;
        let comm = &tables.threads[context.thread].name;
        if !comms.is_empty() && !comms.iter().any(|pattern| matches(pattern, comm)) {
            return false;
        }
        if focus.is_empty() && ignore.is_empty() {
            return true;
        }
        let mut is_wanted = focus.is_empty();
        for stack in [context.kernel, context.user] {
            // An inlined function counts, also where the view will not show it.
            let shown = std::mem::replace(&mut namer.inlines, true);
            let labels: Vec<_> = namer
                .stack(tables, stack)
                .map(|named| named.label)
                .collect();
            namer.inlines = shown;
            for label in labels {
                let is_in = |patterns: &[String]| {
                    patterns
                        .iter()
                        .any(|pattern| is_called(pattern, label, namer))
                };
                match *self
                    .verdicts
                    .entry(label)
                    .or_insert_with(|| (is_in(focus), is_in(ignore)))
                {
                    (_, true) => return false,
                    (in_focus, _) => is_wanted |= in_focus,
                }
            }
        }
        is_wanted
    }

    /// The idle task also runs interrupts, which are work. So it goes by the function.
    pub fn is_idle(&self, context: &Context, tables: &Tables, namer: &mut Namer) -> bool {
        self.selection.sums_idle
            && tables.threads[context.thread].tid == 0
            && namer.leaf(tables, context).is_some_and(|leaf| {
                ["halt", "idle", "mwait"]
                    .iter()
                    .any(|part| namer[leaf.label].name.contains(part))
            })
    }

    /// `None` if the path lacks the root.
    pub fn trim(&self, mut path: Vec<LabelId>, namer: &Namer) -> Option<Vec<LabelId>> {
        let function = match &self.selection.root {
            None => return Some(path),
            Some(Root::OfCallees(function)) => function,
            Some(Root::OfCallers(function)) => {
                path.reverse();
                function
            }
        };
        let start = path
            .iter()
            .position(|&label| is_called(function, label, namer))?;
        Some(path.split_off(start))
    }
}
