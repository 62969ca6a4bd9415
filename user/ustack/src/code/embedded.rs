// SPDX-License-Identifier: MIT
//! ELF images that start part-way into a file, as in an archive that is mapped without unpacking.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use object::elf::ELFMAG;
use rangemap::RangeMap;

use super::elf::Elf;
use crate::address::FileOffset;

/// An image can be mapped only from the start of a page.
const PAGE_BYTES: u64 = 4096;

/// What has been found in one file.
#[derive(Default)]
pub(super) struct Embedded {
    /// For the pages that were searched, the first page of their image, or 0.
    starts: RangeMap<u64, u64>,
    images: Vec<(u64, Rc<Elf>)>,
}

impl Embedded {
    /// The nearest image that starts before `offset`.
    pub(super) fn image(
        &mut self,
        offset: FileOffset,
        open: impl FnOnce() -> Option<File>,
    ) -> Option<Rc<Elf>> {
        let page = offset.0 / PAGE_BYTES;
        if !self.starts.contains_key(&page) {
            let start = open().and_then(|file| self.search(&file, page));
            self.starts
                .insert(start.unwrap_or(0)..page + 1, start.unwrap_or(0));
        }
        let start = self.starts.get(&page)?;
        let found = self.images.iter().find(|(first, _)| first == start);
        found.map(|(_, elf)| elf.clone())
    }

    fn search(&mut self, file: &File, last: u64) -> Option<u64> {
        for page in (1..=last).rev() {
            if let Some(&start) = self.starts.get(&page) {
                return Some(start);
            }
            let (base, mut magic) = (page * PAGE_BYTES, [0; 4]);
            file.read_exact_at(&mut magic, base).ok()?;
            let elf = (magic == ELFMAG).then(|| Elf::read_at(file, FileOffset(base)));
            if let Some(elf) = elf.flatten() {
                self.images.push((page, elf.into()));
                return Some(page);
            }
        }
        None
    }
}
