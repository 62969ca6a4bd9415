// SPDX-License-Identifier: GPL-2.0

//! The current task as the walker sees it, and the rules for when a walk may wait.

use super::{
    source::{CachedFile, Image},
    task::Current,
    vma::{Backing, Busy, MmapLock, Vma},
};
use crate::portable::{
    arch::Arch,
    cache::Mapping,
    table::Error,
    walk::{Frame, Mapped, Memory, Process},
};
use core::{cell::Cell, mem::MaybeUninit};
use kernel::bindings;

/// How many stack pages one walk may fault in and table reads it may wait for, together.
const MAX_WAITS: u32 = 1024;

/// How often the walk may still wait for I/O.
pub(crate) struct Waits(Cell<u32>);

impl Waits {
    /// A kill is looked for each time, as some waits do not notice one.
    pub(super) fn take(&self) -> bool {
        self.0.replace(self.0.get().saturating_sub(1)) != 0
            // SAFETY: Only reads the current task, which keeps its `signal`.
            && unsafe { bindings::unwind_shim_may_wait() }
    }
}

/// The current task during a walk.
///
/// # Invariants
///
/// Page faults are disabled while it exists, so an access to user memory cannot wait.
pub(super) struct Stopped<'a> {
    task: &'a Current,
    pub(super) facts: &'a bindings::unwind_shim_task,
    waits: Waits,
}

impl Stopped<'_> {
    /// Runs `walk`, unless the task has not been in user space yet.
    #[inline(always)]
    pub(super) fn with<R>(task: &Current, walk: impl FnOnce(&Stopped<'_>) -> R) -> Option<R> {
        let mut facts = MaybeUninit::uninit();
        // SAFETY: A `Current` has an mm, and `facts` is valid for writes.
        if !unsafe { bindings::unwind_shim_walk_begin(facts.as_mut_ptr()) } {
            return None;
        }
        // SAFETY: The shim filled it, as it returned true.
        let facts = unsafe { facts.assume_init_ref() };
        let waits = Waits(Cell::new(MAX_WAITS));
        // INVARIANT: The shim disabled page faults.
        let result = walk(&Stopped { task, facts, waits });
        // SAFETY: Pairs with the `unwind_shim_walk_begin` above.
        unsafe { bindings::unwind_shim_walk_end() };
        Some(result)
    }

    pub(super) fn vma(&self, address: u64) -> Result<Option<Vma>, Busy> {
        Vma::at(self.task, address, true)
    }

    #[inline]
    fn read_resident(&self, address: u64, size: u8) -> Option<u64> {
        let mut value = 0;
        // SAFETY: Page faults are disabled, and the shim confines the address to user space.
        unsafe { bindings::unwind_shim_read(address as usize, size.into(), &mut value) }
            .then_some(value)
    }

    #[cold]
    fn read_paged_out(&self, address: u64, size: u8) -> Option<u64> {
        if !self.waits.take() {
            return None;
        }
        let last = address.checked_add(u64::from(size).checked_sub(1)?)?;
        for byte in [address, last] {
            if !self.page_in(byte, false)? && !self.page_in(byte, true)? {
                return None;
            }
        }
        self.read_resident(address, size)
    }

    /// `None` if the walk must not wait for that address.
    fn page_in(&self, address: u64, tried: bool) -> Option<bool> {
        // Held into the fault, so that userfaultfd cannot be armed after the check.
        let lock = MmapLock::new(self.task, true).ok()?;
        let vma = lock.vma(address).filter(|vma| !vma.hazardous)?;
        // A file's fault handler could wait, unkillably, with the mmap lock held.
        let in_memory = match &vma.backing {
            Backing::Anonymous => true,
            Backing::File(file) => file.describe().shmem,
            Backing::Vdso(_) | Backing::Special => false,
        };
        in_memory.then(|| lock.fault_in(address, tried))
    }
}

impl Memory for &Stopped<'_> {
    #[inline(always)]
    fn peek(&self, arch: Arch, address: u64) -> u64 {
        let peek = match arch {
            Arch::X86_64 => bindings::unwind_shim_peek64,
            Arch::I386 => bindings::unwind_shim_peek32,
        };
        // SAFETY: Page faults are disabled, and the shim confines the address to user space.
        unsafe { peek(address as usize) as u64 }
    }

    #[inline(always)]
    fn peek_pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64) {
        let peek = match arch {
            Arch::X86_64 => bindings::unwind_shim_pair64,
            Arch::I386 => bindings::unwind_shim_pair32,
        };
        let gap = first.wrapping_sub(second) % 512;
        // SAFETY: Page faults are disabled, the shim confines the address to user space, and the
        // gap is small enough.
        let words = unsafe { peek(second as usize, gap as usize) };
        (words.upper as u64, words.lower as u64)
    }

    #[inline]
    fn read(&self, address: u64, size: u8) -> Option<u64> {
        self.read_resident(address, size)
            .or_else(|| self.read_paged_out(address, size))
    }

    #[inline(always)]
    fn unprobed(&self, found: u64, slot: u64) -> Option<u64> {
        if found != self.facts.return_probe as u64 {
            return Some(found);
        }
        // SAFETY: Only the current task changes its list of return probes.
        let original = unsafe { bindings::unwind_shim_probed_return(slot as usize) };
        (original != 0).then_some(original as u64)
    }
}

impl<'a> Process for &'a Stopped<'_> {
    type File = Image<'a>;

    fn code_at(&self, address: u64) -> Result<Option<Mapped<Image<'a>>>, Error> {
        let vma = self.vma(address).map_err(|Busy| Error::Unreadable)?;
        let Some(vma) = vma.filter(|vma| vma.executable) else {
            return Ok(None);
        };
        let (file_identity, image) = match vma.backing {
            Backing::Special => return Ok(None),
            Backing::Anonymous => ([0; 4], None),
            Backing::Vdso(bytes) => ([0, 0, 0, bytes.len() as u64], Some(Image::Vdso(bytes))),
            Backing::File(file) => {
                let facts = file.describe();
                (
                    facts.identity,
                    CachedFile::new(file, &facts, Some(&self.waits)).map(Image::File),
                )
            }
        };
        let mapping = Mapping {
            start: vma.start,
            end: vma.end,
            offset: vma.offset,
            file_identity,
        };
        Ok(Some((mapping, image)))
    }

    #[cold]
    fn outside_trampoline(&self, frame: Frame) -> Option<Frame> {
        self.after_return_probe(frame)
            .or_else(|| self.after_optimised_probe(frame))
    }

    fn mapped_apart(&self, first: u64, second: u64) -> bool {
        let start = |address| Some(self.vma(address).ok()??.start);
        start(second).is_some_and(|second| start(first).is_some_and(|first| first != second))
    }

    #[inline]
    fn layout_version(&self) -> Option<u32> {
        let mut version = 0;
        // SAFETY: A `Current` has an mm.
        unsafe { bindings::unwind_shim_layout_version(&mut version) }.then_some(version)
    }

    fn initial_sp(&self) -> u64 {
        // SAFETY: A task keeps its mm. `prctl` can change the field, which a volatile read allows.
        unsafe {
            (&raw const (*self.task.mm()).__bindgen_anon_1.start_stack).read_volatile() as u64
        }
    }
}
