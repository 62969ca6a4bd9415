// SPDX-License-Identifier: MIT
//! Names frames and stacks. Every frame gets a name, if only its address.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::label::{Label, LabelId, LabelKind, Named, Site};
use super::resolve::{self, Found};
use crate::code::Source;
use crate::intern::Interner;
use crate::profile::{Context, Cut, Fate, FrameId, StackId, Tables};

#[derive(Default)]
pub struct Namer {
    /// Name code without a symbol `[MODULE]`, and make one frame of each run of it.
    pub hides_unresolved: bool,
    /// Give stacks a frame for each inlined call.
    pub inlines: bool,
    /// Give each address a label of its own, with its source line. Set it before any use.
    pub keeps_sites: bool,
    /// Make [`Key::Address`](crate::Key::Address) group by source line.
    pub addresses_as_lines: bool,
    labels: Interner<(Label, Site)>,
    /// By frame, and by whether it is a return address.
    named: FxHashMap<(FrameId, bool), Named>,
    inlined: FxHashMap<(FrameId, bool), Rc<[LabelId]>>,
    /// By the last frame, by whether it is a return address, and by what the kernel said.
    fates: FxHashMap<(FrameId, bool, Fate), Fate>,
}

impl std::ops::Index<LabelId> for Namer {
    type Output = Label;

    fn index(&self, id: LabelId) -> &Label {
        &self.labels[id].0
    }
}

impl Namer {
    /// A namer with the same settings that has named nothing yet.
    pub fn afresh(&self) -> Self {
        Self {
            hides_unresolved: self.hides_unresolved,
            inlines: self.inlines,
            keeps_sites: self.keeps_sites,
            addresses_as_lines: self.addresses_as_lines,
            ..Self::default()
        }
    }

    /// Looks again for the names that could not be found so far.
    pub fn refresh(&mut self, tables: &Tables) {
        tables.modules.retry();
        tables.jit.retry();
        tables.kernel.retry();
        self.named.retain(|_, named| !named.provisional);
        self.inlined.retain(|key, _| self.named.contains_key(key));
        self.fates.clear();
    }

    pub fn label(
        &mut self,
        name: impl Into<String>,
        module: impl Into<String>,
        kind: LabelKind,
    ) -> LabelId {
        let label = Label {
            name: name.into(),
            module: module.into(),
            kind,
        };
        self.labels.intern((label, Site::default()))
    }

    /// Orders paths by their text, which unlike their ids is the same in every run.
    pub fn compare(&self, a: &[LabelId], b: &[LabelId]) -> std::cmp::Ordering {
        match a.iter().zip(b).find(|(a, b)| a != b) {
            Some((&a, &b)) => self[a].cmp(&self[b]).then(a.cmp(&b)),
            None => a.len().cmp(&b.len()),
        }
    }

