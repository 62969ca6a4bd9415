// SPDX-License-Identifier: MIT

//! This process's code, as our core and as framehop want to see it.

use crate::stacks::Stack;
use framehop::x86_64::UnwinderX86_64;
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use object::{Object, ObjectSection};
use ustack_core::arch::{Arch, COLUMNS};
use ustack_core::cache::Mapping;
use ustack_core::table::{Error, Source};
use ustack_core::walk::{Mapped, Memory, Process, Registers};

pub type Framehop<'a> = UnwinderX86_64<&'a [u8]>;

/// The executable mappings of files, and the files' bytes.
pub struct Code(Vec<(Mapping, Vec<u8>)>);

impl Code {
    pub fn of_this_process() -> Self {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let mut files = Vec::new();
        for line in maps.lines() {
            let fields: Vec<&str> = line.split(' ').collect();
            let ("r-xp", Some(path)) = (fields[1], line.find('/')) else {
                continue;
            };
            let (start, end) = fields[0].split_once('-').unwrap();
            let mapping = Mapping {
                start: hex(start),
                end: hex(end),
                offset: hex(fields[2]),
                ..Mapping::default()
            };
            files.push((mapping, std::fs::read(&line[path..]).unwrap()));
        }
        Self(files)
    }

    pub fn framehop(&self) -> Framehop<'_> {
        let mut unwinder = Framehop::new();
        for (mapping, bytes) in &self.0 {
            let file = object::File::parse(&bytes[..]).unwrap();
            let section = |name| file.section_by_name(name).unwrap();
            let range =
                |name| section(name).address()..section(name).address() + section(name).size();
            let sections = ExplicitModuleSectionInfo {
                text_svma: Some(range(".text")),
                eh_frame_svma: Some(range(".eh_frame")),
                eh_frame: section(".eh_frame").data().ok(),
                eh_frame_hdr_svma: Some(range(".eh_frame_hdr")),
                eh_frame_hdr: section(".eh_frame_hdr").data().ok(),
                ..Default::default()
            };
            let text = mapping.start - mapping.offset + section(".text").file_range().unwrap().0;
            let base = text - range(".text").start;
            unwinder.add_module(Module::new(
                String::new(),
                mapping.start..mapping.end,
                base,
                sections,
            ));
        }
        unwinder
    }
}

pub struct File<'a>(&'a [u8]);

impl Source for File<'_> {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    #[inline]
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

pub struct Recorded<'a> {
    pub code: &'a Code,
    pub stack: &'a Stack,
}

impl Recorded<'_> {
    pub fn registers(&self) -> Registers {
        let (arch, mut values) = (Arch::X86_64, [0; COLUMNS]);
        values[arch.ip() as usize] = self.stack.ip;
        values[arch.sp() as usize] = self.stack.sp;
        values[arch.fp() as usize] = self.stack.fp;
        Registers::new(arch, values)
    }
}

impl Memory for Recorded<'_> {
    fn peek(&self, _: Arch, address: u64) -> u64 {
        self.stack.word(address).unwrap_or(0)
    }

    fn peek_pair(&self, _: Arch, first: u64, second: u64) -> (u64, u64) {
        let words = self.stack.word(first).zip(self.stack.word(second));
        words.unwrap_or((0, 0))
    }

    fn read(&self, address: u64, _: u8) -> Option<u64> {
        self.stack.word(address)
    }

    fn unprobed(&self, found: u64, _: u64) -> Option<u64> {
        Some(found)
    }
}

impl<'a> Process for Recorded<'a> {
    type File = File<'a>;

    fn code_at(&self, address: u64) -> Result<Option<Mapped<File<'a>>>, Error> {
        let mut files = self.code.0.iter();
        let found = files.find(|(mapping, _)| (mapping.start..mapping.end).contains(&address));
        Ok(found.map(|(mapping, bytes)| (*mapping, Some(File(bytes)))))
    }

    fn mapped_apart(&self, _: u64, _: u64) -> bool {
        false
    }

    fn layout_version(&self) -> Option<u32> {
        Some(1)
    }

    fn initial_sp(&self) -> u64 {
        0
    }
}
