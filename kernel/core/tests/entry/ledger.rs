// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The promises to tracers, checked against what they see and not against the state words.

use ustack_core::{end::End, entry::Outcome, entry::Request};

pub const TRACERS: usize = 3;
/// The tracer that is cancelled.
pub const LEAVER: usize = 0;
pub const BYSTANDER: usize = 1;
/// The tracer that gets the leaver's slot.
pub const HEIR: usize = 2;

/// Each entry has a stack of its own.
pub fn stack_of(cookie: u64) -> Outcome {
    Outcome::Frames(cookie as u32, End::Outermost)
}

/// One tracer's dealings with one entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Account {
    asked: bool,
    /// A request was answered as the first.
    accepted: bool,
    called: bool,
    /// `served` said yes while the delivery was on its way to the call.
    call_imminent: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    /// The cookie of the open entry, or 0.
    cookie: u64,
    /// Cookies count up, and none up to this one may come back.
    last_closed: u64,
    /// The cookie that was open when the leave under way began.
    leaving: Option<u64>,
    walked: bool,
    accounts: [Account; TRACERS],
    pub cancel_began: bool,
    pub cancel_returned: bool,
}

impl Ledger {
    pub fn is_open(&self) -> bool {
        self.cookie != 0
    }

    pub fn was_called(&self, tracer: usize) -> bool {
        self.accounts[tracer].called
    }

    pub fn is_owed(&self, tracer: usize) -> bool {
        self.accounts[tracer].asked && !self.was_called(tracer)
    }

    /// Whether a call is owed that no cancel excuses.
    pub fn owes_a_call(&self) -> bool {
        (0..TRACERS).any(|tracer| self.is_owed(tracer) && !(tracer == LEAVER && self.cancel_began))
    }

    /// Whether the entry being left has been followed by another already.
    pub fn reopened(&self) -> bool {
        self.leaving
            .is_some_and(|old| old != 0 && old != self.cookie)
    }

    fn see_cookie(&mut self, cookie: u64) {
        assert!(cookie > self.last_closed, "a cookie is zero or an old one");
        if cookie != self.cookie && self.leaving == Some(self.cookie) {
            self.close();
        }
        assert!(
            [0, cookie].contains(&self.cookie),
            "two cookies in an entry"
        );
        self.cookie = cookie;
    }

    fn close(&mut self) {
        assert!(!self.owes_a_call(), "an entry ended with a call owed");
        for account in std::mem::take(&mut self.accounts) {
            assert_eq!(account.asked, account.accepted, "no request was the first");
        }
        self.last_closed = self.last_closed.max(self.cookie);
        (self.cookie, self.walked) = (0, false);
    }

    pub fn requested(&mut self, tracer: usize, request: Request) {
        self.see_cookie(request.cookie);
        let account = &mut self.accounts[tracer];
        assert!(request.repeated || !account.accepted, "two first requests");
        account.asked = true;
        account.accepted |= !request.repeated;
    }

    /// A tracer that is told "not served" waits for a call, so one must still be to come.
    pub fn told_served(&mut self, tracer: usize, served: Option<Outcome>, delivering: bool) {
        let called = self.was_called(tracer);
        let Some(outcome) = served else {
            return assert!(!called, "a tracer waits for a call that it has had");
        };
        self.got_stack(outcome);
        assert!(called || delivering, "served, but not called");
        self.accounts[tracer].call_imminent = !called;
    }

    pub fn walks(&mut self, cookie: u64) {
        self.see_cookie(cookie);
        assert!(!self.walked, "two walks in an entry");
        self.walked = true;
    }

    pub fn got_stack(&self, outcome: Outcome) {
        assert!(self.walked, "a stack without a walk in this entry");
        assert_eq!(outcome, stack_of(self.cookie), "another entry's stack");
    }

    pub fn calls(&mut self, tracer: usize, outcome: Outcome, cookie: u64) {
        assert_eq!(cookie, self.cookie, "a call with another cookie");
        self.got_stack(outcome);
        assert!(self.is_owed(tracer), "a second call, or one not asked for");
        self.in_callback(tracer);
        self.accounts[tracer].called = true;
        self.accounts[tracer].call_imminent = false;
    }

    pub fn in_callback(&self, tracer: usize) {
        let cancelled = tracer == LEAVER && self.cancel_returned;
        assert!(!cancelled, "a callback runs after its cancel returned");
    }

    pub fn delivered(&self) {
        let broken = self.accounts.iter().any(|account| account.call_imminent);
        assert!(!broken, "served, but the delivery made no call");
    }

    pub fn begins_leave(&mut self) {
        self.leaving = Some(self.cookie);
    }

    pub fn ends_leave(&mut self, left: bool) {
        assert!(left || !self.reopened(), "a failed leave ended the entry");
        if self.leaving.take() == Some(self.cookie) && left {
            self.close();
        }
    }
}
