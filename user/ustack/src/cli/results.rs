// SPDX-License-Identifier: MIT
//! Writes a session's results where the command line says, and then the closing summary.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure, Result};
use ustack::output::{self, firefox, flame_graph, folded, lock_table, pprof, table, tree};
use ustack::summary::Summary;
use ustack::{Key, Namer, Session, Snapshot};

use crate::args::{Files, Format, View};
use crate::source::Outcome;
use crate::tell;

pub const SCREEN_ROWS: usize = 30;

/// What the text format shows.
pub enum Text {
    Functions { limit: usize },
    Rows { limit: usize },
    Tree { min_percent: f64 },
    Locks(lock_table::Style),
}

pub struct Results {
    pub text: Text,
    /// Empty for each format's default.
    pub keys: Vec<Key>,
    /// `None` is standard output.
    pub destinations: Vec<(Option<PathBuf>, Format)>,
    title: String,
}

pub fn row_limit(entries: usize) -> usize {
    if entries == 0 {
        usize::MAX
    } else {
        entries
    }
}

impl Text {
    pub fn of_view(view: &View, default_rows: usize) -> Self {
        let limit = row_limit(view.entries.unwrap_or(default_rows));
        match (view.call_graph, view.sort.is_empty()) {
            (true, _) => Self::Tree {
                min_percent: view.percent_limit,
            },
            (false, true) => Self::Functions { limit },
            (false, false) => Self::Rows { limit },
        }
    }
}

fn format_of(path: &Path) -> Result<Format> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    Ok(match extension.to_str().unwrap_or_default() {
        "svg" => Format::Svg,
        "folded" | "collapsed" => Format::Folded,
        "pb" | "pprof" => Format::Pprof,
        "gz" if path.with_extension("").extension().is_some_and(|inner| inner == "pb" || inner == "pprof") => Format::Pprof,
        "json" => Format::Firefox,
        "txt" | "csv" => Format::Text,
        _ => bail!("cannot tell the format of {}; end it in .svg, .folded, .pb.gz, .json or .txt, or give --format", path.display()),
    })
}

fn cannot_write(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot write {}: {error}; choose another place with -o",
        path.display()
    )
}

impl Results {
    /// Checks now what could otherwise go wrong after a long recording.
    pub fn new(text: Text, keys: Vec<Key>, files: &Files, title: String) -> Result<Self> {
        let mut destinations = Vec::new();
        let standard_output = [PathBuf::from("-")];
        for path in if files.outputs.is_empty() {
            &standard_output[..]
        } else {
            &files.outputs
        } {
            if *path == standard_output[0] {
                let is_garbage = files.format == Some(Format::Pprof) && io::stdout().is_terminal();
                ensure!(!is_garbage, "pprof is binary; write it to a file with -o");
                destinations.push((None, files.format.unwrap_or(Format::Text)));
                continue;
            }
            destinations.push((
                Some(path.clone()),
                files.format.map_or_else(|| format_of(path), Ok)?,
            ));
            output::check_writable(path).map_err(|error| cannot_write(path, &error))?;
        }
        Ok(Self {
            text,
            keys,
            destinations,
            title,
        })
    }

    pub fn of_view(view: &View, files: &Files, title: String) -> Result<Self> {
        let on_screen = io::stdout().is_terminal()
            && files
                .outputs
                .iter()
                .all(|path| path.extension().is_none_or(|end| end != "txt"));
        let mut keys = view.sort.clone();
        if view.call_graph && !keys.is_empty() && !keys.iter().any(|key| key.is_stack()) {
            keys.push(Key::Stack);
        }
        Self::new(
            Text::of_view(view, if on_screen { SCREEN_ROWS } else { 0 }),
            keys,
            files,
            title,
        )
    }

    /// Writes every destination that can be written, then says how far to trust the result.
    pub fn conclude(
        &self,
        session: &Session,
        namer: &mut Namer,
        outcome: Outcome,
    ) -> Result<ExitCode> {
        let mut problem = outcome.problem;
        session.notices.iter().for_each(|line| tell(line));
        if let (0, Some(problem)) = (session.taken, &problem) {
            bail!("{problem}");
        }
        namer.refresh(&session.tables);
        for (path, format) in &self.destinations {
            let Some(path) = path else {
                match self.print(*format, session, namer) {
                    Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                        problem = Some(format!("cannot write the result: {error}"))
                    }
                    _ => {}
                }
                continue;
            };
            if *format == Format::Svg && session.taken == 0 {
                problem = Some(format!(
                    "nothing happened to draw in {}; record for longer",
                    path.display()
                ));
            } else if let Err(error) =
                output::replace(path, |out| self.write(*format, session, namer, out))
            {
                problem = Some(cannot_write(path, &error).to_string());
            }
        }
        let summary = Summary::of(session, namer);
        summary.advice(session).iter().for_each(|line| tell(line));
        tell(&summary.to_string());
        problem.map_or(Ok(outcome.exit_code.into()), |problem| {
            Err(anyhow!(problem))
        })
    }

    pub fn print(&self, format: Format, session: &Session, namer: &mut Namer) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        self.write(format, session, namer, &mut out)?;
        out.flush()
    }

    fn write(
        &self,
        format: Format,
        session: &Session,
        namer: &mut Namer,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let keeps_threads = matches!(format, Format::Pprof | Format::Firefox);
        let is_flat = format == Format::Text && !matches!(self.text, Text::Tree { .. });
        let mut keys = self.keys.clone();
        if keys.is_empty() {
            keys.extend((!keeps_threads && !is_flat).then_some(Key::Comm));
            keys.push(Key::Stack);
        }
        let take = if keeps_threads {
            Snapshot::take_by_thread
        } else {
            Snapshot::take
        };
        let snapshot = &take(session, namer, &keys);
        match (format, &self.text) {
            (Format::Text, Text::Functions { limit }) => {
                table::write_functions(snapshot, namer, *limit, out)
            }
            (Format::Text, Text::Rows { limit }) => table::write_rows(snapshot, namer, *limit, out),
            (Format::Text, Text::Tree { min_percent }) => {
                tree::write(snapshot, namer, *min_percent, out)
            }
            (Format::Text, Text::Locks(style)) => lock_table::write(snapshot, namer, style, out),
            (Format::Folded, _) => folded::write(snapshot, namer, out),
            (Format::Pprof, _) => pprof::write(snapshot, namer, out),
            (Format::Firefox, _) => firefox::write(snapshot, namer, &self.title, out),
            (Format::Svg, _) if snapshot.sections.is_empty() => {
                Err(io::Error::other("nothing happened to draw"))
            }
            (Format::Svg, _) => {
                let summary = Summary::of(session, namer).to_string();
                flame_graph::write(snapshot, namer, &self.title, &summary, out)
            }
        }
    }
}
