// SPDX-License-Identifier: MIT
//! Follows records in time order, and counts samples once their user stacks are known.

mod calls;
mod event;
mod futex;
mod join;
mod narrow;
mod samples;
mod skid;
mod state;
mod tasks;
mod waits;
mod wall;
mod weights;

use std::fs::File;

use crate::code::{Identity, JitMaps};
use crate::perf::record::{Details, Mmap, Parsed, Record};
use crate::profile::{Context, Stat};
use crate::text::printable;
pub use calls::Histogram;
pub use event::{Event, Mode, Timing, BLOCKED, PREEMPTED, RUNNING};
pub use join::{Moment, Occurrence};
pub use narrow::Narrow;
pub use state::Session;

impl Session {
    /// Takes the next record, which `self.events[event]` made.
    pub fn feed(&mut self, event: usize, record: Record) {
        match record {
            Record::Sample(sample) => self.sample(event, &sample, &Details::default()),
            Record::UserStack {
                origin,
                cookie,
                frames,
            } => self.user_stack(origin, cookie, frames),
            Record::Mmap(mmap) => self.map(mmap, None),
            Record::Comm {
                pid,
                tid,
                name,
                exec,
            } => {
                if exec {
                    self.tables.jit.set_parent(pid, None);
                    self.stop_other_clocks(pid, tid);
                }
                self.tasks.rename(pid, tid, name, exec);
            }
            Record::Fork {
                pid,
                tid,
                parent_pid,
                parent_tid,
            } => {
                if pid != parent_pid {
                    self.tables.jit.set_parent(pid, Some(parent_pid));
                }
                if let Some(pids) = self.pid_filter.as_mut().filter(|_| pid != parent_pid) {
                    match pids.contains(&parent_pid) {
                        true => pids.insert(pid),
                        false => pids.remove(&pid),
                    };
                }
                self.forget_thread(tid);
                self.tasks.fork(pid, tid, parent_pid, parent_tid);
                self.start_clock_of_child(pid, tid, parent_tid);
            }
            Record::Exit { pid, tid } => {
                self.stop_clock(tid, self.now);
                self.end_futex_wait(tid, self.now, 0);
                for tid in self.tasks.exit(pid, tid, self.now) {
                    self.forget_thread(tid);
                }
            }
            Record::Switch {
                origin,
                out,
                preempted,
            } => {
                self.now = origin.time;
                self.switch_clock(origin, out, preempted);
                if let Some(sample) = self.waits.switch(origin, out, preempted) {
                    self.join(origin.tid, sample);
                }
            }
            Record::Cgroup { id, path } => _ = self.tables.cgroups.insert(id, printable(path)),
            Record::Lost(count) => {
                self.lost = self.lost.saturating_add(count);
                // A wait whose end was lost would be paired with some later end.
                self.abandon_waits();
            }
            Record::Other => {}
        }
    }

    pub(crate) fn feed_parsed(&mut self, event: usize, parsed: Parsed) {
        match parsed {
            Parsed::Record(record) => self.feed(event, record),
            Parsed::Sample(sample, details) => self.sample(event, &sample, &details),
            Parsed::LostSamples(count) => {
                self.lost_samples = self.lost_samples.saturating_add(count)
            }
            Parsed::Throttle => self.throttled += 1,
            Parsed::KernelSymbol(range, name) => self.tables.kernel.note_generated(range, name),
        }
    }

    /// Notes a mapping. `file` is the mapped file, if it was opened while that was possible.
    pub fn map(&mut self, mmap: Mmap, file: Option<File>) {
        if mmap.in_kernel {
            let listed = self.tables.modules.build_ids.get(mmap.path).cloned();
            let identity = listed.filter(|_| !matches!(mmap.identity, Identity::BuildId(_)));
            return self.tables.kernel.note_mapping(
                mmap.path,
                mmap.mapping,
                identity.unwrap_or(mmap.identity),
            );
        }
        let module =
            self.tables
                .modules
                .add(mmap.path, mmap.identity, mmap.mapping.end.0 > 1 << 32, file);
        if let Some(module) = module {
            self.tables.modules.note_user(module, mmap.pid);
            if JitMaps::is_dump_path(mmap.path) {
                let file = self.tables.modules.take_file(module);
                return self.tables.jit.add_dump(mmap.pid, module, file);
            }
        }
        self.tasks.map(mmap.pid, mmap.mapping, module);
    }

    fn abandon_waits(&mut self) {
        self.unfinished_waits +=
            self.waits.abandon_locks() + self.futexes.abandon() + self.calls.abandon();
    }

    /// Counts one sample whose stacks are already known.
    pub fn add(&mut self, context: Context) {
        self.add_sum(context, Stat::of(1));
    }

    pub(crate) fn add_sum(&mut self, context: Context, stat: Stat) {
        if self
            .narrow
            .keeps_thread(&self.tables.threads[context.thread])
        {
            self.taken += stat.count;
            self.counts.entry(context).or_default().add(stat);
        }
    }

    /// Ends the recording at `time`, or else at its last record. No further stack will come.
    pub fn finish(&mut self, time: Option<u64>) {
        self.stop_clocks(time.unwrap_or(self.now));
        for (tid, sample) in self.waits.wake_all(time.unwrap_or(self.now)) {
            self.join(tid, sample);
        }
        // Only a recorder knows that it saw every end up to that time.
        if let Some(time) = time {
            for (tid, sample) in self.waits.end_sleeping_locks(time) {
                self.join(tid, sample);
            }
            self.end_futex_waits(time);
        }
        self.abandon_waits();
        self.lost = self.lost.max(self.lost_samples);
        self.joiner.forget_all();
        self.collect();
    }
}
