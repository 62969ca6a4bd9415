// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps walks from asking a failing device again at every sample.

use super::super::atomic::Atomic;

const FILES: usize = 16;
const FIRST_PAUSE_MS: u64 = 1000;
const MAX_DOUBLINGS: u64 = 6;

const DOUBLINGS_SHIFT: u32 = 40;
const TAG_SHIFT: u32 = 43;
const TIME_MASK: u64 = (1 << DOUBLINGS_SHIFT) - 1;

/// The files whose reads failed lately, each as `tag | doublings | end of its pause`. All zero is
/// an empty list. A race between threads costs at most another read.
#[derive(Default)]
pub struct Backoff<A>([A; FILES]);

/// Never zero.
fn tag(file: &[u64; 4]) -> u64 {
    let mix =
        |hash: u64, part: &u64| (hash.rotate_left(29) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    file.iter().fold(0, mix) >> TAG_SHIFT | 1
}

impl<A: Atomic> Backoff<A> {
    fn pause_of(&self, file: &[u64; 4]) -> Option<&A> {
        let tag = tag(file);
        self.0.iter().find(|pause| pause.load() >> TAG_SHIFT == tag)
    }

    /// Whether the file with this identity may be read.
    pub fn allows(&self, file: &[u64; 4], now_ms: u64) -> bool {
        self.pause_of(file)
            .is_none_or(|pause| now_ms & TIME_MASK >= pause.load() & TIME_MASK)
    }

    /// Starts a pause, twice as long as the file's last one unless that is long past.
    pub fn failed(&self, file: &[u64; 4], now_ms: u64) {
        let (now, known) = (now_ms & TIME_MASK, self.pause_of(file));
        let doublings = known
            .map(A::load)
            .filter(|last| now.saturating_sub(last & TIME_MASK) < FIRST_PAUSE_MS << MAX_DOUBLINGS)
            .map_or(0, |last| (last >> DOUBLINGS_SHIFT & 7).wrapping_add(1))
            .min(MAX_DOUBLINGS);
        let end = now.wrapping_add(FIRST_PAUSE_MS.wrapping_shl(doublings as u32)) & TIME_MASK;
        let oldest = || self.0.iter().min_by_key(|pause| pause.load() & TIME_MASK);
        if let Some(pause) = known.or_else(oldest) {
            pause.store(tag(file) << TAG_SHIFT | doublings << DOUBLINGS_SHIFT | end);
        }
    }
}
