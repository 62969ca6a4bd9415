// SPDX-License-Identifier: GPL-2.0
//! ELF files with tables that no linker would write. None has a search table.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::{memfd_create, MemfdFlags};
use ustack_ktap::Outcome;

pub const PAGE: usize = 4096;
/// File offsets, which are the addresses too.
pub const CODE: usize = PAGE;
pub const CODE_BYTES: usize = 1 << 20;
const EH_FRAME: usize = CODE + CODE_BYTES;
const SECTIONS: usize = 0x100;
const NAMES: usize = 0x200;

const ULEB: u8 = 0x01;
const UDATA4: u8 = 0x03;
/// The frame address is rsp + 8, and the return address just below it.
const AFTER_CALL: [u8; 5] = [0x0c, 7, 8, 0x90, 1];

/// A file being written.
pub struct Elf {
    file: File,
    /// The entries of `.eh_frame` that are not in the file yet; they go at `flushed`.
    entries: Vec<u8>,
    flushed: usize,
}

/// Where a CIE is, and how its FDEs spell a number.
#[derive(Clone, Copy)]
pub struct Cie {
    offset: usize,
    number: fn(usize) -> Vec<u8>,
}

fn four_bytes(value: usize) -> Vec<u8> {
    (value as u32).to_le_bytes().into()
}

/// As long as a ULEB128 can be.
pub fn long_uleb(value: usize) -> Vec<u8> {
    let digit = |place: usize| (value >> (7 * place)) as u8 & 0x7f | u8::from(place < 9) << 7;
    (0..10).map(digit).collect()
}

/// Little-endian fields, each a value and its size in bytes.
fn fields(list: &[(usize, usize)]) -> Vec<u8> {
    let bytes = |&(value, size): &(usize, usize)| value.to_le_bytes().into_iter().take(size);
    list.iter().flat_map(bytes).collect()
}

impl Elf {
    pub fn new() -> Outcome<Self> {
        let file = memfd_create("worst", MemfdFlags::CLOEXEC)?.into();
        Ok(Self {
            file,
            entries: Vec::new(),
            flushed: EH_FRAME,
        })
    }

    fn end(&self) -> usize {
        self.flushed + self.entries.len()
    }

    fn add(&mut self, body: &[u8]) {
        self.entries.extend(four_bytes(body.len()));
        self.entries.extend(body);
    }

    /// Adds an entry that nothing uses, so that the next starts 8 bytes before the end of a page.
    pub fn skip_to_page_end(&mut self) -> Outcome {
        let next = (self.end() + 16).next_multiple_of(PAGE) - 8;
        self.entries
            .extend(fields(&[(next - self.end() - 4, 4), (0, 4)]));
        self.flush()?;
        self.flushed = next;
        Ok(())
    }

    fn flush(&mut self) -> Outcome {
        self.file.write_all_at(&self.entries, self.flushed as u64)?;
        self.flushed += self.entries.len();
        self.entries.clear();
        Ok(())
    }

    fn cie(&mut self, letters: &[u8], encoding: u8, number: fn(usize) -> Vec<u8>) -> Cie {
        let offset = self.end();
        let rest = [0, 1, 0x78, 16, 1, encoding];
        self.add(&[&[0, 0, 0, 0, 1], letters, &rest, &AFTER_CALL].concat());
        Cie { offset, number }
    }

    pub fn plain_cie(&mut self) -> Cie {
        self.cie(b"zR", UDATA4, four_bytes)
    }

    /// One with as many letters as can be decoded, whose FDEs are slow to decode too.
    pub fn slow_cie(&mut self) -> Cie {
        self.cie(&[b"zR".as_slice(), &[b'S'; 46]].concat(), ULEB, long_uleb)
    }

    /// Adds a function `start` bytes into the code.
    pub fn fde(&mut self, cie: Cie, start: usize, bytes: usize, program: &[u8]) {
        let link = four_bytes(self.end() + 4 - cie.offset);
        let numbers = [(cie.number)(CODE + start), (cie.number)(bytes)].concat();
        self.add(&[&link, &numbers, &[0][..], program].concat());
    }

    /// After [`Elf::skip_to_page_end`], adds an empty function that is padded to a page.
    pub fn fde_to_page_end(&mut self, cie: Cie) -> Outcome {
        let start = self.end();
        self.fde(cie, 0, 0, &[]);
        self.entries[..4].copy_from_slice(&four_bytes(PAGE - 4));
        self.flush()?;
        self.flushed = start + PAGE;
        Ok(())
    }

    /// Writes the headers. Each of the `idle` further program headers lies across two pages.
    pub fn finish(mut self, idle: usize) -> Outcome<File> {
        self.flush()?;
        let segments = self.end().next_multiple_of(PAGE) + PAGE - 8;
        let write = |bytes: &[u8], at: usize| self.file.write_all_at(bytes, at as u64);
        write(
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0\x01\0\0\0",
            0,
        )?;
        let places = [(segments, 8), (SECTIONS, 8), (0, 4), (64, 2)];
        let counts = [(PAGE, 2), (1 + idle, 2), (64, 2), (3, 2), (2, 2)];
        write(&[fields(&places), fields(&counts)].concat(), 32)?;

        let section = |name, kind, flags, at, bytes| {
            fields(&[
                (name, 4),
                (kind, 4),
                (flags, 8),
                (at, 8),
                (at, 8),
                (bytes, 8),
            ])
        };
        write(
            &section(1, 1, 2, EH_FRAME, self.end() - EH_FRAME),
            SECTIONS + 64,
        )?;
        write(&section(0, 3, 0, NAMES, 11), SECTIONS + 128)?;
        write(b"\0.eh_frame\0", NAMES)?;

        let code = [
            (1, 4),
            (5, 4),
            (CODE, 8),
            (CODE, 8),
            (CODE, 8),
            (CODE_BYTES, 8),
            (CODE_BYTES, 8),
        ];
        write(&fields(&code), segments)?;
        for index in 1..=idle {
            write(&[0; 56], segments + index * PAGE)?;
        }
        Ok(self.file)
    }
}
