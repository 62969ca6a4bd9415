// SPDX-License-Identifier: MIT
//! Another process's memory and mapped files, as the walker wants to see them.

use std::cell::{OnceCell, RefCell};
use std::fs::{self, File};
use std::io;
use std::ops::Range;

use ustack_core::arch::{Arch, COLUMNS};
use ustack_core::cache;
use ustack_core::end::End;
use ustack_core::methods::Methods;
use ustack_core::table::{Error, Source};
use ustack_core::walk::{self, Mapped, Memory, Process, Registers};

use super::no_storage::NoStorage;
use super::pages::Pages;
use super::task::Blocked;
use super::{arch_of, frame_pointer};
use crate::address::{Mapping, RuntimeAddress};
use crate::code::elf::Elf;
use crate::code::Identity;
use crate::live::mapped_files;
use crate::perf::record::Mmap;
use crate::procfs;

const MAX_FRAMES: usize = 4096;
/// Stands for a register that is not known. Nothing is mapped there, and 0 would end a chain.
const UNKNOWN: u64 = 1;

pub struct Stack {
    pub frames: Vec<u64>,
    pub end: End,
}

struct Code {
    mapping: Mapping,
    path: Vec<u8>,
    identity: Identity,
    /// With its size.
    file: OnceCell<Option<(Pages, u64)>>,
    elf: OnceCell<Option<Elf>>,
}

pub struct Space {
    pub arch: Arch,
    pub maps: Vec<u8>,
    /// A thread that has not exited, through which `/proc` shows the memory.
    pub tid: u32,
    memory: Pages,
    /// Both are in the order of their addresses.
    regions: Vec<Range<u64>>,
    code: Vec<Code>,
    initial_sp: u64,
    /// The address and the value of each word that the last walk read.
    reads: RefCell<Vec<(u64, u64)>>,
    scratch: RefCell<Vec<u64>>,
}

impl Space {
    /// `None` for a kernel thread or a zombie.
    pub fn open(pid: u32) -> io::Result<Option<Self>> {
        let Some((tid, maps)) = procfs::maps_of(pid) else {
            return Ok(None);
        };
        let regions: Vec<_> = procfs::mappings(&maps)
            .map(|(mapping, ..)| mapping.start.0..mapping.end.0)
            .collect();
        let code = mapped_files::of_maps(tid, &maps).map(|mmap| Code {
            mapping: mmap.mapping,
            path: mmap.path.into(),
            identity: mmap.identity,
            file: OnceCell::new(),
            elf: OnceCell::new(),
        });
        let stat = fs::read(format!("/proc/{tid}/stat"))?;
        Ok(Some(Self {
            arch: arch_of(regions.last().map_or(0, |last| last.start)),
            tid,
            memory: Pages::new(File::open(format!("/proc/{tid}/mem"))?),
            regions,
            code: code.collect(),
            initial_sp: procfs::stat_field(&stat, 28).unwrap_or(0),
            reads: RefCell::default(),
            scratch: vec![0; MAX_FRAMES].into(),
            maps,
        }))
    }

    pub fn walk(&self, registers: &Registers) -> Stack {
        self.memory.forget();
        self.reads.borrow_mut().clear();
        let mut frames = self.scratch.borrow_mut();
        let walk = walk::by_tables(
            &self,
            None::<&NoStorage>,
            Methods::ALL,
            registers,
            &mut frames,
        );
        Stack {
            frames: frames[..walk.frames].into(),
            end: walk.end,
        }
    }

    pub fn walk_blocked(&self, blocked: &Blocked) -> Stack {
        let (arch, mut values) = (self.arch, [UNKNOWN; COLUMNS]);
        // The DWARF numbers of the registers that carry arguments. `vfork` returns through one.
        let columns = match arch {
            Arch::X86_64 => [5, 4, 1, 10, 8, 9],
            Arch::I386 => [3, 1, 2, 6, 7, 5],
        };
        for (column, value) in columns
            .into_iter()
            .zip(blocked.call.iter().flat_map(|call| call.1))
        {
            values[column] = value;
        }
        values[usize::from(arch.sp())] = blocked.sp;
        values[usize::from(arch.ip())] = blocked.ip;
        let stack = self.walk(&Registers::new(arch, values));
        if matches!(stack.end, End::Outermost | End::TooDeep) {
            return stack;
        }
        let Some(fp) = self.frame_pointer(&stack.frames, blocked.sp) else {
            return stack;
        };
        values[usize::from(arch.fp())] = fp;
        let longer = self.walk(&Registers::new(arch, values));
        match longer.end {
            End::Outermost | End::TooDeep if longer.frames.len() > stack.frames.len() => longer,
            _ => stack,
        }
    }

