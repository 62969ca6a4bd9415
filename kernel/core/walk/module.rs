// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One executable mapping, opened for a walk: its tables, its index and its code.

use super::{
    super::{
        arch::Arch,
        cache::{
            self, Admitted, Cache, Code, Index, Mapping, Origin, Record, Rule, Storage,
            MAX_INDEXED_FUNCTIONS,
        },
        methods::Methods,
        table::{Budget, Error, Row, Source, Tables},
    },
    origin::{self, Image},
    process::{Memory, Process, FAULT_COST},
    IMMEDIATE_BUDGET, INDEX_BUDGET, WALK_BUDGET,
};
use core::ops::Range;

// In budget units.
/// The lookup of a mapping, and a share of the flush that a full cache needs.
const OPEN_COST: u32 = 1300;
/// Passing one of the known ones.
const RECORD_COST: u32 = 6;
/// A lookup in a table, besides what its reader charges.
const LOOKUP_COST: u32 = 400;
/// The same for finding a file's tables.
const LOCATE_COST: u32 = 1900;
/// About what a table without an index costs for each key that its index could have.
const SCAN_COST: usize = 200;
const CODE_READ_COST: u32 = 60;
const CODE_PAGE_COST: u32 = 300;
const PAGE_SHIFT: u32 = 12;
/// How much around an address is taken for its mapping if that cannot be seen.
const UNSEEN_BYTES: u64 = 1 << 20;

/// What all the lookups of one walk share.
pub(super) struct Context<'a, S> {
    pub(super) arch: Arch,
    /// What was taken from the budget for following frame pointers when the rest has gone.
    pub(super) advance: u32,
    pub(super) methods: Methods,
    pub(super) cache: Option<Cache<'a, S>>,
    pub(super) budget: Budget,
    is_hurried: bool,
    may_build_index: bool,
    /// A lookup had to do without an index that could be built.
    pub(super) lacked_index: bool,
    /// The last look at code might have proved more with more work.
    pub(super) lacked_work: bool,
    /// Only `.eh_frame` tells where every register is saved.
    pub(super) prefer_eh_frame: bool,
}

impl<'a, S: Storage> Context<'a, S> {
    #[inline(always)]
    pub(super) fn new(
        process: &impl Process,
        cache: Option<Cache<'a, S>>,
        arch: Arch,
        methods: Methods,
    ) -> Self {
        Self {
            arch,
            methods,
            cache,
            budget: Budget::new(budget_of(process)),
            advance: 0,
            is_hurried: !process.may_wait(),
            may_build_index: process.may_wait(),
            lacked_index: false,
            lacked_work: false,
            prefer_eh_frame: false,
        }
    }

    /// A walk that may not wait leaves this to whoever fetches for it.
    #[inline(always)]
    fn make_room(&self) {
        if let Some(cache) = self.cache.filter(|_| !self.is_hurried) {
            cache::grow(cache.storage());
        }
    }
}

pub(super) fn budget_of(process: &impl Process) -> u32 {
    match process.may_wait() {
        true => WALK_BUDGET,
        false => IMMEDIATE_BUDGET,
    }
}

pub(super) struct Module<F, S: Storage> {
    record: Record<S::Index>,
    admitted: Option<Admitted>,
    /// For code of [`Origin::Copied`], this is missing until its tables are asked for.
    pub(super) image: Option<Image<F>>,
    /// The page whose code was read last.
    code_page: u64,
}

impl<F: Source, S: Storage> Module<F, S> {
    /// Opens the mapping that holds `address`, if any, which also brings its cached rules back.
    /// A module is too large to be returned cheaply, so it is made in `place`.
    pub(super) fn open(
        place: &mut Option<Self>,
        process: &impl Process<File = F>,
        context: &mut Context<'_, S>,
        address: u64,
    ) -> Result<(), Error> {
        *place = None;
        context.budget.spend(OPEN_COST)?;
        let ticket = context.cache.map(|cache| (cache, cache.ticket()));
        let Some((mapping, file)) = process.code_at(address)? else {
            return Ok(());
        };
        let module = place.get_or_insert_with(|| Self::of(mapping));
        if let Some(file) = file {
            module.image.get_or_insert_with(|| Image { file, base: 0 });
        }
        let record = &mut module.record;
        module.admitted = ticket.and_then(|(cache, ticket)| cache.admit(record, ticket));
        module.apply_origin(None);
        context.make_room();
        let searched = module.admitted.map_or(0, Admitted::searched);
        context.budget.spend(searched.wrapping_mul(RECORD_COST))
    }

