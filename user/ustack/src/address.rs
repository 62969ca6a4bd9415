// SPDX-License-Identifier: MIT
//! The three kinds of address. All are 64 bits wide in every build.
//!
//! There is one conversion for each step: [`Mapping::file_offset`], then
//! [`Segments::elf_address`]. Probes go back with [`Segments::file_offset`].

/// An address in a running process or kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuntimeAddress(pub u64);

/// A position in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as an ELF file's symbols and tables give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddress(pub u64);

/// A part of a file, mapped into a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: RuntimeAddress,
    pub end: RuntimeAddress,
    pub offset: FileOffset,
}

impl Mapping {
    pub fn file_offset(&self, address: RuntimeAddress) -> Option<FileOffset> {
        let distance = address.0.checked_sub(self.start.0)?;
        (address < self.end).then_some(FileOffset(self.offset.0.checked_add(distance)?))
    }
}

/// A loadable segment, as far as the file backs it.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub offset: FileOffset,
    pub address: ElfAddress,
    pub size: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Segments(pub Vec<Segment>);

impl Segments {
    pub fn elf_address(&self, offset: FileOffset) -> Option<ElfAddress> {
        let convert = |s: &Segment| shift(offset.0, s.offset.0, s.address.0, s.size);
        self.0.iter().find_map(convert).map(ElfAddress)
    }

    pub fn file_offset(&self, address: ElfAddress) -> Option<FileOffset> {
        let convert = |s: &Segment| shift(address.0, s.address.0, s.offset.0, s.size);
        self.0.iter().find_map(convert).map(FileOffset)
    }
}

fn shift(value: u64, from: u64, to: u64, size: u64) -> Option<u64> {
    to.checked_add(
        value
            .checked_sub(from)
            .filter(|&distance| distance < size)?,
    )
}
