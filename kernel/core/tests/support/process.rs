// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An address space made of byte vectors.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ustack_core::arch::Arch;
use ustack_core::cache::{Mapping, Storage};
use ustack_core::end::End;
use ustack_core::methods::Methods;
use ustack_core::table::{Error, Source};
use ustack_core::walk::{self, Mapped, Memory, Process, Registers, Walk};

/// As many frames as the kernel's buffer holds.
pub const MAX_FRAMES: usize = 510;

/// A file. Clones are the same file, and share its count of reads.
#[derive(Clone)]
pub struct File {
    bytes: Rc<[u8]>,
    identity: u64,
    pub reads: Rc<Cell<usize>>,
    /// Makes reads fail, as a signal or an I/O error does.
    pub unreadable: Rc<Cell<bool>>,
}

impl File {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn new(bytes: impl Into<Rc<[u8]>>) -> Self {
        thread_local!(static FILES: Cell<u64> = const { Cell::new(0) });
        FILES.set(FILES.get() + 1);
        Self {
            bytes: bytes.into(),
            identity: FILES.get(),
            reads: Rc::default(),
            unreadable: Rc::default(),
        }
    }
}

impl Source for File {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Panics on a read past the end, which the core promises not to make.
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.reads.set(self.reads.get() + 1);
        if self.unreadable.get() {
            return Err(Error::Unreadable);
        }
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

/// Readable memory.
pub struct Region {
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl Region {
    fn at(&self, address: u64, size: u64) -> Option<&[u8]> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        self.bytes.get(offset..)?.get(..size as usize)
    }
}

/// A return probe: the stack word at `slot` held `original` before it held [`TRAMPOLINE`].
pub struct ReturnProbe {
    pub slot: u64,
    pub original: u64,
}

pub const TRAMPOLINE: u64 = 0xf7ff_0000;

/// Mappings can change through a shared reference, as they do under a walk.
#[derive(Default)]
pub struct FakeProcess {
    pub data: Vec<Region>,
    code: RefCell<Vec<Mapped<File>>>,
    version: Cell<u32>,
    /// `layout_version` gives `None`.
    pub versionless: bool,
    /// Only `read` sees memory; `peek` finds nothing.
    pub swapped_out: bool,
    /// Its walks may not wait.
    pub hurried: bool,
    /// Its mappings cannot be looked up, as another thread is changing them.
    pub changing: bool,
    pub initial_sp: u64,
    pub return_probes: Vec<ReturnProbe>,
    /// Calls of `read`, `code_at` and `mapped_apart`.
    pub slow_calls: Cell<usize>,
}

impl FakeProcess {
    pub fn map_data(&mut self, start: u64, bytes: Vec<u8>) {
        self.data.push(Region { start, bytes });
        self.change_layout();
    }

    /// Maps `len` bytes of code in place of what overlaps them: from `offset` of `file`, or, with
    /// no file, whatever `data` has there.
    pub fn map_code(&self, start: u64, len: u64, offset: u64, file: Option<File>) {
        let identity = file.as_ref().map_or(0, |file| file.identity);
        let mapping = Mapping {
            start,
            end: start + len,
            offset,
            file_identity: [identity, 0, 0, 0],
        };
        self.unmap_code(start, len);
        self.code.borrow_mut().push((mapping, file));
    }

    pub fn unmap_code(&self, start: u64, len: u64) {
        let mut code = self.code.borrow_mut();
        code.retain(|(mapping, _)| mapping.end <= start || start + len <= mapping.start);
        self.change_layout();
    }

    /// What an unrelated `mmap` does.
    pub fn change_layout(&self) {
        self.version.set(self.version.get().wrapping_add(1));
    }

    pub fn write(&mut self, arch: Arch, address: u64, value: u64) {
        let size = arch.word() as usize;
        let mut regions = self.data.iter_mut();
        let region = regions.find(|region| region.at(address, arch.word()).is_some());
        let region = region.expect("a write to mapped memory");
        region.bytes[(address - region.start) as usize..][..size]
            .copy_from_slice(&value.to_le_bytes()[..size]);
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.find_code(address).is_some()
    }

