// SPDX-License-Identifier: GPL-2.0

//! Tracers that do what a script says, through the safe Rust API alone.
//!
//! The files and their formats are those of `script/main.c`. The verbs are `register`, `cancel`,
//! `request`, `faultable` and `clear`. The result of a stack is its [`End`], counted from 1.

#![forbid(unsafe_code)]

use kernel::{
    debugfs::{Dir, File},
    fmt, new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    uaccess::UserSliceReader,
    unwind::{self, Cookie, End, Registration, Request, Stack, Tracer},
};

module! {
    type: Scripted,
    name: "ustack_test_rust",
    description: "Scripted tracers that test the deferred unwinder's Rust API",
    license: "GPL",
}

/// More than can be registered.
const TRACERS: usize = 64;
const LOG_FRAMES: usize = 8;
const MAX_SCRIPT_BYTES: usize = 4096;

#[derive(Default)]
struct Event {
    what: &'static str,
    tracer: usize,
    tid: i32,
    result: i32,
    cookie: u64,
    depth: usize,
    hash: u32,
    frames: [usize; LOG_FRAMES],
}

impl Event {
    fn new(what: &'static str, tracer: usize, result: Result<i32>, cookie: u64) -> Self {
        Self {
            what,
            tracer,
            tid: current!().pid(),
            result: result.unwrap_or_else(Error::to_errno),
            cookie,
            ..Self::default()
        }
    }

    fn of_stack(what: &'static str, tracer: usize, cookie: u64, stack: &Stack<'_>) -> Self {
        let end = stack.end().map_or(0, |end: End| end as i32 + 1);
        let mut event = Self::new(what, tracer, Ok(end), cookie);
        event.depth = stack.frames().len();
        for (kept, frame) in event.frames.iter_mut().zip(stack.frames()) {
            *kept = *frame;
        }
        for frame in stack.frames() {
            event.hash = event.hash.wrapping_mul(31) ^ *frame as u32;
        }
        event
    }
}

type Log = Arc<Mutex<KVec<Event>>>;

fn show_log(log: &Log, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    for e in log.lock().iter() {
        write!(out, "{} {} {} {} ", e.what, e.tracer, e.tid, e.result)?;
        write!(out, "{} {} {}", e.cookie, e.depth, e.hash)?;
        for frame in e.frames.iter().take(e.depth) {
            write!(out, " {frame}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

struct Logger {
    number: usize,
    log: Log,
}

impl Tracer for Logger {
    fn stack_ready(&self, stack: &Stack<'_>, cookie: Cookie) {
        let event = Event::of_stack("callback", self.number, cookie.0, stack);
        if self.log.lock().push(event, GFP_KERNEL).is_err() {
            pr_err!("no memory to log a callback\n");
        }
    }
}

struct Tracers {
    slots: [Option<Registration<Logger>>; TRACERS],
    log: Log,
}

impl Tracers {
    fn run_step(&mut self, step: &str) -> Result {
        let mut words = step.split_ascii_whitespace();
        let verb = words.next().ok_or(EINVAL)?;
        let number: usize = words.next().unwrap_or("0").parse().map_err(|_| EINVAL)?;
        let slot = self.slots.get_mut(number).ok_or(EINVAL)?;
        let event = match verb {
            "register" => {
                let log = self.log.clone();
                let result = Registration::new(Logger { number, log }).map(|new| *slot = Some(new));
                Event::new("register", number, result.map(|()| 0), 0)
            }
            "cancel" => {
                *slot = None;
                Event::new("cancel", number, Ok(0), 0)
            }
            "request" => match slot.as_ref().ok_or(ENOENT)?.request() {
                Ok(Request::Queued(cookie)) => Event::new("request", number, Ok(0), cookie.0),
                Ok(Request::Repeated(cookie)) => Event::new("request", number, Ok(1), cookie.0),
                Err(error) => Event::new("request", number, Err(error), 0),
            },
            "faultable" => {
                unwind::with_current_stack(|stack| Event::of_stack("faultable", 0, 0, stack))?
            }
            "clear" => {
                self.log.lock().clear();
                return Ok(());
            }
            _ => return Err(EINVAL),
        };
        Ok(self.log.lock().push(event, GFP_KERNEL)?)
    }
}

impl Drop for Tracers {
    /// Leaves requests pending in the task that unloads the module, for the cancels to remove.
    fn drop(&mut self) {
        for tracer in self.slots.iter().flatten() {
            if let Err(error) = tracer.request() {
                pr_err!("the last request failed: {error:?}\n");
            }
        }
    }
}

fn run_script(tracers: &Mutex<Tracers>, reader: &mut UserSliceReader) -> Result {
    if reader.len() > MAX_SCRIPT_BYTES {
        return Err(E2BIG);
    }
    let mut text = KVec::from_elem(0, reader.len(), GFP_KERNEL)?;
    reader.read_slice(&mut text)?;
    let mut tracers = tracers.lock();
    let mut steps = core::str::from_utf8(&text).map_err(|_| EINVAL)?.split(';');
    steps.try_for_each(|step| tracers.run_step(step))
}

struct Scripted {
    _run: Pin<KBox<File<Mutex<Tracers>>>>,
    _log: Pin<KBox<File<Log>>>,
}

impl kernel::Module for Scripted {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let directory = Dir::new(c"ustack_test_rust");
        let log: Log = Arc::pin_init(new_mutex!(KVec::new()), GFP_KERNEL)?;
        let tracers = new_mutex!(Tracers {
            slots: [const { None }; TRACERS],
            log: log.clone(),
        });
        let run = directory.write_callback_file(c"run", tracers, &run_script);
        let log = directory.read_callback_file(c"log", log, &show_log);
        Ok(Self {
            _run: KBox::pin_init(run, GFP_KERNEL)?,
            _log: KBox::pin_init(log, GFP_KERNEL)?,
        })
    }
}
