// SPDX-License-Identifier: MIT
//! Serves the walker's many small reads from few system calls.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

const PAGE_BYTES: u64 = 4096;

pub struct Pages {
    pub file: File,
    /// A page that could not be read is empty, and a file's last one is short.
    known: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl Pages {
    pub fn new(file: File) -> Self {
        Self {
            file,
            known: RefCell::default(),
        }
    }

    pub fn forget(&self) {
        self.known.borrow_mut().clear();
    }

    pub fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> Option<()> {
        let mut known = self.known.borrow_mut();
        while !buffer.is_empty() {
            let skipped = offset % PAGE_BYTES;
            let page = known.entry(offset - skipped).or_insert_with_key(|&start| {
                let mut page = vec![0; PAGE_BYTES as usize];
                let length = self.file.read_at(&mut page, start).unwrap_or(0);
                page.truncate(length);
                page
            });
            let rest = page
                .get(skipped as usize..)
                .filter(|rest| !rest.is_empty())?;
            let part = buffer.split_off_mut(..rest.len().min(buffer.len()))?;
            part.copy_from_slice(&rest[..part.len()]);
            offset = offset.checked_add(part.len() as u64)?;
        }
        Some(())
    }
}