    /// The frames of a stack, innermost first.
    pub fn stack<'a>(
        &'a mut self,
        tables: &'a Tables,
        stack: StackId,
    ) -> impl Iterator<Item = Named> + 'a {
        let mut is_return = false;
        tables.stacks[stack].iter().flat_map(move |&frame| {
            let named = self.frame(tables, frame, is_return);
            let inlined = self.inlines.then(|| self.inlined(tables, frame, is_return));
            is_return = !named.interrupts;
            let inlined = inlined
                .into_iter()
                .flat_map(|labels| (0..labels.len()).map(move |index| labels[index]));
            inlined
                .map(move |label| Named {
                    label,
                    place: None,
                    ..named
                })
                .chain([named])
        })
    }

    /// The innermost frame of a sample, in the kernel or not.
    pub fn leaf(&mut self, tables: &Tables, context: &Context) -> Option<Named> {
        let frame = tables.stacks[context.kernel]
            .first()
            .or(tables.stacks[context.user].first())?;
        Some(self.frame(tables, *frame, false))
    }

    /// The fate of a sample's user stack; never [`Fate::Unjudged`].
    pub fn fate(&mut self, tables: &Tables, context: &Context) -> Fate {
        let said = context.fate;
        if !matches!(said, Fate::Unjudged | Fate::Whole | Fate::Cut(Cut::NoRule)) {
            return said;
        }
        let frames = &tables.stacks[context.user];
        let Some(&last) = frames.last() else {
            return if said == Fate::Unjudged {
                Fate::Missing
            } else {
                said
            };
        };
        let judge = || {
            let code = tables.last_code(context.user);
            match (code.and_then(|(elf, call)| elf.is_whole_in_go(call)), said) {
                (Some(true), _) => Fate::Whole,
                (Some(false), _) => Fate::Cut(Cut::NoRule),
                (None, Fate::Unjudged) if tables.ends_outermost(context.user) => Fate::Whole,
                (None, Fate::Unjudged) => Fate::Cut(Cut::Unknown),
                (None, _) => said,
            }
        };
        *self
            .fates
            .entry((last, frames.len() > 1, said))
            .or_insert_with(judge)
    }

    /// What stands in for the outer part of a user stack that is not whole.
    pub fn gap(&mut self, tables: &Tables, context: &Context) -> Option<LabelId> {
        let name = self.fate(tables, context).marker()?;
        Some(self.label(name, "", LabelKind::Gap))
    }

    /// The function with the offset in it, as in `main+0x1f`.
    pub fn with_offset(&self, named: Named) -> String {
        let name = &self[named.label].name;
        named
            .place
            .map_or(name.clone(), |(_, offset)| format!("{name}+{offset:#x}"))
    }

    /// `FILE:LINE` of a sample's own address.
    pub fn leaf_line(&mut self, tables: &Tables, context: &Context) -> Option<String> {
        let frame = tables.stacks[context.user]
            .first()
            .filter(|_| tables.stacks[context.kernel].is_empty())?;
        let sources = resolve::find(tables, *frame, false).sources(tables);
        let source = sources.first().filter(|source| source.line != 0)?;
        Some(format!("{}:{}", source.file, source.line))
    }

    /// Whether `label` stands for any code of its module that has no symbol.
    pub(crate) fn is_hidden(&self, label: LabelId) -> bool {
        self.hides_unresolved && self[label].name == bracketed(&self[label].module)
    }

    pub(crate) fn site(&self, label: LabelId) -> &Site {
        &self.labels[label].1
    }

    fn frame(&mut self, tables: &Tables, id: FrameId, is_return: bool) -> Named {
        if let Some(&named) = self.named.get(&(id, is_return)) {
            return named;
        }
        let mut found = resolve::find(tables, id, is_return);
        if self.hides_unresolved && !found.has_symbol {
            (found.label.name, found.place) = (bracketed(&found.label.module), None);
        }
        let source = self
            .keeps_sites
            .then(|| found.sources(tables).pop())
            .flatten();
        let site = self.site_of(&found, source.unwrap_or_default());
        let named = Named {
            place: found.place,
            interrupts: found.interrupts,
            provisional: !found.is_final,
            label: self.labels.intern((found.label, site)),
        };
        self.named.insert((id, is_return), named);
        named
    }

    fn inlined(&mut self, tables: &Tables, id: FrameId, is_return: bool) -> Rc<[LabelId]> {
        if let Some(labels) = self.inlined.get(&(id, is_return)) {
            return labels.clone();
        }
        let found = resolve::find(tables, id, is_return);
        let mut sources = found.sources(tables);
        sources.pop();
        let label = |source: Source| {
            let name = format!("{} (inlined)", source.function);
            let site = Site {
                is_inlined: true,
                ..self.site_of(&found, source)
            };
            self.labels.intern((
                Label {
                    name,
                    ..found.label.clone()
                },
                site,
            ))
        };
        let labels: Rc<[_]> = sources
            .into_iter()
            .filter(|source| !source.function.is_empty())
            .map(label)
            .collect();
        self.inlined.insert((id, is_return), labels.clone());
        labels
    }

    fn site_of(&self, found: &Found, source: Source) -> Site {
        match self.keeps_sites {
            true => Site {
                is_inlined: false,
                address: found.place.map_or(0, |(address, _)| {
                    found.code.map_or(address, |(_, inside)| inside.0)
                }),
                module: found.code.map(|(module, _)| module),
                source,
            },
            false => Site::default(),
        }
    }
}

fn bracketed(module: &str) -> String {
    format!("[{}]", module.trim_matches(['[', ']']))
}
