// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a walk needs from the process whose stack it is. Nothing that it returns is trusted.

use super::{
    super::{
        arch::Arch,
        cache::Mapping,
        table::{Error, Source},
    },
    registers::Frame,
};

/// What a read of the task's memory costs if it fails, in budget units: it is a page fault.
pub(super) const FAULT_COST: u32 = 1500;

/// [`Memory::peek`] and [`Memory::peek_pair`], while the task's memory is open.
pub trait Peeks {
    /// See [`Memory::peek`].
    fn word(&self, arch: Arch, address: u64) -> u64;

    /// See [`Memory::peek_pair`].
    fn pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64);
}

/// Work that peeks often, and calls nothing.
pub trait Peeking {
    /// What it gives.
    type Output;

    /// Does it.
    fn run(self, peeks: &impl Peeks) -> Self::Output;
}

struct OneByOne<'a, M>(&'a M);

impl<M: Memory> Peeks for OneByOne<'_, M> {
    #[inline(always)]
    fn word(&self, arch: Arch, address: u64) -> u64 {
        self.0.peek(arch, address)
    }

    #[inline(always)]
    fn pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64) {
        self.0.peek_pair(arch, first, second)
    }
}

/// The memory of the task being walked.
pub trait Memory: Sized {
    /// The word at `address`, or 0 if it is not in memory now. Never waits.
    fn peek(&self, arch: Arch, address: u64) -> u64;

    /// Two words at the price of one access; `second` is less than 512 bytes below `first`. The
    /// first is 0 if either is not in memory now.
    fn peek_pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64);

    /// Runs `work`, for which a kernel opens the task's memory only once.
    #[inline(always)]
    fn peeking<T: Peeking>(&self, work: T) -> T::Output {
        work.run(&OneByOne(self))
    }

    /// The `size` bytes (1, 2, 4 or 8) at `address`, which may have to be paged in.
    fn read(&self, address: u64, size: u8) -> Option<u64>;

    /// The address that a return probe replaced with `found` in the stack word at `place`, or
    /// `found` itself if that is no probe's. `None` if it is a probe's but the original is lost.
    fn unprobed(&self, found: u64, place: u64) -> Option<u64>;
}

/// An executable mapping, and the file behind it if there is one.
pub type Mapped<F> = (Mapping, Option<F>);

/// The mappings of the task being walked.
pub trait Process: Memory {
    /// A mapped file.
    type File: Source;

    /// The executable mapping that holds `address`.
    fn code_at(&self, address: u64) -> Result<Option<Mapped<Self::File>>, Error>;

    /// The nearest mapping of any kind that ends at or before `address`.
    fn mapping_before(&self, _address: u64) -> Result<Option<Mapped<Self::File>>, Error> {
        Ok(None)
    }

    /// Whether the walk may sleep. If not, it has far less work to spend too.
    fn may_wait(&self) -> bool {
        true
    }

    /// Where the program goes on, if `frame` was stopped in a probe's trampoline.
    fn outside_trampoline(&self, _frame: Frame) -> Option<Frame> {
        None
    }

    /// The task as it was before a probe's own instructions, if `frame` was stopped among them.
    fn before_probe(&self, _frame: Frame) -> Option<Frame> {
        None
    }

    /// Whether both addresses are mapped, but by different mappings.
    fn mapped_apart(&self, first: u64, second: u64) -> bool;

    /// A number that changes whenever a mapping of code does, if there is one.
    fn layout_version(&self) -> Option<u32>;

    /// The stack pointer that the program started with.
    fn initial_sp(&self) -> u64;
}