    /// That of the function at which the last walk ended, which had these frames.
    fn frame_pointer(&self, frames: &[u64], top_sp: u64) -> Option<u64> {
        let (&ip, callees) = frames.split_last().filter(|_| self.arch.is_wide())?;
        let place = self
            .reads
            .borrow()
            .iter()
            .find(|read| read.1 == ip)
            .copied();
        let sp = match (callees.len(), place) {
            (1.., Some((place, _))) => place + 8,
            // `vfork` has taken its return address off the stack.
            (0 | 1, _) => top_sp,
            _ => return None,
        };
        let call = ip.checked_sub(1)?;
        let code = self.code_holding(call)?;
        let elf = code
            .elf
            .get_or_init(|| Elf::read(&self.file(code)?.0.file))
            .as_ref()?;
        let inside = elf
            .segments
            .elf_address(code.mapping.file_offset(RuntimeAddress(call))?)?;
        let start = elf.unwind_table.function(inside)?.start;
        let length = (inside.0 - start.0 + 1)
            .try_into()
            .ok()
            .filter(|length| *length < 1 << 20)?;
        let mut bytes = vec![0; length];
        self.file(code)?
            .0
            .read(elf.segments.file_offset(start)?.0, &mut bytes)?;
        sp.checked_add(frame_pointer::distance(&bytes)?)
    }

    fn code_holding(&self, address: u64) -> Option<&Code> {
        let index = self
            .code
            .partition_point(|code| code.mapping.end.0 <= address);
        self.code
            .get(index)
            .filter(|code| code.mapping.start.0 <= address)
    }

    fn file<'a>(&self, code: &'a Code) -> Option<&'a (Pages, u64)> {
        let open = || {
            let file = mapped_files::open(&Mmap {
                pid: self.tid,
                in_kernel: false,
                mapping: code.mapping,
                identity: code.identity.clone(),
                path: &code.path,
            })?;
            let size = file.metadata().ok()?.len();
            Some((Pages::new(file), size))
        };
        code.file.get_or_init(open).as_ref()
    }
}

impl Memory for &Space {
    fn peek(&self, arch: Arch, address: u64) -> u64 {
        self.read(address, arch.word() as u8).unwrap_or(0)
    }

    fn peek_pair(&self, arch: Arch, first: u64, second: u64) -> (u64, u64) {
        let word = |address| self.read(address, arch.word() as u8);
        word(first).zip(word(second)).unwrap_or_default()
    }

    fn read(&self, address: u64, size: u8) -> Option<u64> {
        let mut bytes = [0; 8];
        self.memory.read(address, bytes.get_mut(..size.into())?)?;
        let value = u64::from_le_bytes(bytes);
        self.reads.borrow_mut().push((address, value));
        Some(value)
    }

    /// Only the kernel knows what a return probe replaced, so a stack is cut there.
    fn unprobed(&self, found: u64, _place: u64) -> Option<u64> {
        Some(found)
    }
}

/// A mapped file, or the vDSO, which is an ELF image in memory.
pub struct Image<'a> {
    pages: &'a Pages,
    place: Range<u64>,
}

impl Source for Image<'_> {
    fn size(&self) -> u64 {
        self.place.end - self.place.start
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.pages
            .read(self.place.start + offset, buffer)
            .ok_or(Error::Unreadable)
    }
}

impl<'a> Process for &'a Space {
    type File = Image<'a>;

    fn code_at(&self, address: u64) -> Result<Option<Mapped<Image<'a>>>, Error> {
        let space = *self;
        let Some(code) = space.code_holding(address) else {
            return Ok(None);
        };
        let (start, end) = (code.mapping.start.0, code.mapping.end.0);
        let image = match &code.path[..] {
            b"[vdso]" => Some((&space.memory, start..end)),
            _ => space.file(code).map(|(pages, size)| (pages, 0..*size)),
        };
        let mapping = cache::Mapping {
            start,
            end,
            offset: code.mapping.offset.0,
            ..cache::Mapping::default()
        };
        Ok(Some((
            mapping,
            image.map(|(pages, place)| Image { pages, place }),
        )))
    }

    fn mapped_apart(&self, first: u64, second: u64) -> bool {
        let region = |address| {
            let index = self.regions.partition_point(|region| region.end <= address);
            self.regions
                .get(index)
                .filter(|region| region.start <= address)
        };
        region(first)
            .zip(region(second))
            .is_some_and(|(a, b)| a != b)
    }

    fn layout_version(&self) -> Option<u32> {
        None
    }

    fn initial_sp(&self) -> u64 {
        self.initial_sp
    }
}