    #[inline(always)]
    fn of(mapping: Mapping) -> Self {
        Self {
            record: Record::new(mapping),
            admitted: None,
            image: None,
            code_page: 0,
        }
    }

    /// Stands in for a mapping that is being changed. Its code is read from memory.
    pub(super) fn unseen(address: u64) -> Self {
        let mut module = Self::of(Mapping {
            start: address.saturating_sub(UNSEEN_BYTES),
            end: address.saturating_add(UNSEEN_BYTES),
            ..Mapping::default()
        });
        module.record.origin = Origin::Generated;
        module
    }

    #[inline(always)]
    fn apply_origin(&mut self, other_file: Option<Image<F>>) {
        match (self.record.origin, &mut self.image) {
            (Origin::Embedded(offset), Some(image)) => {
                image.base = self.record.mapping.offset.wrapping_sub(offset.into());
            }
            (Origin::Copied(_), _) => self.image = other_file,
            _ => {}
        }
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.addresses().contains(&address)
    }

    #[inline(always)]
    pub(super) fn addresses(&self) -> Range<u64> {
        self.record.mapping.start..self.record.mapping.end
    }

    /// Whether its rules were suspended until it was opened.
    pub(super) fn has_rules_back(&self) -> bool {
        self.admitted.is_some_and(Admitted::has_rules_back)
    }

    /// Whether what is read from its code may be untrue by the next walk.
    pub(super) fn may_be_rewritten(&self) -> bool {
        !matches!(self.record.origin, Origin::Own | Origin::Embedded(_))
    }

    /// Where `address` is in the image.
    fn file_offset(&self, address: u64) -> u64 {
        let mapping = &self.record.mapping;
        let start = match self.record.origin {
            Origin::Embedded(offset) | Origin::Copied(offset) => offset.into(),
            _ => mapping.offset,
        };
        address.wrapping_sub(mapping.start).wrapping_add(start)
    }

    pub(super) fn keep_rule(
        &self,
        context: &Context<'_, S>,
        code: Code,
        rule: Rule,
        row: Option<&Row>,
        turn: usize,
    ) -> bool {
        let (Some(cache), Some(admitted)) = (context.cache, self.admitted) else {
            return false;
        };
        let is_kept = cache.insert(admitted, code, rule, row, turn);
        context.make_room();
        is_kept
    }

    fn keep_record(&self, context: &Context<'_, S>) {
        if let (Some(cache), Some(admitted)) = (context.cache, self.admitted) {
            cache.update(admitted, &self.record);
        }
    }

