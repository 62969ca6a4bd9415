// SPDX-License-Identifier: MIT
//! Attaches cookies to events, and stacks to cookies.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use crate::event::{End, Event, Frame, Stack, Summary, UserStack};
use crate::line::{self, Entry, Line, Task};
use crate::names::Names;

/// Task, soft interrupt, interrupt and NMI context can each have one event without its cookie.
const MAX_NESTING: usize = 4;
/// Clocks differ between CPUs, so a migrating thread's last few kernel entries may interleave.
const ENTRIES_KEPT: usize = 4;

/// What is known about one of a thread's kernel entries.
struct KernelEntry {
    cookie: u64,
    stack: Option<Rc<Stack>>,
    waiting: Vec<Event>,
}

/// The multi-line trace entry that is being read.
enum Block {
    None,
    Skipped,
    Kernel { cpu: u32 },
    User(UserBlock),
}

struct UserBlock {
    tid: u32,
    cookie: Option<u64>,
    frames: Vec<Frame>,
    build_ids: BTreeMap<Rc<[u8]>, Rc<[u8]>>,
    /// A frame was unreadable. Those after it are dropped, so that no call is invented.
    damaged: bool,
}

impl UserBlock {
    /// A file's build ID is printed once a stack, and `trace-cmd` may leave out a repeated path.
    fn push(&mut self, mut frame: Frame) -> bool {
        if let Frame::File { path, build_id, .. } = &mut frame {
            if path.is_empty() {
                let Some(Frame::File { path: previous, .. }) = self.frames.last() else {
                    return false;
                };
                *path = previous.clone();
            }
            match build_id {
                Some(id) => _ = self.build_ids.insert(path.clone(), id.clone()),
                None => *build_id = self.build_ids.get(path).cloned(),
            }
        }
        self.frames.push(frame);
        true
    }
}

pub(crate) struct Joiner<F> {
    emit: F,
    summary: Summary,
    block: Block,
    names: Names,
    /// For each CPU, the events whose cookie may still follow, innermost last.
    open: BTreeMap<u32, Vec<Event>>,
    threads: BTreeMap<u32, VecDeque<KernelEntry>>,
}

impl<F: FnMut(Event)> Joiner<F> {
    pub fn new(emit: F) -> Self {
        Self {
            emit,
            summary: Summary::default(),
            block: Block::None,
            names: Names::default(),
            open: BTreeMap::new(),
            threads: BTreeMap::new(),
        }
    }

    /// `complete` is false for a last line that has no line ending.
    pub fn push(&mut self, line: Line, number: u64, complete: bool) {
        if self.understand(line, complete) {
            return;
        }
        if let Block::User(block) = &mut self.block {
            block.damaged = true;
        }
        self.summary.cut_off |= !complete;
        self.summary.unknown_lines += 1;
        self.summary.first_unknown_line.get_or_insert(number);
    }

    pub fn finish(mut self) -> Summary {
        self.summary.cut_off |= matches!(self.block, Block::User(_));
        self.end_block(End::Unknown);
        while let Some(&cpu) = self.open.keys().next() {
            self.close_cpu(cpu);
        }
        for entry in std::mem::take(&mut self.threads).into_values().flatten() {
            self.emit_all(entry.waiting, &UserStack::Missing);
        }
        self.summary
    }

    fn understand(&mut self, line: Line, complete: bool) -> bool {
        match (line, &mut self.block) {
            (Line::Ignored, _) | (Line::Frame(_), Block::Skipped) => {}
            (Line::Lost { cpu, count }, _) => {
                self.summary.lost = self.summary.lost.saturating_add(count);
                if let Some(cpu) = cpu {
                    self.end_block(End::Unknown);
                    self.close_cpu(cpu);
                }
            }
            (Line::Entry(task, entry), _) => {
                self.end_block(End::Unknown);
                return self.entry(&task, entry);
            }
            (Line::Cookie(cookie), Block::User(block)) if block.cookie.is_none() && complete => {
                block.cookie = Some(cookie);
            }
            (Line::Frame(text), Block::User(block)) if complete => match self.names.frame(text) {
                Some(_) if block.damaged => {}
                Some(frame) => return block.push(frame),
                None => return false,
            },
            (Line::Frame(text), Block::Kernel { cpu }) => {
                if let Some(event) = self.open.get_mut(cpu).and_then(|open| open.last_mut()) {
                    event.kernel_stack.push(line::kernel_frame(text));
                }
            }
            (Line::End(end), Block::User(_)) if complete || end != End::Unknown => {
                self.end_block(end);
            }
            _ => return false,
        }
        true
    }

