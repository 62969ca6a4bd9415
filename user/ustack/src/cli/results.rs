// SPDX-License-Identifier: MIT
//! Writes a session's results where the command line says, and then the closing summary.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail, ensure, Result};
use ustack::output::lock_table::Wakers;
use ustack::output::{self, firefox, flame_graph, folded, latency, lock_table, pprof, table, tree};
use ustack::perf::journal::Journal;
use ustack::selection::{Root, Selection};
use ustack::summary::Summary;
use ustack::{Key, Mode, Namer, Session, Snapshot};

use crate::args::{Files, Format, SortKey, View};
use crate::source::{tell, Outcome};

pub const SCREEN_ROWS: usize = 30;

/// What the text format shows.
pub enum Text {
    Functions { limit: usize },
    Rows { limit: usize },
    Tree { min_percent: f64 },
    Locks(lock_table::Style),
    Latency { limit: usize },
}

pub struct Results {
    pub text: Text,
    /// Empty for each format's default.
    pub keys: Vec<Key>,
    /// `None` is standard output.
    pub destinations: Vec<(Option<PathBuf>, Format)>,
    title: String,
    pub inlines: bool,
    pub selection: Selection,
    fetches: bool,
    keeps_programs: bool,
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
        "data" => Format::Perf,
        "txt" | "csv" => Format::Text,
        _ => bail!("cannot tell the format of {}; end it in .svg, .folded, .pb.gz, .json, .data or .txt, or give --format", path.display()),
    })
}

fn fetch_debug_files(session: &Session) {
    if let Err(error) = session
        .tables
        .sampled_modules()
        .into_iter()
        .try_for_each(|id| session.tables.modules.fetch(id))
    {
        tell(&format!(
            "cannot run debuginfod-find: {error}; install debuginfod's client"
        ));
    }
}

fn keep_programs(session: &Session) {
    let mut modules = session.tables.sampled_modules().into_iter();
    if let Err(error) = modules.try_for_each(|id| session.tables.modules.keep_in_perf_cache(id)) {
        tell(&format!("cannot copy the programs to ~/.debug: {error}; the recording loses its names when they change"));
    }
}

