// SPDX-License-Identifier: MIT
//! The names and mappings of processes, as they are at the record being read.

use std::collections::VecDeque;
use std::rc::Rc;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::address::{Mapping, RuntimeAddress};
use crate::code::ModuleId;
use crate::profile::{Frame, FrameId, Tables, Thread, ThreadId};
use crate::text::printable;

/// A task's last samples and stack can follow its exit record, so it is kept for this long.
const LINGER_NANOSECONDS: u64 = 2_000_000_000;

/// perf does not report `munmap`: a mapping lasts until another covers it.
#[derive(Clone, Default)]
struct AddressSpace {
    code: RangeMap<RuntimeAddress, (Mapping, Option<ModuleId>)>,
    /// The first file that was mapped.
    program: Option<ModuleId>,
}

impl AddressSpace {
    fn map(&mut self, mapping: Mapping, module: Option<ModuleId>) {
        self.program = self.program.or(module);
        // A library may have been unloaded unseen. The program never is, so this is its own text,
        // moved to huge pages.
        let is_moved_text = module.is_none()
            && self.code.get(&mapping.start).is_some_and(|(old, file)| {
                file.is_some() && *file == self.program && mapping.end <= old.end
            });
        if !is_moved_text {
            self.code
                .insert(mapping.start..mapping.end, (mapping, module));
        }
    }

    fn frame(&self, address: RuntimeAddress, is_return: bool) -> Option<Frame> {
        // A call can be a mapping's last instruction, and then returns to just past its end.
        let step = u64::from(is_return);
        let inside = RuntimeAddress(address.0.checked_sub(step)?);
        let (mapping, module) = self.code.get(&inside)?;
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

    pub fn is_thread_of(&self, tid: u32, pid: u32) -> bool {
        self.tasks.get(&tid).is_some_and(|task| task.pid == pid)
    }

    /// The last code of a file that is mapped below `address`. A file's variables follow its code.
    pub fn code_below(&self, pid: u32, address: RuntimeAddress) -> Option<(Mapping, ModuleId)> {
        let below = self
            .processes
            .get(&pid)?
            .space
            .code
            .overlapping(RuntimeAddress(0)..address);
        below
            .filter_map(|(_, &(mapping, module))| Some((mapping, module?)))
            .next_back()
    }

    pub fn map(&mut self, pid: u32, mapping: Mapping, module: Option<ModuleId>) {
        let process = self.processes.entry(pid).or_default();
        if mapping.start < mapping.end {
            Rc::make_mut(&mut process.space).map(mapping, module);
        }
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
        (live, time): (bool, u64),
        out: &mut Vec<FrameId>,
    ) {
        let Process { space, placed, .. } = self.processes.entry(pid).or_default();
        let dump = tables.jit.timed_dump(pid);
        for (depth, address) in addresses.enumerate() {
            let step = u64::from(depth != 0);
            let generated = dump.and_then(|module| {
                space
                    .frame(RuntimeAddress(address), depth != 0)
                    .is_none()
                    .then_some(())?;
                let mut offset = tables.jit.offset_at(
                    module,
                    RuntimeAddress(address.checked_sub(step)?),
                    time,
                )?;
                offset.0 += step;
                Some(Frame::File { module, offset })
            });
            if let Some(frame) = generated {
                out.push(tables.frames.intern(frame));
                continue;
            }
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