    fn entry(&mut self, task: &Task, entry: Entry) -> bool {
        let innermost = self.open.get(&task.cpu).and_then(|open| open.last());
        if innermost.is_some_and(|event| event.tid != task.tid) {
            self.close_cpu(task.cpu);
        }
        match entry {
            Entry::Event(name) => self.open_event(task, name),
            Entry::Cookie(cookie) => self.attach_cookie(task, cookie),
            Entry::KernelStack => self.block = Block::Kernel { cpu: task.cpu },
            Entry::ImmediateUserStack => self.block = Block::Skipped,
            Entry::UserStack => {
                // Stacks are written in task context, where no event is half done.
                self.close_cpu(task.cpu);
                self.block = Block::User(UserBlock {
                    tid: task.tid,
                    cookie: None,
                    frames: Vec::new(),
                    build_ids: BTreeMap::new(),
                    damaged: false,
                });
            }
            Entry::Damaged => return false,
        }
        true
    }

    fn open_event(&mut self, task: &Task, name: String) {
        let open = self.open.entry(task.cpu).or_default();
        open.push(Event {
            comm: task.comm.to_vec(),
            tid: task.tid,
            tgid: task.tgid,
            cpu: task.cpu,
            name,
            kernel_stack: Vec::new(),
            user_stack: UserStack::NotRequested,
        });
        if open.len() > MAX_NESTING {
            let oldest = open.remove(0);
            self.emit_all([oldest], &UserStack::NotRequested);
        }
    }

    fn attach_cookie(&mut self, task: &Task, cookie: u64) {
        self.summary.cookies += 1;
        let Some(event) = self.open.get_mut(&task.cpu).and_then(Vec::pop) else {
            return;
        };
        let entry = self.kernel_entry(task.tid, cookie);
        match entry.stack.clone() {
            Some(stack) => self.emit_all([event], &UserStack::Joined(stack)),
            None => entry.waiting.push(event),
        }
    }

    fn end_block(&mut self, end: End) {
        let Block::User(block) = std::mem::replace(&mut self.block, Block::None) else {
            return;
        };
        let Some(cookie) = block.cookie else { return };
        let stack = Rc::new(Stack {
            frames: block.frames,
            end: if block.damaged { End::Unknown } else { end },
        });
        let entry = self.kernel_entry(block.tid, cookie);
        entry.stack = Some(stack.clone());
        let waiting = std::mem::take(&mut entry.waiting);
        self.emit_all(waiting, &UserStack::Joined(stack));
    }

    fn kernel_entry(&mut self, tid: u32, cookie: u64) -> &mut KernelEntry {
        let entries = self.threads.entry(tid).or_default();
        if let Some(known) = entries.iter().position(|entry| entry.cookie == cookie) {
            return &mut entries[known];
        }
        if entries.len() == ENTRIES_KEPT {
            for mut event in entries.pop_back().into_iter().flat_map(|old| old.waiting) {
                event.user_stack = UserStack::Missing;
                self.summary.events += 1;
                (self.emit)(event);
            }
        }
        entries.push_front(KernelEntry {
            cookie,
            stack: None,
            waiting: Vec::new(),
        });
        &mut entries[0]
    }

    fn close_cpu(&mut self, cpu: u32) {
        let events = self.open.remove(&cpu).unwrap_or_default();
        self.emit_all(events, &UserStack::NotRequested);
    }

    fn emit_all(&mut self, events: impl IntoIterator<Item = Event>, stack: &UserStack) {
        for mut event in events {
            event.user_stack = stack.clone();
            self.summary.events += 1;
            (self.emit)(event);
        }
    }
}
