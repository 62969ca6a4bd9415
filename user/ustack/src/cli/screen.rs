// SPDX-License-Identifier: MIT
//! The full-screen view of `ustack top`.

use std::cmp::Reverse;
use std::io;
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Row, Table, TableState};
use ratatui::{DefaultTerminal, Frame};
use rustc_hash::FxHashMap;
use ustack::functions::{self, Address, Function};
use ustack::output::amount;
use ustack::snapshot::Section;
use ustack::summary::Summary;
use ustack::symbols::{LabelId, LabelKind};
use ustack::text::percent;
use ustack::{Key, Namer, Session, Snapshot};

use crate::source::Recording;

const HELP: &str = " Up/Down pick a function   s sort by self or total   Tab next event   q quit";
const PAGE_ROWS: isize = 10;

struct Screen {
    snapshot: Snapshot,
    addresses: FxHashMap<(String, LabelId), Vec<Address>>,
    summary: String,
    section: usize,
    by_total: bool,
    functions: Vec<Function>,
    /// The choice follows its function as the order changes. Until one is made, it is the first.
    chosen: Option<LabelId>,
    table: TableState,
}

/// Returns when the user quits or the recording ends.
pub fn show(
    recording: &mut Recording,
    session: &mut Session,
    namer: &mut Namer,
    delay: Duration,
) -> io::Result<()> {
    let mut terminal = ratatui::try_init()?;
    let result = run(&mut terminal, recording, session, namer, delay);
    let restored = terminal.show_cursor().and(ratatui::try_restore());
    result.and(restored)
}

fn run(
    terminal: &mut DefaultTerminal,
    recording: &mut Recording,
    session: &mut Session,
    namer: &mut Namer,
    delay: Duration,
) -> io::Result<()> {
    let mut screen = Screen {
        snapshot: Snapshot::take(session, namer, &[Key::Stack]),
        addresses: FxHashMap::default(),
        summary: "waiting for samples".into(),
        section: 0,
        by_total: false,
        functions: Vec::new(),
        chosen: None,
        table: TableState::default(),
    };
    let (mut last, mut is_stale) = (Instant::now(), true);
    while recording.pump(session) {
        while event::poll(Duration::ZERO)? {
            is_stale = true;
            if matches!(event::read()?, Event::Key(key) if !screen.press(key, namer)) {
                return Ok(());
            }
        }
        if last.elapsed() >= delay || (screen.functions.is_empty() && session.taken != 0) {
            namer.refresh(&session.tables);
            screen.snapshot = Snapshot::take(session, namer, &[Key::Stack]);
            screen.addresses = functions::addresses(session, namer);
            screen.summary = Summary::of(session, namer).to_string();
            screen.list_functions(namer);
            (last, is_stale) = (Instant::now(), true);
        }
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| screen.draw(frame, namer))?;
        }
    }
    Ok(())
}

impl Screen {
    fn section(&self) -> Option<&Section> {
        self.snapshot.sections.get(self.section)
    }

    fn position(&self) -> usize {
        self.functions
            .iter()
            .position(|function| Some(function.label) == self.chosen)
            .unwrap_or(0)
    }

    fn list_functions(&mut self, namer: &Namer) {
        self.functions = self
            .section()
            .map(|section| functions::all(section, namer))
            .unwrap_or_default();
        if self.by_total {
            self.functions
                .sort_by_key(|function| Reverse(function.total));
        }
    }

    /// False if the key means quit.
    fn press(&mut self, key: KeyEvent, namer: &Namer) -> bool {
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE_ROWS),
            KeyCode::PageDown => self.step(PAGE_ROWS),
            KeyCode::Home => self.chosen = None,
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Char('s') => {
                self.by_total = !self.by_total;
                self.list_functions(namer);
            }
            KeyCode::Tab => {
                self.section = (self.section + 1) % self.snapshot.sections.len().max(1);
                self.list_functions(namer);
            }
            _ => {}
        }
        true
    }

    fn step(&mut self, rows: isize) {
        let function = self
            .functions
            .get(self.position().saturating_add_signed(rows))
            .or(self.functions.last());
        self.chosen = function.map(|function| function.label);
    }

    fn draw(&mut self, frame: &mut Frame, namer: &mut Namer) {
        let heights = [
            Constraint::Length(1),
            Constraint::Fill(3),
            Constraint::Fill(2),
            Constraint::Length(1),
        ];
        let [heading, list, details, help] = Layout::vertical(heights).areas(frame.area());
        let event = self
            .section()
            .map_or("ustack top", |section| &section.event);
        frame.render_widget(
            Line::from(format!(" {event}: {}", self.summary)).bold(),
            heading,
        );
        frame.render_widget(Line::from(HELP).dim(), help);
        self.draw_functions(frame, list, namer);
        self.draw_details(frame, details, namer);
    }

    fn draw_functions(&mut self, frame: &mut Frame, area: Rect, namer: &Namer) {
        let whole = self.section().map_or(0, |section| section.total.total);
        let weighs_time = self.snapshot.weighs_time;
        let row = |function: &Function| {
            let label = &namer[function.label];
            let share = |weight| format!("{:7.2}%", percent(weight, whole));
            let own = format!("{:>10}", amount(function.own, weighs_time));
            let row = Row::new([
                share(function.own),
                share(function.total),
                own,
                label.name.clone(),
                label.module.clone(),
            ]);
            if label.kind == LabelKind::Kernel {
                row.cyan()
            } else {
                row
            }
        };
        let (own, total) = if self.by_total {
            ("    self", "  *total")
        } else {
            ("   *self", "   total")
        };
        let titles = [
            own,
            total,
            if weighs_time {
                "      time"
            } else {
                "   samples"
            },
            "function",
            "module",
        ];
        let widths = [
            Constraint::Length(8),
            Constraint::Length(8),
            Constraint::Length(10),
            Constraint::Fill(2),
            Constraint::Fill(1),
        ];
        let table = Table::new(self.functions.iter().map(row), widths)
            .header(Row::new(titles).underlined())
            .column_spacing(2)
            .highlight_symbol(">")
            .row_highlight_style(Style::new().reversed());
        self.table.select(Some(self.position()));
        frame.render_stateful_widget(table, area, &mut self.table);
    }

    fn draw_details(&self, frame: &mut Frame, area: Rect, namer: &mut Namer) {
        let (Some(section), Some(function)) = (self.section(), self.functions.get(self.position()))
        else {
            return;
        };
        let line = |weight, whole, text: &str| {
            Line::from(format!(
                "{:5.1}% {:>9}  {text}",
                percent(weight, whole),
                amount(weight, self.snapshot.weighs_time)
            ))
        };
        let callers = functions::callers(section, namer, function.label);
        let callers: Vec<_> = callers
            .iter()
            .map(|&(caller, weight)| line(weight, function.total, &namer[caller].name))
            .collect();
        let addresses = self.addresses.get(&(section.event.clone(), function.label));
        let addresses = addresses.into_iter().flatten().map(|one| {
            line(
                one.weight,
                function.own,
                &format!("+{:<#7x} {:#x}", one.offset, one.address),
            )
        });

        let name = &namer[function.label].name;
        let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(area);
        for (title, lines, area) in [
            ("callers of", callers, left),
            ("addresses in", addresses.collect(), right),
        ] {
            frame.render_widget(
                Paragraph::new(lines).block(Block::bordered().title(format!(" {title} {name} "))),
                area,
            );
        }
    }
}
