// SPDX-License-Identifier: MIT
//! Follows waits for futexes, which a program's own locks are made of, and finds who ended each.

use rustc_hash::FxHashMap;

use super::event::Mode;
use super::join::Sample;
use super::state::Session;
use super::waits::Wait;
use crate::address::RuntimeAddress;
use crate::locks::{self, Kind};
use crate::perf::record::{self, Details};
use crate::profile::{Context, Lock, StackId, Stat};
use crate::Namer;

/// In a tracepoint's `common_flags`: a hard or soft interrupt, or an NMI.
const IN_INTERRUPT: u8 = 0x08 | 0x10 | 0x40;

pub(super) struct Call {
    pub address: u64,
    pub operation: u64,
    pub value: u64,
}

/// Ties a wait to the call that ended it. Each gets its stack in its own time.
#[derive(Clone, Copy)]
pub(super) enum Link {
    Waiter(u64),
    Waker(u64),
}

#[derive(Default)]
pub(super) struct Futexes {
    waits: FxHashMap<u32, Wait>,
    /// The threads that are in a call which wakes others.
    wakers: FxHashMap<u32, Sample>,
    links: u64,
    /// The one of a link's two samples that got its stack first.
    halves: FxHashMap<u64, Sample>,
    pub pairs: FxHashMap<(Context, Context), Stat>,
    kinds: FxHashMap<StackId, Option<Kind>>,
    namer: Namer,
}

impl Futexes {
    /// Returns how many waits were open.
    pub fn abandon(&mut self) -> u64 {
        self.wakers.clear();
        self.waits.drain().count() as u64
    }
}

impl Session {
    pub(super) fn call_futex(
        &mut self,
        call: Call,
        (index, record, details): (usize, &record::Sample, &Details),
    ) {
        let (origin, operation) = (record.origin, call.operation as i32);
        let command = operation & libc::FUTEX_CMD_MASK;
        let is_private = operation & libc::FUTEX_PRIVATE_FLAG != 0;
        // The stack may tell more, once it has come.
        let kind = match command {
            // glibc waits on a thread's id until the kernel clears it.
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET
                if !is_private && self.tasks.is_thread_of(call.value as u32, origin.pid) =>
            {
                Some(locks::JOIN)
            }
            // To glibc and to Go, 2 means locked with waiters.
            libc::FUTEX_WAIT if call.value as u32 == 2 => Some(locks::USER_MUTEX),
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => Some(locks::USER_MUTEX),
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI => {
                Some(locks::FUTEX)
            }
            _ => None,
        };
        let Some(mut sample) = self.resolve(index, record, details) else {
            return;
        };
        let Some(kind) = kind else {
            self.futexes.wakers.insert(origin.tid, sample);
            return;
        };
        let by_address = self.mode == Mode::Locks { by_address: true };
        let address = RuntimeAddress(if by_address { call.address } else { 0 });
        if by_address
            && !self
                .tables
                .modules
                .futexes
                .contains_key(&(origin.pid, address))
        {
            let code = self.tasks.code_below(origin.pid, address);
            let name =
                code.and_then(|(code, module)| self.tables.modules.variable(module, code, address));
            self.tables
                .modules
                .futexes
                .insert((origin.pid, address), name);
        }
        sample.context.lock = Some(Lock { address, kind });
        let since = origin.time;
        self.futexes
            .waits
            .insert(origin.tid, Wait { since, sample });
    }

    /// Only the scheduler knows which of a futex's waiters a call wakes.
    pub(super) fn note_waking(&mut self, tid: u32, woken: u32, raw: &[u8]) {
        let Futexes {
            waits,
            wakers,
            links,
            ..
        } = &mut self.futexes;
        let (Some(wait), Some(waker)) = (waits.get_mut(&woken), wakers.get(&tid)) else {
            return;
        };
        if wait.sample.link.is_some() || raw.get(2).is_some_and(|flags| flags & IN_INTERRUPT != 0) {
            return;
        }
        *links += 1;
        wait.sample.link = Some(Link::Waiter(*links));
        let link = Some(Link::Waker(*links));
        self.joiner.push(
            tid,
            Sample {
                link,
                ..waker.clone()
            },
        );
        self.collect();
    }

    pub(super) fn end_futex_wait(&mut self, tid: u32, time: u64, result: i64) {
        self.futexes.wakers.remove(&tid);
        let has_slept = |wait: &Wait| result != -i64::from(libc::EAGAIN) && wait.since <= time;
        if let Some(wait) = self.futexes.waits.remove(&tid).filter(has_slept) {
            self.join(tid, wait.end(time));
        }
    }

    pub(super) fn end_futex_waits(&mut self, time: u64) {
        for tid in Vec::from_iter(self.futexes.waits.keys().copied()) {
            self.end_futex_wait(tid, time, 0);
        }
    }

    /// Takes a sample that has got its stack, and says whether to count it.
    pub(super) fn settle_lock(&mut self, sample: &mut Sample) -> bool {
        let Futexes {
            halves,
            pairs,
            kinds,
            namer,
            ..
        } = &mut self.futexes;
        let user = sample.context.user;
        if let Some(lock) = sample
            .context
            .lock
            .as_mut()
            .filter(|lock| lock.kind.is_futex())
        {
            let kind = kinds
                .entry(user)
                .or_insert_with(|| locks::kind_of_futex(user, &self.tables, namer));
            lock.kind = kind.unwrap_or(lock.kind);
        }
        if let Some(link @ (Link::Waiter(id) | Link::Waker(id))) = sample.link {
            match (halves.remove(&id), link) {
                (None, _) => _ = halves.insert(id, sample.clone()),
                (Some(waker), Link::Waiter(_)) => pairs
                    .entry((sample.context, waker.context))
                    .or_default()
                    .add(sample.stat),
                (Some(waiter), Link::Waker(_)) => pairs
                    .entry((waiter.context, sample.context))
                    .or_default()
                    .add(waiter.stat),
            }
        }
        let Some(lock) = sample.context.lock else {
            return false;
        };
        let is_wanted = lock.kind.is_among(&self.lock_types);
        if !is_wanted {
            self.taken -= sample.stat.count;
            self.unwanted_waits += sample.stat.count;
        }
        is_wanted
    }
}
