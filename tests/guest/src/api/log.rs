// SPDX-License-Identifier: GPL-2.0
//! What the scripted tracers logged. `tests/modules/script/log.c` has the format.

use ustack_ktap::{ensure, fail, Context, Outcome};

/// One line of the log.
#[derive(Clone, Debug)]
pub struct Event {
    pub what: String,
    pub tracer: usize,
    pub tid: u32,
    pub result: i64,
    pub cookie: u64,
    pub stack: Stack,
}

/// A stack, or none if `depth` is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    pub depth: usize,
    /// Of all frames.
    pub hash: u32,
    /// Only the innermost.
    pub frames: Vec<u64>,
}

impl Event {
    fn parse(line: &str) -> Outcome<Self> {
        let words: Vec<&str> = line.split(' ').collect();
        let [what, tracer, tid, result, cookie, depth, hash, frames @ ..] = words.as_slice() else {
            fail!("a short line");
        };
        let frames = frames.iter().map(|frame| frame.parse());
        Ok(Self {
            what: what.to_string(),
            tracer: tracer.parse()?,
            tid: tid.parse()?,
            result: result.parse()?,
            cookie: cookie.parse()?,
            stack: Stack {
                depth: depth.parse()?,
                hash: hash.parse()?,
                frames: frames.collect::<Result<_, _>>()?,
            },
        })
    }
}

/// Events, oldest first.
#[derive(Clone, Debug)]
pub struct Log(pub Vec<Event>);

impl Log {
    pub(super) fn parse(text: &str) -> Outcome<Self> {
        let events = text.lines().map(|line| Event::parse(line).context(line));
        let log = Self(events.collect::<Outcome<_>>()?);
        ensure!(log.results("error").is_empty(), "a step failed: {text}");
        Ok(log)
    }

    /// The events of one kind.
    pub fn all<'a>(&'a self, what: &'a str) -> impl Iterator<Item = &'a Event> {
        self.0.iter().filter(move |event| event.what == what)
    }

    /// The one event of its kind.
    pub fn only<'a>(&'a self, what: &'a str) -> Outcome<&'a Event> {
        match self.all(what).collect::<Vec<_>>().as_slice() {
            [event] => Ok(event),
            _ => fail!("not exactly one {what}: {self:?}"),
        }
    }

    /// The results of the events of one kind.
    pub fn results(&self, what: &str) -> Vec<i64> {
        self.all(what).map(|event| event.result).collect()
    }

    /// The tracer of each callback. Sorted, because the API promises no order.
    pub fn called(&self) -> Vec<usize> {
        let mut tracers: Vec<_> = self.all("callback").map(|event| event.tracer).collect();
        tracers.sort_unstable();
        tracers
    }

    /// The cookie that every request and callback has, which must not be zero.
    pub fn cookie(&self) -> Outcome<u64> {
        let has_one = |event: &&Event| event.what.ends_with("request") || event.what == "callback";
        let cookie = same(self.0.iter().filter(has_one).map(|event| event.cookie))?;
        ensure!(cookie != 0, "the cookie is zero");
        Ok(cookie)
    }

    /// The stack that every callback and `faultable` step got.
    pub fn stack(&self) -> Outcome<&Stack> {
        let events = self.all("callback").chain(self.all("faultable"));
        same(events.map(|event| &event.stack))
    }
}

fn same<T: PartialEq + std::fmt::Debug>(mut values: impl Iterator<Item = T>) -> Outcome<T> {
    let Some(first) = values.next() else {
        fail!("nothing was logged");
    };
    match values.find(|value| *value != first) {
        Some(other) => fail!("{first:x?} and {other:x?} in one entry"),
        None => Ok(first),
    }
}
