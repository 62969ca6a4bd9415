// SPDX-License-Identifier: MIT
//! How far a result can be trusted.

use std::collections::BTreeMap;
use std::fmt;

use crate::profile::{Cut, Fate};
use crate::symbols::Label;
use crate::text::percent;
use crate::{cuts, Mode, Namer, Session, Timing};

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
                _ if session.is_wall() => "samples",
                _ if session.timing == Some(Timing::Latency) => "calls",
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

    /// Lines that say where stacks were cut, and which code has no names.
    pub fn blind_spots(&self, session: &Session, namer: &mut Namer) -> Vec<String> {
        let mut lines = cuts::describe(session, namer, self.taken - self.count(Fate::KernelOnly));
        if session.walks_with_guesses != 0 {
            let share = percent(session.walks_with_guesses, session.walks).max(0.1);
            lines.push(format!("{share:.1}% of stacks have a frame that was guessed from the frame pointer, in code without an unwind table; if that code keeps no frame pointer, callers are missing"));
        }
        let tables = &session.tables;
        let mut unnamed = 0;
        let mut stripped = BTreeMap::<String, u64>::new();
        for (context, stat) in session.counts() {
            let Some(leaf) = namer.leaf(tables, context) else {
                continue;
            };
            let Label { name, module, .. } = &namer[leaf.label];
            if module == "[unknown]" {
                unnamed += stat.count;
            } else if name
                .strip_prefix(module)
                .is_some_and(|rest| rest.starts_with(":fn_"))
                && !module.starts_with('[')
            {
                *stripped.entry(module.clone()).or_default() += stat.count;
            }
        }
        for (module, count) in stripped {
            let share = percent(count, self.taken);
            if share >= 10.0 {
                lines.push(format!("{share:.1}% of samples are in functions of {module} that have no symbols; install its debug package, or add --debuginfod"));
            }
        }
        let share = percent(unnamed, self.taken);
        if share >= 1.0 {
            lines.push(format!("{share:.1}% of samples are in generated code without names; have its runtime write a perf map or a jitdump"));
        }
        lines
    }

    /// Lines that say what is imperfect, and what would help. Ask after the names were needed.
    pub fn advice(&self, session: &Session) -> Vec<String> {
        let mut lines = Vec::new();
        if self.lost != 0 {
            lines.push(
                "the kernel dropped records; use larger buffers (-m) or fewer samples (-F)".into(),
            );
        }
        if session.throttled != 0 {
            lines.push(format!("the kernel paused sampling {} time(s), so samples are missing; lower -F, or raise the sysctl kernel.perf_event_max_sample_rate", session.throttled));
        }
        if self.count(Fate::Cut(Cut::MaxStack)) != 0
            && session
                .events
                .iter()
                .any(|event| event.layout.sample_type != 0)
        {
            lines.push("some stacks are deeper than perf records; raise the sysctl kernel.perf_event_max_stack".into());
        }
        let is_cut = |(fate, _): &(&Fate, &u64)| matches!(fate, Fate::Cut(_));
        let cut: u64 = self
            .fates
            .iter()
            .filter(is_cut)
            .map(|(_, count)| count)
            .sum();
        if session.live && cut > self.count(Fate::Whole) {
            lines.push(
                "most stacks are cut; `ustack doctor` tests this machine and gives the next step"
                    .into(),
            );
        }
        if self.count(Fate::NotRecorded) != 0 {
            lines
                .push("the recording lacks user call chains; make it with `perf record -g`".into());
        }
        if session.unfinished_waits != 0 {
            lines.push(format!(
                "{} {} whose end was not recorded are left out",
                session.unfinished_waits, self.unit
            ));
        }
        if session.unwanted_waits != 0 && session.lock_types.is_empty() {
            lines.push(format!("{} wait(s) for a condition, a thread or a message are left out; -Y futex shows them", session.unwanted_waits));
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
        let unit = if self.taken == 1 {
            self.unit.trim_end_matches('s')
        } else {
            self.unit
        };
        write!(f, "{} {unit}, {} lost", self.taken, self.lost)?;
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
