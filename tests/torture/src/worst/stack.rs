// SPDX-License-Identifier: GPL-2.0
//! Forged stacks, and the code that they return to.

use std::ffi::c_void;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{memfd_create, MemfdFlags};
use rustix::mm::{mmap, munmap, MapFlags, ProtFlags};
use ustack_ktap::Outcome;
use ustack_selftest::stack::MAX_FRAMES;

use super::elf::{CODE, CODE_BYTES};
use super::tables::{FUNCTION_BYTES, SCATTERED_FRAME_BYTES};

pub const WORD: usize = 8;

/// Where a walk starts. A null stands for the register as it is.
#[derive(Clone, Copy)]
pub struct Top {
    pub sp: *mut c_void,
    pub fp: *mut c_void,
}

impl Top {
    pub const OWN: Self = Self::at(std::ptr::null_mut());

    pub const fn at(sp: *mut c_void) -> Self {
        Self {
            sp,
            fp: std::ptr::null_mut(),
        }
    }
}

/// A mapping that nothing but the kernel reads.
pub struct Mapped(pub *mut c_void, pub usize);

impl Mapped {
    fn new(file: &File, bytes: usize, access: ProtFlags) -> Outcome<Self> {
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let start = unsafe {
            mmap(
                std::ptr::null_mut(),
                bytes,
                access,
                MapFlags::SHARED,
                file,
                0,
            )
        };
        Ok(Self(start?, bytes))
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no reference into it exists.
        let _ = unsafe { munmap(self.0, self.1) };
    }
}

/// A forged stack, innermost frame first.
pub struct Stack {
    file: File,
    used: usize,
    code: Vec<Mapped>,
}

impl Stack {
    const BYTES: usize = (MAX_FRAMES + 1) * SCATTERED_FRAME_BYTES;

    pub fn new() -> Outcome<Self> {
        let file = File::from(memfd_create("stack", MemfdFlags::CLOEXEC)?);
        file.set_len(Self::BYTES as u64)?;
        Ok(Self {
            file,
            used: 0,
            code: Vec::new(),
        })
    }

    /// Adds `count` frames of the function in a new mapping of `code`.
    pub fn frames(mut self, code: &File, count: usize, frame_bytes: usize) -> Outcome<Self> {
        let mapped = Mapped::new(code, CODE + CODE_BYTES, ProtFlags::READ | ProtFlags::EXEC)?;
        let address = mapped.0 as usize + CODE + FUNCTION_BYTES / 2;
        self.code.push(mapped);
        for _ in 0..count {
            self.file
                .write_all_at(&address.to_le_bytes(), self.used as u64)?;
            self.used += frame_bytes;
        }
        Ok(self)
    }

    pub fn frame(self, code: &File) -> Outcome<Self> {
        self.frames(code, 1, WORD)
    }

    /// With the pages that hold return addresses in memory.
    pub fn map(&self) -> Outcome<Mapped> {
        let mapped = Mapped::new(&self.file, Self::BYTES, ProtFlags::READ)?;
        for offset in (0..=self.used).step_by(SCATTERED_FRAME_BYTES) {
            // SAFETY: it is within the mapping, and the file is as long.
            unsafe { mapped.0.byte_add(offset).cast::<u8>().read_volatile() };
        }
        Ok(mapped)
    }

    /// Maps a stack whose frames all have two words, and links them by frame pointers.
    pub fn map_linked(&self) -> Outcome<(Mapped, Top)> {
        let mapped = self.map()?;
        for place in (WORD..self.used).step_by(2 * WORD) {
            let next = mapped.0 as usize + place + 2 * WORD;
            self.file.write_all_at(&next.to_le_bytes(), place as u64)?;
        }
        // As if the calls had run, which lie across two pages.
        for code in &self.code {
            for offset in [CODE - 1, CODE] {
                // SAFETY: it is within the mapping, and the file is as long.
                unsafe { code.0.byte_add(offset).cast::<u8>().read_volatile() };
            }
        }
        let top = Top {
            sp: mapped.0,
            fp: mapped.0.wrapping_byte_add(WORD),
        };
        Ok((mapped, top))
    }
}
