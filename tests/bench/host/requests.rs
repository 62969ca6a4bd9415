// SPDX-License-Identifier: MIT

//! One kernel entry's requests, delivery and reset, around a walk that costs nothing.

use crate::storage::Atomic;
use std::cell::Cell;
use ustack_core::end::End;
use ustack_core::entry::{Entry, Outcome, Task};
use ustack_core::registry::Slot;

#[derive(Default)]
pub struct Traced {
    words: [Atomic; 4],
    walks: Cell<u64>,
    calls: Cell<usize>,
}

impl Traced {
    pub fn kernel_entry(&self, tracers: usize) {
        let [asked, waiting, cookie, progress] = &self.words;
        let entry = Entry {
            asked,
            waiting,
            cookie,
            progress,
        };
        let walks = self.walks.get();
        for slot in Slot::each_in(Slot::ALL_BITS).take(tracers) {
            entry.request(self, slot);
        }
        entry.deliver(self);
        assert!(entry.leave());
        assert_eq!((self.walks.get(), self.calls.take()), (walks + 1, tracers));
    }
}

impl Task for Traced {
    fn fresh_cookie(&self) -> u64 {
        self.walks.get() + 1
    }

    fn queue_delivery(&self) {}

    fn walk(&self, _: u64) -> Outcome {
        self.walks.set(self.walks.get() + 1);
        Outcome::Frames(1, End::Outermost)
    }

    fn reused(&self) {}

    fn with_tracers(&self, calls: impl FnOnce()) {
        calls();
    }

    fn call(&self, _: Slot, _: Outcome, _: u64) {
        self.calls.set(self.calls.get() + 1);
    }
}
