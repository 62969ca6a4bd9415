// SPDX-License-Identifier: MIT
//! The full-screen view of `ustack top`.

mod draw;
mod state;

use std::io;
use std::time::{Duration, Instant};

use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::{execute, terminal};
use ratatui::DefaultTerminal;
use rustix::process::{kill_current_process_group, Signal};
use ustack::selection::Selection;
use ustack::{Namer, Session};

use crate::source::Recording;
use state::Screen;

/// Returns when the user quits or the recording ends.
pub fn show(
    recording: &mut Recording,
    session: &mut Session,
    namer: &mut Namer,
    selection: &Selection,
    delay: Duration,
) -> io::Result<()> {
    let mut terminal = ratatui::try_init()?;
    let result = run(&mut terminal, recording, session, namer, selection, delay);
    let restored = terminal.show_cursor().and(ratatui::try_restore());
    result.and(restored)
}

fn run(
    terminal: &mut DefaultTerminal,
    recording: &mut Recording,
    session: &mut Session,
    namer: &mut Namer,
    selection: &Selection,
    delay: Duration,
) -> io::Result<()> {
    let mut screen = Screen::new(session, namer, selection);
    let (mut last, mut is_stale, mut has_samples) = (Instant::now(), true, false);
    while recording.pump(session) {
        while event::poll(Duration::ZERO)? {
            is_stale = true;
            let Event::Key(key) = event::read()? else {
                continue;
            };
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('c'), true) => return Ok(()),
                (KeyCode::Char('z'), true) => suspend(terminal)?,
                (_, true) => {}
                (key, false) if screen.scroll(key) => {}
                (key, false) if !screen.press(key, session, namer) => return Ok(()),
                _ if screen.prompt.is_some() => {}
                _ => screen.refresh(session, namer),
            }
        }
        if last.elapsed() >= delay || (!has_samples && session.taken != 0) {
            screen.refresh(session, namer);
            (last, is_stale, has_samples) = (Instant::now(), true, session.taken != 0);
        }
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| screen.draw(frame, namer))?;
        }
    }
    Ok(())
}

/// In raw mode the terminal does not do this for us.
fn suspend(terminal: &mut DefaultTerminal) -> io::Result<()> {
    terminal.show_cursor().and(ratatui::try_restore())?;
    kill_current_process_group(Signal::TSTP)?;
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), terminal::EnterAlternateScreen)?;
    // This also has everything drawn again.
    let size = terminal.size()?;
    terminal.resize(size.into())
}