pub fn cannot_write(path: &Path, error: &io::Error) -> anyhow::Error {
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
                ensure!(
                    files.format != Some(Format::Perf),
                    "a perf.data has to be a file; name it with -o"
                );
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
            inlines: true,
            selection: Selection::default(),
            fetches: false,
            keeps_programs: !files.no_buildid_cache,
        })
    }

    pub fn of_view(view: &View, files: &Files, title: String) -> Result<Self> {
        let on_screen = io::stdout().is_terminal()
            && files
                .outputs
                .iter()
                .all(|path| path.extension().is_none_or(|end| end != "txt"));
        let mut keys = view.keys();
        ensure!(
            !view.sort.contains(&SortKey::Line)
                || !view.sort.contains(&SortKey::Plain(Key::Address)),
            "the keys srcline and address exclude each other; give only one"
        );
        if view.call_graph && !keys.is_empty() && !keys.iter().any(|key| key.is_stack()) {
            keys.push(Key::Stack);
        }
        let text = Text::of_view(view, if on_screen { SCREEN_ROWS } else { 0 });
        Ok(Self {
            inlines: !view.no_inline,
            fetches: view.debuginfod,
            selection: view.selection(),
            ..Self::new(text, keys, files, title)?
        })
    }

    /// Has `session` keep what the destinations need beside its counts.
    pub fn prepare(&self, session: &mut Session, is_live: bool) -> Result<()> {
        ensure!(
            session.is_wall()
                || matches!(session.mode, Mode::Locks { .. })
                || !self.keys.contains(&Key::STATE),
            "the key state needs --wall"
        );
        for (path, format) in &self.destinations {
            match (format, path) {
                (Format::Firefox, _) => session.timeline = Some(Vec::new()),
                (Format::Perf, Some(path)) => {
                    ensure!(
                        is_live,
                        "only a recording can be kept as a perf.data; write a .pb.gz instead"
                    );
                    // The temporary directory is often in memory.
                    let journal = Journal::new(&std::path::absolute(path)?.with_file_name(""))
                        .or_else(|_| Journal::new(&std::env::temp_dir()));
                    session.journal = Some(journal.map_err(|error| cannot_write(path, &error))?);
                }
                _ => {}
            }
        }
        Ok(())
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
        if self.fetches {
            fetch_debug_files(session);
            *namer = namer.afresh();
        }
        namer.refresh(&session.tables);
        let Selection {
            focus,
            ignore,
            root,
            ..
        } = &self.selection;
        if session.taken != 0 && (root.is_some() || focus.len() + ignore.len() != 0) {
            namer.inlines = self.inlines;
            let kept = Snapshot::select(session, namer, &[Key::Stack], &self.selection).sections;
            ensure!(
                !kept.is_empty(),
                "no stack is left to show; check the functions' names, or use * for a part of one"
            );
        }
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
            // A perf.data has the kernel's addresses.
            let mode = if *format == Format::Perf {
                0o600
            } else {
                0o666
            };
            if *format == Format::Svg && session.taken == 0 {
                problem = Some(format!(
                    "nothing happened to draw in {}; record for longer",
                    path.display()
                ));
            } else if let Err(error) = output::replace_with_mode(path, mode, |out| {
                self.write(*format, session, namer, out)
            }) {
                problem = Some(cannot_write(path, &error).to_string());
            }
        }
        if session.journal.is_some() && self.keeps_programs {
            keep_programs(session);
        }
        let summary = Summary::of(session, namer);
        namer.inlines = false;
        summary
            .blind_spots(session, namer)
            .iter()
            .for_each(|line| tell(line));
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
        if let (Format::Perf, Some(journal)) = (format, &session.journal) {
            return journal.write(session, out);
        }
        let keeps_threads = matches!(format, Format::Pprof | Format::Firefox);
        let is_flat = format == Format::Text && !matches!(self.text, Text::Tree { .. });
        let mut selection = self.selection.clone();
        selection.by_thread = keeps_threads;
        selection.splits_states = format == Format::Pprof;
        selection.sums_idle &= format == Format::Text && self.keys.is_empty();
        // In the kernel, every wait ends in the scheduler. The user stack says what was waited for.
        let shows_waits =
            format == Format::Text && self.keys.is_empty() && session.follows_switches();
        let mut keys = self.keys.clone();
        if keys.is_empty() {
            keys.extend((shows_waits || !keeps_threads && !is_flat).then_some(Key::Comm));
            keys.push(if shows_waits && selection.root.is_none() {
                Key::UserStack
            } else {
                Key::Stack
            });
        }
        let shows_states = format == Format::Svg || (self.keys.is_empty() && !keeps_threads);
        let is_reversed = matches!(selection.root, Some(Root::OfCallers(_)));
        if session.is_wall() && shows_states && !is_reversed && !keys.contains(&Key::STATE) {
            keys.push(Key::STATE);
        }
        let mut by_site = namer.afresh();
        by_site.keeps_sites = true;
        let namer = if keeps_threads { &mut by_site } else { namer };
        // The table of functions has them as perf does, each with what was inlined into it.
        namer.inlines = self.inlines
            && (shows_waits || !is_flat || !matches!(self.text, Text::Functions { .. }));
        // Only perf's records have times.
        if format == Format::Firefox && session.timeline.as_ref().is_some_and(|all| !all.is_empty())
        {
            return firefox::write_timeline(session, namer, (&keys, &selection), &self.title, out);
        }
        let snapshot = &Snapshot::select(session, namer, &keys, &selection);
        match (format, &self.text) {
            (Format::Text, Text::Functions { limit }) if !shows_waits => {
                table::write_functions(snapshot, namer, *limit, out)
            }
            (Format::Text, Text::Rows { limit } | Text::Functions { limit }) => {
                table::write_rows(snapshot, namer, *limit, out)
            }
            (Format::Text, Text::Tree { min_percent }) => {
                tree::write(snapshot, namer, *min_percent, out)
            }
            (Format::Text, Text::Locks(style)) => {
                let wakers = match keys.contains(&Key::UserStack) {
                    true => Wakers::of(session, namer, &keys),
                    false => Wakers::default(),
                };
                lock_table::write_with_wakers(snapshot, namer, style, &wakers, out)
            }
            (Format::Text, Text::Latency { limit }) => {
                latency::write(snapshot, namer, session, *limit, out)
            }
            (Format::Perf, _) => Err(io::Error::other("the records were not kept")),
            (Format::Folded, _) => folded::write(snapshot, namer, out),
            (Format::Pprof, _) => pprof::write_with(snapshot, namer, Some(session), out),
            (Format::Firefox, _) => firefox::write(snapshot, namer, &self.title, out),
            (Format::Svg, _) if snapshot.sections.is_empty() => {
                Err(io::Error::other("nothing happened to draw"))
            }
            (Format::Svg, _) => {
                let mut summary = Summary::of(session, namer).to_string();
                if snapshot.has_states() {
                    summary.insert_str(0, "blue mostly waited, orange mostly ran; ");
                }
                flame_graph::write(snapshot, namer, &self.title, &summary, out)
            }
        }
    }
}
