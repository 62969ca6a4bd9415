// SPDX-License-Identifier: MIT
//! Draws the screen's state.

use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Row, Table};
use ratatui::Frame;
use ustack::functions::{self, Function};
use ustack::output::amount;
use ustack::symbols::LabelKind;
use ustack::text::percent;
use ustack::Namer;

use super::state::{Page, Prompt, Screen};

const KEYS: &str = "
 Up, k, Down, j, Page Up, Page Down, Home, End   move
 Enter    the function's source, with each line's share; there, s shows its instructions
 /        list only functions whose names hold some text
 f        keep only stacks that have the function
 i        leave out stacks that have it
 t        keep only threads whose names hold some text
 s        sort by self or total
 Tab      the next event
 z        start counting afresh
 Esc      go back, or undo the last narrowing, or quit
 Ctrl-Z   suspend
 q        quit and print the table";

impl Screen {
    pub fn draw(&mut self, frame: &mut Frame, namer: &mut Namer) {
        let heights = [
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [heading, body, footer] = Layout::vertical(heights).areas(frame.area());
        let event = self
            .section()
            .map_or("ustack top", |section| &section.event);
        frame.render_widget(
            Line::from(format!(" {event}: {}", self.summary)).bold(),
            heading,
        );
        frame.render_widget(self.footer(), footer);
        match &self.page {
            Page::Functions => {
                let [list, details] =
                    Layout::vertical([Constraint::Fill(3), Constraint::Fill(2)]).areas(body);
                self.draw_functions(frame, list, namer);
                self.draw_details(frame, details, namer);
            }
            Page::Help => frame.render_widget(Paragraph::new(KEYS), body),
            Page::Source(listing) => {
                let (title, lines) = listing.lines.split_at(listing.lines.len().min(1));
                let shown = lines
                    .iter()
                    .skip(listing.top.unwrap_or(0))
                    .take(body.height.into());
                let line = |text: &String| match super::state::share(text) {
                    Some(5.0..) => Line::from(text.clone()).red(),
                    Some(_) => Line::from(text.clone()).green(),
                    None => Line::from(text.clone()),
                };
                frame.render_widget(
                    Paragraph::new(Vec::from_iter(title.iter().chain(shown).map(line))),
                    body,
                );
            }
        }
    }

    fn footer(&self) -> Line<'static> {
        let narrowings = self.narrowings.iter().map(|(name, _)| &name[..]);
        let narrowings = narrowings.collect::<Vec<_>>().join(", ");
        match (&self.prompt, &self.page) {
            (Some((Prompt::Function, text)), _) => Line::from(format!(" function: {text}_")),
            (Some((Prompt::Thread, text)), _) => Line::from(format!(" thread: {text}_")),
            (_, Page::Source(_)) => {
                Line::from(" s source or instructions   Esc back   q quit").dim()
            }
            (_, Page::Help) => Line::from(" Esc back   q quit").dim(),
            _ if !narrowings.is_empty() => {
                Line::from(format!(" {narrowings}   Esc undo   ? keys")).yellow()
            }
            _ => Line::from(
                " Enter source   / search   f focus   i ignore   t thread   ? keys   q quit",
            )
            .dim(),
        }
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
        let weight = self
            .section()
            .map_or("", |section| self.snapshot.weight_name(section));
        let weight = format!("{weight:>10}");
        let titles = [own, total, &weight, "function", "module"];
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
        let width = amount(function.total, self.snapshot.weighs_time).len()
            + 2 * usize::from(self.snapshot.weighs_time);
        let line = |weight, whole, text: &str| {
            Line::from(format!(
                "{:5.1}% {:>width$}  {text}",
                percent(weight, whole),
                amount(weight, self.snapshot.weighs_time)
            ))
        };
        let [callers, callees] = [functions::callers, functions::callees].map(|find| {
            let found = find(section, namer, function.label).into_iter();
            Vec::from_iter(
                found.map(|(other, weight)| line(weight, function.total, &namer[other].name)),
            )
        });
        let addresses = self.addresses.get(&(section.event.clone(), function.label));
        let addresses = addresses.into_iter().flatten().map(|one| {
            line(
                one.weight,
                function.own,
                &format!("+{:<#7x} {:#x}", one.offset, one.address),
            )
        });

        let name = &namer[function.label].name;
        let [left, middle, right] = Layout::horizontal([Constraint::Fill(1); 3]).areas(area);
        for (title, lines, area) in [
            ("callers of", callers, left),
            ("callees of", callees, middle),
            ("addresses in", addresses.collect(), right),
        ] {
            frame.render_widget(
                Paragraph::new(lines).block(Block::bordered().title(format!(" {title} {name} "))),
                area,
            );
        }
    }
}