    /// Fills `row` for the instruction at `address`, and says whether a table covers it.
    pub(super) fn row(
        &mut self,
        process: &impl Process<File = F>,
        context: &mut Context<'_, S>,
        address: u64,
        row: &mut Row,
    ) -> Result<bool, Error> {
        if !self.has_tables(process, context, address)? {
            return Ok(false);
        }
        if matches!(self.record.origin, Origin::Copied(_))
            && !self.is_true_copy(process, &mut context.budget, address)?
        {
            return Ok(false);
        }
        context.budget.spend(LOOKUP_COST)?;
        let offset = self.file_offset(address);
        let sframe = |module: &mut Self, context: &mut Context<'_, S>, row: &mut Row| match (
            &module.record.tables,
            &mut module.image,
        ) {
            (Some(tables), Some(image)) if context.methods.has(Methods::SFRAME) => {
                tables.sframe_row(image, &mut context.budget, offset, row)
            }
            _ => Ok(false),
        };
        Ok(!context.prefer_eh_frame && sframe(self, context, row)?
            || context.methods.has(Methods::EH_FRAME) && self.eh_frame_row(context, offset, row)?
            || context.prefer_eh_frame && sframe(self, context, row)?)
    }

    #[inline(always)]
    fn eh_frame_row(
        &mut self,
        context: &mut Context<'_, S>,
        offset: u64,
        row: &mut Row,
    ) -> Result<bool, Error> {
        if self.record.tables.as_ref().is_some_and(Tables::needs_index) {
            self.get_index(context)?;
        }
        let (Some(tables), Some(image)) = (&self.record.tables, &mut self.image) else {
            return Ok(false);
        };
        let index = match &self.record.index {
            Index::Built(index) => Some(&**index),
            _ => None,
        };
        let known = self.record.shortcut.bytes();
        let aids = (index, &mut self.record.shortcut);
        let found = tables.eh_frame_row_by(image, &mut context.budget, aids, offset, row);
        if self.record.shortcut.bytes() != known {
            self.keep_record(context);
        }
        found
    }

    /// Finds the tables of the code at `address`, and says whether it has any.
    #[inline(always)]
    pub(super) fn has_tables(
        &mut self,
        process: &impl Process<File = F>,
        context: &mut Context<'_, S>,
        address: u64,
    ) -> Result<bool, Error> {
        match &self.record.tables {
            Some(it) if it.covers(self.file_offset(address)) && self.image.is_some() => Ok(true),
            _ if self.record.origin == Origin::Generated => Ok(false),
            _ => self.find_tables(process, context, address),
        }
    }

    /// The offset and length in its file of each table that has been found.
    pub(super) fn extents(&self) -> Option<(&F, [(u64, u64); 3])> {
        let (image, tables) = self.image.as_ref().zip(self.record.tables.as_ref())?;
        let in_file = |(offset, len): (u64, u64)| (offset.wrapping_add(image.base), len);
        Some((&image.file, tables.extents().map(in_file)))
    }

    #[inline(never)]
    fn find_tables(
        &mut self,
        process: &impl Process<File = F>,
        context: &mut Context<'_, S>,
        address: u64,
    ) -> Result<bool, Error> {
        let before = (self.record.origin, self.record.tables);
        let mut tables = self.locate(context, address)?;
        if tables.is_some() && self.record.origin == Origin::Unknown {
            self.record.origin = Origin::Own;
        } else if self.record.origin == Origin::Unknown || self.image.is_none() {
            let (budget, own) = (&mut context.budget, self.image.as_mut());
            let (origin, image) =
                origin::find(process, budget, context.arch, &self.record.mapping, own)?;
            self.record.origin = origin;
            self.apply_origin(image);
            if origin != Origin::Generated {
                tables = self.locate(context, address)?;
            }
        }
        // "None" is not kept: it may be true only of a stray address in the segment's padding.
        if tables.is_some() && tables != before.1 {
            (self.record.tables, self.record.index) = (tables, Index::Missing);
        }
        if before != (self.record.origin, self.record.tables) {
            self.keep_record(context);
        }
        Ok(tables.is_some())
    }

    fn locate(
        &mut self,
        context: &mut Context<'_, S>,
        address: u64,
    ) -> Result<Option<Tables>, Error> {
        let offset = self.file_offset(address);
        context.budget.spend(LOCATE_COST)?;
        match &mut self.image {
            Some(image) => Tables::of_segment(image, &mut context.budget, context.arch, offset),
            None => Ok(None),
        }
    }

    /// Whether the code around `address` is still what its image has there.
    #[cold]
    fn is_true_copy(
        &mut self,
        memory: &impl Memory,
        budget: &mut Budget,
        address: u64,
    ) -> Result<bool, Error> {
        let start = (address & !7)
            .saturating_sub(8)
            .max(self.record.mapping.start);
        let (mut in_memory, mut in_image) = ([0; 16], [0; 16]);
        self.read_code(memory, budget, start, &mut in_memory)?;
        Ok(self.code_in_image(start, &mut in_image)? && in_memory == in_image)
    }

    /// Without an index a lookup scans the table, which is slower but gives the same answer.
    #[inline(never)]
    fn get_index(&mut self, context: &mut Context<'_, S>) -> Result<(), Error> {
        let Some(tables) = self.record.tables else {
            return Ok(());
        };
        self.build_index(context, &tables);
        context.lacked_index |= matches!(self.record.index, Index::Missing);
        // A long scan would only use up the work that other ways need.
        let is_long = tables.index_capacity().saturating_mul(SCAN_COST) > IMMEDIATE_BUDGET as usize;
        match self.record.index {
            Index::Missing | Index::Refused if context.is_hurried && is_long => {
                Err(Error::Unreadable)
            }
            _ => Ok(()),
        }
    }

    fn build_index(&mut self, context: &mut Context<'_, S>, tables: &Tables) {
        let (Index::Missing, true, Some(cache), Some(file)) = (
            &self.record.index,
            context.may_build_index,
            context.cache,
            &mut self.image,
        ) else {
            return;
        };
        context.may_build_index = false;
        let mut error = None;
        let capacity = tables.index_capacity().min(MAX_INDEXED_FUNCTIONS);
        let index = cache.storage().new_index(capacity, |keys| {
            let built = tables.build_index(file, &mut Budget::new(INDEX_BUDGET), keys);
            error = built.err();
            built.ok()
        });
        self.record.index = match (index, error) {
            (Some(index), _) => Index::Built(index),
            (None, Some(Error::Bad | Error::Budget)) => Index::Refused,
            // Memory or the file may be there next time.
            (None, _) => return,
        };
        self.keep_record(context);
    }

    /// Eight bytes of code, or zeros where the mapping or its file has no such eight.
    pub(super) fn code(
        &mut self,
        memory: &impl Memory,
        budget: &mut Budget,
        address: u64,
    ) -> Result<[u8; 8], Error> {
        let mut bytes = [0; 8];
        self.read_code(memory, budget, address, &mut bytes)?;
        Ok(bytes)
    }

    /// As much of `bytes` as the mapping has from `address` on. The length is a multiple of eight.
    pub(super) fn read_code(
        &mut self,
        memory: &impl Memory,
        budget: &mut Budget,
        address: u64,
        bytes: &mut [u8],
    ) -> Result<(), Error> {
        let room = self.record.mapping.end.wrapping_sub(address) & !7;
        let len = room.min(bytes.len() as u64);
        let Some(bytes) = bytes
            .get_mut(..len as usize)
            .filter(|_| self.holds(address))
        else {
            return Ok(());
        };
        budget.spend(CODE_READ_COST.wrapping_add((len as u32).wrapping_mul(3)))?;
        let in_memory = |bytes: &mut [u8], budget: &mut Budget| {
            let mut places = (address..=u64::MAX).step_by(8).zip(bytes.chunks_mut(8));
            let done = places.all(|(at, word)| {
                let value = memory.read(at, 8).map(u64::to_le_bytes);
                value
                    .zip(word.first_chunk_mut())
                    .map(|(from, to)| *to = from)
                    .is_some()
            });
            budget
                .spend(if done { 0 } else { FAULT_COST })
                .map(|()| done)
        };
        // An image comes first, because in memory a uprobe may have replaced an instruction.
        let memory_first = matches!(self.record.origin, Origin::Generated | Origin::Copied(_));
        if (memory_first || self.image.is_none()) && in_memory(bytes, budget)? {
            return Ok(());
        }
        let page = address.wrapping_add(len) >> PAGE_SHIFT;
        if core::mem::replace(&mut self.code_page, page) != page {
            budget.spend(CODE_PAGE_COST)?;
        }
        match self.code_in_image(address, bytes) {
            Err(error) if memory_first || !in_memory(bytes, budget)? => Err(error),
            _ => Ok(()),
        }
    }

    /// Says whether the image has that many bytes there.
    fn code_in_image(&mut self, address: u64, bytes: &mut [u8]) -> Result<bool, Error> {
        let offset = self.file_offset(address);
        let end = offset.saturating_add(bytes.len() as u64);
        match self.image.as_mut().filter(|image| end <= image.size()) {
            Some(image) => image.read(offset, bytes).map(|()| true),
            None => Ok(false),
        }
    }
}