    fn find_code(&self, address: u64) -> Option<Mapped<File>> {
        let holds = |(at, _): &&Mapped<File>| (at.start..at.end).contains(&address);
        self.code.borrow().iter().find(holds).cloned()
    }

    #[inline]
    fn load(&self, address: u64, size: u64) -> Option<u64> {
        let bytes = self.data.iter().find_map(|data| data.at(address, size))?;
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        Some(u64::from_le_bytes(word))
    }

    fn count_slow_call(&self) {
        self.slow_calls.set(self.slow_calls.get() + 1);
    }
}

impl Memory for FakeProcess {
    #[inline]
    fn peek(&self, arch: Arch, address: u64) -> u64 {
        let word = self.load(address, arch.word());
        word.filter(|_| !self.swapped_out).unwrap_or(0)
    }

    #[inline]
    fn peek_pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64) {
        let second = self.load(second, arch.word());
        second.map_or((0, 0), |second| (self.peek(arch, first), second))
    }

    fn read(&self, address: u64, size: u8) -> Option<u64> {
        self.count_slow_call();
        self.load(address, size.into())
    }

    #[inline]
    fn unprobed(&self, found: u64, slot: u64) -> Option<u64> {
        if found != TRAMPOLINE {
            return Some(found);
        }
        let probe = self.return_probes.iter().find(|probe| probe.slot == slot);
        probe.map(|probe| probe.original)
    }
}

impl Process for FakeProcess {
    type File = File;

    fn code_at(&self, address: u64) -> Result<Option<Mapped<File>>, Error> {
        self.count_slow_call();
        match self.changing {
            true => Err(Error::Unreadable),
            false => Ok(self.find_code(address)),
        }
    }

    fn mapping_before(&self, address: u64) -> Result<Option<Mapped<File>>, Error> {
        let code = self.code.borrow();
        let before = code.iter().filter(|(it, _)| it.end <= address);
        Ok(before.max_by_key(|(it, _)| it.end).cloned())
    }

    fn may_wait(&self) -> bool {
        !self.hurried
    }

    fn mapped_apart(&self, first: u64, second: u64) -> bool {
        self.count_slow_call();
        let region = |at| self.data.iter().position(|data| data.at(at, 1).is_some());
        matches!((region(first), region(second)), (Some(a), Some(b)) if a != b)
    }

    #[inline]
    fn layout_version(&self) -> Option<u32> {
        (!self.versionless).then_some(self.version.get())
    }

    fn initial_sp(&self) -> u64 {
        self.initial_sp
    }
}

/// A walk, with the frames that it wrote.
#[derive(Clone, Debug)]
pub struct Walked {
    pub frames: Vec<u64>,
    pub walk: Walk,
}

impl Walked {
    fn by(walker: impl FnOnce(&mut [u64]) -> Walk) -> Self {
        let mut frames = vec![0; MAX_FRAMES];
        let walk = walker(&mut frames);
        assert!(walk.frames <= MAX_FRAMES);
        frames.truncate(walk.frames);
        Self { frames, walk }
    }

    pub fn by_tables(
        process: &impl Process,
        cache: Option<&impl Storage>,
        methods: Methods,
        top: &Registers,
    ) -> Self {
        Self::by(|frames| walk::by_tables(process, cache, methods, top, frames))
    }

    pub fn by_frame_pointer(memory: &impl Memory, top: &Registers, at_entry: bool) -> Self {
        Self::by(|frames| walk::by_frame_pointer(memory, top, at_entry, frames))
    }

    #[track_caller]
    pub fn assert_is(&self, frames: &[u64], end: End) {
        assert!(
            self.frames == frames && self.walk.end == end,
            "got {:x?}, {:?}\nnot {frames:x?}, {end:?}",
            self.frames,
            self.walk.end
        );
    }
}
