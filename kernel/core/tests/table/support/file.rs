// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A file in memory, which checks how it is read.

use ustack_core::arch::Arch;
use ustack_core::table::{Budget, Error, Row, Shortcut, Source, Tables};

/// More than any test needs.
pub const PLENTY: u32 = 2_000_000_000;

pub struct File<'a> {
    bytes: &'a [u8],
    /// What the reads so far would cost in the kernel, in instructions.
    pub cost: u64,
    last_page: u64,
    /// How many more reads succeed.
    pub reads_left: u64,
}

impl<'a> File<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            cost: 0,
            last_page: u64::MAX,
            reads_left: u64::MAX,
        }
    }

    /// Runs `work` with `units`, and checks that its reads were paid for.
    pub fn metered<T>(
        &mut self,
        units: u32,
        work: impl FnOnce(&mut Self, &mut Budget) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (before, mut budget) = (self.cost, Budget::new(units));
        let result = work(self, &mut budget);
        let spent = u64::from(units - budget.left());
        assert!(self.cost - before <= spent, "reads were not paid for");
        result
    }
}

impl Source for File<'_> {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.reads_left = self.reads_left.checked_sub(1).ok_or(Error::Unreadable)?;
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        let page = offset / 4096;
        self.cost += 40 + buffer.len() as u64 / 2 + if page == self.last_page { 0 } else { 250 };
        self.last_page = page;
        Ok(())
    }
}

/// The tables of one code segment, ready for lookups.
pub struct Segment<'a> {
    pub file: File<'a>,
    pub tables: Tables,
    pub index: Option<Vec<u64>>,
    pub shortcut: Shortcut,
    /// The budget of each step.
    pub units: u32,
}

impl<'a> Segment<'a> {
    pub fn locate(bytes: &'a [u8], arch: Arch, code: u64) -> Result<Option<Self>, Error> {
        Self::locate_within(File::new(bytes), arch, code, PLENTY)
    }

    pub fn locate_within(
        mut file: File<'a>,
        arch: Arch,
        code: u64,
        units: u32,
    ) -> Result<Option<Self>, Error> {
        let tables = file.metered(units, |file, budget| {
            Tables::locate(file, budget, arch, code)
        })?;
        Ok(tables.map(|tables| Self {
            file,
            tables,
            index: None,
            shortcut: Shortcut::NONE,
            units,
        }))
    }

    pub fn build_index(&mut self, capacity: usize) -> Result<&[u64], Error> {
        let mut index = vec![0; capacity];
        let count = self.file.metered(self.units, |file, budget| {
            self.tables.build_index(file, budget, &mut index)
        })?;
        index.truncate(count);
        assert!(index.is_sorted());
        Ok(self.index.insert(index))
    }

    /// Builds the index if it is needed.
    pub fn prepare(&mut self) -> Result<(), Error> {
        if self.tables.needs_index() {
            self.build_index(self.tables.index_capacity())?;
        }
        Ok(())
    }

    pub fn eh_frame(&mut self, code: u64) -> Result<Option<Row>, Error> {
        let (mut row, index) = (Row::EMPTY, self.index.as_deref());
        let found = self.file.metered(self.units, |file, budget| {
            let aids = (index, &mut self.shortcut);
            self.tables
                .eh_frame_row_by(file, budget, aids, code, &mut row)
        })?;
        Ok(found.then_some(row))
    }

    pub fn sframe(&mut self, code: u64) -> Result<Option<Row>, Error> {
        let mut row = Row::EMPTY;
        let found = self.file.metered(self.units, |file, budget| {
            self.tables.sframe_row(file, budget, code, &mut row)
        })?;
        Ok(found.then_some(row))
    }
}
