// SPDX-License-Identifier: GPL-2.0

//! Gets, in a worker that has borrowed the address space, what a walk that may not wait lacked.

use super::{
    c_api::methods,
    memory::Stopped,
    needs_cache,
    page_in::Pager,
    source::Image,
    storage::{Access, RuleCache},
    task::UserTask,
    vma::Vma,
};
use crate::{
    host::bindings,
    portable::{
        cache::{self, Code},
        end::End,
        walk::{self, Top, Walk},
    },
};

pub(crate) use bindings::unwind_shim_want as Want;

/// How much of all tables one fetch starts to read, and through how many mappings it looks.
const MAX_BYTES: u64 = 64 << 20;
const MAX_MAPPINGS: usize = 1024;
/// Stands for all files in the list of pauses.
const ALL_FILES: [u64; 4] = [0; 4];

pub(super) fn want_of(walk: &Walk) -> Want {
    Want {
        address: walk.wanted.map_or(0, Code::address),
        is_return: matches!(walk.wanted, Some(Code::Return(_))),
        is_cold: walk.wanted.is_some() && walk.end == End::Unreadable,
    }
}

fn code_of(want: &Want) -> Option<Code> {
    (want.address != 0).then_some(match want.is_return {
        true => Code::Return(want.address),
        false => Code::Interrupted(want.address),
    })
}

struct Fetch<'a> {
    stopped: &'a Stopped<'a>,
    access: Access<'a>,
    bytes_left: u64,
}

impl Fetch<'_> {
    /// Tables that keep being evicted are read whole ever more seldom.
    fn is_due(&self, identity: &[u64; 4]) -> bool {
        let now = self.stopped.allowance.task.clock().milliseconds;
        // Inverted, as the file's own pause is for failed reads.
        let (pauses, whole) = (&self.access.cache.backoff, identity.map(|part| !part));
        let is_due = pauses.allows(identity, now) && pauses.allows(&whole, now);
        if is_due {
            pauses.failed(&whole, now);
        }
        is_due
    }

    /// Starts to read the tables of the code at `address`. With `paced`, not again too soon.
    fn read_tables(&mut self, address: u64, paced: bool) {
        let mut left = self.bytes_left;
        let read = |image: &Image<'_>, extents: [(u64, u64); 3]| {
            let is_due = |pager: &Pager<'_>| !paced || self.is_due(&pager.file().facts().identity);
            let Some(pager) = image.pager().filter(is_due) else {
                return;
            };
            for (offset, len) in extents {
                let len = len.min(left);
                left = left.wrapping_sub(len);
                pager.start_reading(offset, len);
            }
        };
        let setting = (self.stopped.arch(), methods());
        walk::visit_tables(&self.stopped, &self.access, setting, address, read);
        self.bytes_left = left;
    }

    /// The same for the first `count` mappings of code, of which the program's own is the first.
    fn read_all_tables(&mut self, count: usize) {
        let task = self.stopped.allowance.task;
        let all = core::iter::successors(Vma::next(task, 0), |vma| Vma::next(task, vma.end));
        for vma in all
            .take(MAX_MAPPINGS)
            .take_while(|_| task.may_wait())
            .filter(|vma| vma.executable)
            .take(count)
        {
            // The middle, as the ends of a mapping may be padding.
            self.read_tables(vma.start.midpoint(vma.end), false);
        }
    }
}

/// Says whether asking again soon could be of use.
///
/// # Safety
///
/// `regs` must be valid.
pub(crate) unsafe fn fetch(task: &UserTask, regs: *mut bindings::pt_regs, want: &Want) -> bool {
    if !needs_cache() {
        return true;
    }
    let is_first = RuleCache::existing(task).is_none();
    let Some(cache) = RuleCache::of(task) else {
        return false;
    };
    let run = |stopped: &Stopped<'_>| {
        let mut fetch = Fetch {
            stopped,
            access: Access::waiting(cache),
            bytes_left: MAX_BYTES,
        };
        let has_room = cache::grow(&fetch.access);
        let code = code_of(want);
        if let Some(code) = code.filter(|_| want.is_cold) {
            fetch.read_tables(code.instruction(), true);
        }
        let setting = (stopped.arch(), methods());
        let got = code.is_none_or(|code| walk::prepare(&stopped, &fetch.access, setting, code));
        // Where one file is cold, others are too. And the program's own is sure to be needed.
        if want.is_cold && fetch.is_due(&ALL_FILES) {
            fetch.read_all_tables(MAX_MAPPINGS);
        } else if is_first {
            fetch.read_all_tables(1);
        }
        got && has_room
    };
    // SAFETY: Guaranteed by the caller.
    unsafe { Stopped::at(task, regs, false, run) }.unwrap_or(false)
}
