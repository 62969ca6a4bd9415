// SPDX-License-Identifier: MIT
//! The names and mappings of processes, as they are at the record being read.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::address::{Mapping, RuntimeAddress};
use crate::profile::{Frame, FrameId, Tables, Thread, ThreadId};
use crate::symbols::ModuleId;
use crate::text::printable;

/// A task's last samples and stack can follow its exit record, so it is kept for this long.
const LINGER_NANOSECONDS: u64 = 2_000_000_000;

#[derive(Clone, Default)]
struct AddressSpace(BTreeMap<RuntimeAddress, (Mapping, Option<ModuleId>)>);

impl AddressSpace {
    /// perf does not report `munmap`: a mapping lasts until another covers it.
    fn insert(&mut self, new: Mapping, module: Option<ModuleId>) {
        if new.start >= new.end {
            return;
        }
        let before_end = self.0.range(..new.end).rev().map(|(_, entry)| *entry);
        let covered: Vec<_> = before_end
            .take_while(|(old, _)| old.end > new.start)
            .collect();
        for (old, module) in covered {
            self.0.remove(&old.start);
            if old.start < new.start {
                self.0.insert(
                    old.start,
                    (
                        Mapping {
                            end: new.start,
                            ..old
                        },
                        module,
                    ),
                );
            }
            if let Some(offset) = old.file_offset(new.end) {
                self.0.insert(
                    new.end,
                    (
                        Mapping {
                            start: new.end,
                            offset,
                            ..old
                        },
                        module,
                    ),
                );
            }
        }
        self.0.insert(new.start, (new, module));
    }

    fn frame(&self, address: RuntimeAddress, is_return: bool) -> Option<Frame> {
        // A call can be a mapping's last instruction, and then returns to just past its end.
        let step = u64::from(is_return);
        let inside = RuntimeAddress(address.0.checked_sub(step)?);
        let (_, (mapping, module)) = self.0.range(..=inside).next_back()?;
        let mut offset = mapping.file_offset(inside)?;
        offset.0 = offset.0.checked_add(step)?;
        Some(Frame::File {
            module: (*module)?,
            offset,
        })
    }
}

#[derive(Default)]
struct Process {
    name: Option<Rc<str>>,
    /// Shared with the parent until either maps something.
    space: Rc<AddressSpace>,
    /// Frames by address and by whether it is a return address. Valid until the next mapping.
    placed: FxHashMap<(u64, bool), FrameId>,
    threads: usize,
}

struct Task {
    pid: u32,
    name: Option<Rc<str>>,
    exited: bool,
    /// The interned form, and the process name that it was made with.
    id: Option<(ThreadId, Option<Rc<str>>)>,
}

#[derive(Default)]
pub struct Tasks {
    processes: FxHashMap<u32, Process>,
    tasks: FxHashMap<u32, Task>,
    exits: VecDeque<(u64, u32)>,
}

impl Tasks {
    pub fn rename(&mut self, pid: u32, tid: u32, name: &[u8], exec: bool) {
        let name = Some(Rc::from(printable(name)));
        self.insert(pid, tid, name.clone());
        let process = self.processes.entry(pid).or_default();
        if pid == tid {
            process.name = name;
        }
        if exec {
            process.space = Rc::default();
            process.placed.clear();
        }
    }

    pub fn fork(&mut self, pid: u32, tid: u32, parent_pid: u32, parent_tid: u32) {
        let name = self
            .tasks
            .get(&parent_tid)
            .and_then(|parent| parent.name.clone());
        self.insert(pid, tid, name.clone());
        if pid == parent_pid {
            return;
        }
        let space = self
            .processes
            .get(&parent_pid)
            .map(|parent| parent.space.clone());
        let process = self.processes.entry(pid).or_default();
        (process.name, process.space) = (name, space.unwrap_or_default());
        process.placed.clear();
    }

    /// Returns the threads that exited long enough ago to be forgotten.
    pub fn exit(&mut self, pid: u32, tid: u32, now: u64) -> Vec<u32> {
        self.task(pid, tid).exited = true;
        let mut forgotten = Vec::new();
        while let Some(&(time, tid)) = self.exits.front() {
            if now.saturating_sub(time) < LINGER_NANOSECONDS {
                break;
            }
            self.exits.pop_front();
            if self.has_exited(tid) {
                self.remove(tid);
                forgotten.push(tid);
            }
        }
        self.exits.push_back((now, tid));
        forgotten
    }

    pub fn has_exited(&self, tid: u32) -> bool {
        self.tasks.get(&tid).is_some_and(|task| task.exited)
    }

    pub fn map(&mut self, pid: u32, mapping: Mapping, module: Option<ModuleId>) {
        let process = self.processes.entry(pid).or_default();
        Rc::make_mut(&mut process.space).insert(mapping, module);
        process.placed.clear();
    }

    pub fn thread(&mut self, pid: u32, tid: u32, tables: &mut Tables) -> ThreadId {
        let process_name = self
            .processes
            .get(&pid)
            .and_then(|process| process.name.clone());
        let task = self.task(pid, tid);
        if let Some((id, _)) = task.id.as_ref().filter(|(_, name)| *name == process_name) {
            return *id;
        }
        let unknown = || Rc::from(if tid == 0 { "swapper" } else { "[unknown]" });
        let name = task
            .name
            .clone()
            .or(process_name.clone())
            .unwrap_or_else(unknown);
        let id = tables.threads.intern(Thread {
            pid,
            tid,
            process_name: process_name.clone().unwrap_or(name.clone()),
            name,
        });
        task.id = Some((id, process_name));
        id
    }

    /// Appends the frames of a user stack to `out`. When `live`, it also secures their names
    /// while the files and the process are still there.
    pub fn place(
        &mut self,
        pid: u32,
        addresses: impl Iterator<Item = u64>,
        tables: &mut Tables,
        live: bool,
        out: &mut Vec<FrameId>,
    ) {
        let Process { space, placed, .. } = self.processes.entry(pid).or_default();
        for (depth, address) in addresses.enumerate() {
            out.push(*placed.entry((address, depth != 0)).or_insert_with(|| {
                let address = RuntimeAddress(address);
                let frame = space.frame(address, depth != 0);
                match frame {
                    Some(Frame::File { module, .. }) if live => _ = tables.modules.elf(module),
                    None if live => tables.jit.watch(pid),
                    _ => {}
                }
                tables
                    .frames
                    .intern(frame.unwrap_or(Frame::Anonymous { pid, address }))
            }));
        }
    }

    fn task(&mut self, pid: u32, tid: u32) -> &mut Task {
        self.tasks.entry(tid).or_insert_with(|| {
            self.processes.entry(pid).or_default().threads += 1;
            Task {
                pid,
                name: None,
                exited: false,
                id: None,
            }
        })
    }

    fn insert(&mut self, pid: u32, tid: u32, name: Option<Rc<str>>) {
        if self.tasks.get(&tid).is_some_and(|old| old.pid != pid) {
            self.remove(tid);
        }
        *self.task(pid, tid) = Task {
            pid,
            name,
            exited: false,
            id: None,
        };
    }

    fn remove(&mut self, tid: u32) {
        let Some(task) = self.tasks.remove(&tid) else {
            return;
        };
        let process = self.processes.entry(task.pid).or_default();
        process.threads = process.threads.saturating_sub(1);
        if process.threads == 0 {
            self.processes.remove(&task.pid);
        }
    }
}
