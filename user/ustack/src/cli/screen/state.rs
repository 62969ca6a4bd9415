// SPDX-License-Identifier: MIT
//! What the screen shows, and what each key does to that.

use std::cmp::Reverse;

use ratatui::crossterm::event::KeyCode;
use ratatui::widgets::TableState;
use rustc_hash::FxHashMap;
use ustack::functions::{self, Address, Function};
use ustack::selection::Selection;
use ustack::snapshot::Section;
use ustack::summary::Summary;
use ustack::symbols::{Label, LabelId, LabelKind};
use ustack::{annotate, Key, Namer, Session, Snapshot};

const PAGE_ROWS: isize = 10;
/// The lines above the hottest one when a listing opens.
const LEAD_LINES: usize = 8;

pub enum Page {
    Functions,
    Source(Listing),
    Help,
}

pub struct Listing {
    function: LabelId,
    shows_instructions: bool,
    /// A title, and the rest.
    pub lines: Vec<String>,
    /// The first line shown of the rest. `None` until there are lines.
    pub top: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Prompt {
    Function,
    Thread,
}

#[derive(Clone, Default)]
pub struct View {
    selection: Selection,
    /// What the names of the listed functions hold.
    search: String,
}

pub struct Screen {
    pub snapshot: Snapshot,
    pub addresses: FxHashMap<(String, LabelId), Vec<Address>>,
    pub summary: String,
    pub by_total: bool,
    pub functions: Vec<Function>,
    pub table: TableState,
    pub page: Page,
    /// What is being asked for, and what was typed so far.
    pub prompt: Option<(Prompt, String)>,
    /// A name for each, and the view before it.
    pub narrowings: Vec<(String, View)>,
    view: View,
    section: usize,
    /// The choice follows its function as the order changes. Until one is made, it is the first.
    chosen: Option<LabelId>,
}

/// The percentage that starts a line of a listing.
pub fn share(line: &str) -> Option<f64> {
    line.get(..8)?.trim().strip_suffix('%')?.parse().ok()
}

impl Screen {
    pub fn new(session: &Session, namer: &mut Namer, selection: &Selection) -> Self {
        Self {
            snapshot: Snapshot::take(session, namer, &[Key::Stack]),
            addresses: FxHashMap::default(),
            summary: "waiting for samples".into(),
            by_total: false,
            functions: Vec::new(),
            table: TableState::default(),
            page: Page::Functions,
            prompt: None,
            narrowings: Vec::new(),
            view: View {
                selection: selection.clone(),
                search: String::new(),
            },
            section: 0,
            chosen: None,
        }
    }

    pub fn section(&self) -> Option<&Section> {
        self.snapshot.sections.get(self.section)
    }

    pub fn position(&self) -> usize {
        let is_chosen = |function: &Function| Some(function.label) == self.chosen;
        self.functions.iter().position(is_chosen).unwrap_or(0)
    }

    pub fn refresh(&mut self, session: &Session, namer: &mut Namer) {
        // In the kernel, every wait ends in the scheduler.
        let key = if session.mode.weighs_time() {
            Key::UserStack
        } else {
            Key::Stack
        };
        let selection = &self.view.selection;
        namer.refresh(&session.tables);
        self.snapshot = Snapshot::select(session, namer, &[key], selection);
        self.section = self
            .section
            .min(self.snapshot.sections.len().saturating_sub(1));
        self.addresses = functions::selected_addresses(session, namer, selection);
        self.summary = Summary::of(session, namer).to_string();
        self.functions = self
            .section()
            .map(|section| functions::all(section, namer))
            .unwrap_or_default();
        self.functions
            .retain(|function| namer[function.label].name.contains(&self.view.search));
        if self.by_total {
            self.functions
                .sort_by_key(|function| Reverse(function.total));
        }
        let event = self
            .section()
            .map(|section| section.event.clone())
            .unwrap_or_default();
        if let Page::Source(listing) = &mut self.page {
            listing.refresh(session, selection, &event, &namer[listing.function]);
        }
    }

    /// Moves the choice or the listing, if `key` is one that does.
    pub fn scroll(&mut self, key: KeyCode) -> bool {
        let rows = match key {
            _ if self.prompt.is_some() => return false,
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -PAGE_ROWS,
            KeyCode::PageDown => PAGE_ROWS,
            KeyCode::Home => isize::MIN,
            KeyCode::End => isize::MAX,
            _ => return false,
        };
        if let Page::Source(Listing {
            lines,
            top: Some(top),
            ..
        }) = &mut self.page
        {
            *top = top
                .saturating_add_signed(rows)
                .min(lines.len().saturating_sub(PAGE_ROWS as usize));
        } else {
            let function = self
                .functions
                .get(self.position().saturating_add_signed(rows));
            let function = function
                .or(self.functions.last())
                .filter(|_| key != KeyCode::Home);
            self.chosen = function.map(|function| function.label);
        }
        true
    }

