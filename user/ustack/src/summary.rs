// SPDX-License-Identifier: MIT
//! How far a result can be trusted.

use std::collections::BTreeMap;
use std::fmt;

use crate::profile::{Cut, Fate};
use crate::{Mode, Namer, Session};

pub struct Summary {
    pub taken: u64,
    pub lost: u64,
    /// Adds up to `taken`.
    pub fates: BTreeMap<Fate, u64>,
    /// How many stacks came without the kernel's verdict on them.
    pub judged_by_last_frame: u64,
    unit: &'static str,
}

impl Summary {
    pub fn of(session: &Session, namer: &mut Namer) -> Self {
        let mut summary = Self {
            taken: session.taken,
            lost: session.lost,
            fates: BTreeMap::new(),
            judged_by_last_frame: 0,
            unit: match session.mode {
                Mode::Count => "samples",
                Mode::Trace => "events",
                Mode::OffCpu | Mode::Locks { .. } => "waits",
            },
        };
        for (context, stat) in session.counts() {
            if context.fate == Fate::Unjudged {
                summary.judged_by_last_frame += stat.count;
            }
            *summary
                .fates
                .entry(namer.fate(&session.tables, context))
                .or_default() += stat.count;
        }
        summary
    }

    pub fn count(&self, fate: Fate) -> u64 {
        self.fates.get(&fate).copied().unwrap_or(0)
    }

    /// Lines that say what is imperfect, and what would help. Ask after the names were needed.
    pub fn advice(&self, session: &Session) -> Vec<String> {
        let mut lines = Vec::new();
        if self.lost != 0 {
            lines.push(
                "the kernel dropped records; use larger buffers (-m) or fewer samples (-F)".into(),
            );
        }
        if self.count(Fate::Cut(Cut::MaxStack)) != 0
            && session
                .events
                .iter()
                .any(|event| event.layout.sample_type != 0)
        {
            lines.push("some stacks are deeper than perf records; raise the sysctl kernel.perf_event_max_stack".into());
        }
        if self.count(Fate::NotRecorded) != 0 {
            lines.push("the recording lacks user call chains; make it with `perf record --call-graph fp,defer`".into());
        }
        if session.unfinished_waits != 0 {
            lines.push(format!(
                "{} waits whose end was not recorded are left out",
                session.unfinished_waits
            ));
        }
        if session.tables.kernel.lacks_symbols() {
            lines.push(
                "no symbols for the recorded kernel; run as root on it, or give its --kallsyms"
                    .into(),
            );
        }
        let mut unnamed = session.tables.modules.not_found();
        if let Some(first) = unnamed.next() {
            let others = match unnamed.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            lines.push(format!(
                "no names for {first}{others}: the file is gone, unreadable or another build"
            ));
        }
        lines
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}, {} lost", self.taken, self.unit, self.lost)?;
        let expected = self.taken - self.count(Fate::KernelOnly);
        // Rounded down, so that 100.0% means all.
        match (self.count(Fate::Whole) * 1000).checked_div(expected) {
            Some(share) => write!(f, ", {}.{}% of user stacks whole", share / 10, share % 10)?,
            None => write!(f, ", no user stacks")?,
        }
        if self.judged_by_last_frame != 0 {
            write!(
                f,
                " ({} judged by their last frame)",
                self.judged_by_last_frame
            )?;
        }
        let mut separator = ";";
        for (fate, count) in &self.fates {
            let what = match fate {
                Fate::Whole | Fate::Unjudged => continue,
                Fate::Cut(Cut::Unknown) => "cut".into(),
                Fate::Cut(reason) => format!("cut ({})", reason.name()),
                Fate::Pending => "pending".into(),
                Fate::Missing => "missing".into(),
                Fate::KernelOnly => "kernel only".into(),
                Fate::NotRecorded => "not recorded".into(),
            };
            write!(
                f,
                "{} {count} {what}",
                std::mem::replace(&mut separator, ",")
            )?;
        }
        Ok(())
    }
}
