// SPDX-License-Identifier: GPL-2.0

//! The mappings of the current task, as the core's walker sees them.

use super::{
    arch,
    memory::Stopped,
    source::Image,
    vma::{Backing, Busy, Vma},
};
use crate::{
    host::bindings,
    portable::{
        cache::Mapping,
        table::Error,
        walk::{Frame, Mapped, Process},
    },
};

/// `vma` must be one that `task` gave.
#[inline(always)]
fn mapped<'a>(task: &'a Stopped<'_>, vma: Vma) -> Option<Mapped<Image<'a>>> {
    let (file_identity, image) = match vma.backing {
        Backing::ProbeTrampoline | Backing::Special => return None,
        Backing::Anonymous => ([0; 4], None),
        Backing::Vdso(bytes) => ([0, 0, 0, bytes.len() as u64], Some(Image::vdso(bytes))),
        Backing::File(file) => Image::open(file, &task.allowance),
        // SAFETY: Both callers have just had it from `task`, which glimpses only if it is at once.
        // By its invariant that RCU section lasts, with interrupts off, for `'a`.
        Backing::Glimpsed(facts) => unsafe { Image::glimpsed(&facts) },
    };
    let mapping = Mapping {
        start: vma.start,
        end: vma.end,
        offset: vma.offset,
        file_identity,
    };
    Some((mapping, image))
}

impl<'a> Process for &'a Stopped<'_> {
    type File = Image<'a>;

    #[inline(never)]
    fn code_at(&self, address: u64) -> Result<Option<Mapped<Image<'a>>>, Error> {
        let vma = self.vma(address).map_err(|Busy| Error::Unreadable)?;
        Ok(vma
            .filter(|vma| vma.executable)
            .and_then(|vma| mapped(self, vma)))
    }

    #[cold]
    fn mapping_before(&self, address: u64) -> Result<Option<Mapped<Image<'a>>>, Error> {
        let last = address.wrapping_sub(1);
        // SAFETY: A `UserTask` has an mm.
        let hole = unsafe { bindings::unwind_shim_hole_start(last) };
        let last = if hole == last {
            last
        } else {
            hole.wrapping_sub(1)
        };
        let vma = self.vma(last).map_err(|Busy| Error::Unreadable)?;
        Ok(vma.and_then(|vma| mapped(self, vma)))
    }

    #[inline(always)]
    fn may_wait(&self) -> bool {
        !self.is_at_once()
    }

    #[cold]
    fn outside_trampoline(&self, frame: Frame) -> Option<Frame> {
        arch::outside_trampoline(self, frame)
    }

    fn before_probe(&self, frame: Frame) -> Option<Frame> {
        arch::before_optimised_probe(self, frame)
    }

    fn mapped_apart(&self, first: u64, second: u64) -> bool {
        let start = |address| Some(self.vma(address).ok()??.start);
        start(second).is_some_and(|second| start(first).is_some_and(|first| first != second))
    }

    /// A file can be rewritten under a mapping that stays, so this also moves about once a second.
    #[inline]
    fn layout_version(&self) -> Option<u32> {
        let clock = self.allowance.task.clock();
        (clock.code_changes != u64::MAX)
            .then_some(clock.code_changes.wrapping_add(clock.milliseconds >> 10) as u32)
    }

    fn initial_sp(&self) -> u64 {
        self.facts.initial_sp
    }
}