    /// False if the key means quit. Otherwise the screen needs a refresh.
    pub fn press(&mut self, key: KeyCode, session: &mut Session, namer: &Namer) -> bool {
        if let Some((prompt, text)) = self.prompt.take() {
            self.answer(prompt, text, key);
            return true;
        }
        match (key, &mut self.page) {
            (KeyCode::Char('q'), _) => return false,
            (KeyCode::Char('z'), _) => session.reset_counts(),
            (KeyCode::Char('s'), Page::Source(listing)) => {
                (listing.shows_instructions, listing.top) = (!listing.shows_instructions, None);
            }
            (KeyCode::Esc, Page::Functions) => match self.narrowings.pop() {
                Some((_, before)) => self.view = before,
                None => return false,
            },
            (_, Page::Functions) => self.press_in_list(key, namer),
            (KeyCode::Esc | KeyCode::Left | KeyCode::Enter, page) => *page = Page::Functions,
            _ => {}
        }
        true
    }

    fn press_in_list(&mut self, key: KeyCode, namer: &Namer) {
        let function = self
            .functions
            .get(self.position())
            .map(|function| function.label);
        let function = function.filter(|&label| namer[label].kind != LabelKind::Gap);
        let name = function
            .map(|label| namer[label].name.clone())
            .unwrap_or_default();
        match (key, function) {
            (KeyCode::Char('?' | 'h'), _) => self.page = Page::Help,
            (KeyCode::Char('s'), _) => self.by_total = !self.by_total,
            (KeyCode::Char('/'), _) => self.prompt = Some((Prompt::Function, String::new())),
            (KeyCode::Char('t'), _) => self.prompt = Some((Prompt::Thread, String::new())),
            (KeyCode::Tab, _) => {
                self.section = (self.section + 1) % self.snapshot.sections.len().max(1)
            }
            (KeyCode::Char('f'), Some(_)) => {
                self.chosen = function;
                let view = self.narrow(format!("with {name}"));
                (view.selection.focus, view.search) = (vec![name], String::new());
            }
            (KeyCode::Char('i'), Some(_)) => self
                .narrow(format!("without {name}"))
                .selection
                .ignore
                .push(name),
            (KeyCode::Enter | KeyCode::Char('a'), Some(function)) => {
                self.page = Page::Source(Listing {
                    function,
                    shows_instructions: false,
                    lines: Vec::new(),
                    top: None,
                });
            }
            _ => {}
        }
    }

    fn answer(&mut self, prompt: Prompt, mut text: String, key: KeyCode) {
        match (key, prompt) {
            (KeyCode::Esc, _) => return,
            (KeyCode::Enter, _) if text.is_empty() => return,
            (KeyCode::Enter, Prompt::Function) => {
                return self
                    .narrow(format!("functions *{text}*"))
                    .search
                    .clone_from(&text)
            }
            (KeyCode::Enter, Prompt::Thread) => {
                return self.narrow(format!("threads *{text}*")).selection.comms =
                    vec![format!("*{text}*")];
            }
            (KeyCode::Backspace, _) => _ = text.pop(),
            (KeyCode::Char(letter), _) => text.push(letter),
            _ => {}
        }
        self.prompt = Some((prompt, text));
    }

    fn narrow(&mut self, name: String) -> &mut View {
        self.narrowings.push((name, self.view.clone()));
        &mut self.view
    }
}

impl Listing {
    fn refresh(&mut self, session: &Session, selection: &Selection, event: &str, function: &Label) {
        let (mut text, is_wanted) = (Vec::new(), |name: &str, label: &Label| {
            name == event && label == function
        });
        let written = annotate::write_selected(
            session,
            selection,
            &is_wanted,
            self.shows_instructions,
            &mut text,
        );
        if !written.unwrap_or(false) {
            self.lines = vec![format!(
                "# {} has no samples of its own; see its callees",
                function.name
            )];
            return;
        }
        self.lines = String::from_utf8_lossy(&text)
            .lines()
            .map(Into::into)
            .collect();
        let shares = self
            .lines
            .iter()
            .map(|line| share(line).unwrap_or(0.0))
            .enumerate();
        let hottest = shares.max_by(|a, b| a.1.total_cmp(&b.1));
        self.top = self
            .top
            .or(hottest.map(|(index, _)| index.saturating_sub(LEAD_LINES + 1)));
    }
}
