// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One executable mapping, opened for a walk: its tables, its index and its code.

use super::{
    super::{
        arch::Arch,
        cache::{Admitted, Cache, Code, Index, Record, Rule, Storage, MAX_INDEX_ENTRIES},
        methods::Methods,
        table::{Budget, Error, Row, Source, Tables},
    },
    process::{Memory, Process},
    INDEX_BUDGET,
};

/// What opening a mapping costs, in budget units: the lookup, the search among the known ones,
/// and a share of the flush that a full cache needs.
const OPEN_COST: u32 = 32;
const CODE_READ_COST: u32 = 4;

/// What all the lookups of one walk share.
pub(super) struct Context<'a, S> {
    pub(super) arch: Arch,
    pub(super) methods: Methods,
    pub(super) cache: Option<Cache<'a, S>>,
    pub(super) budget: Budget,
    pub(super) may_build_index: bool,
    /// Only `.eh_frame` tells where every register is saved.
    pub(super) prefer_eh_frame: bool,
}

pub(super) struct Module<F, S: Storage> {
    record: Record<S::Index>,
    admitted: Option<Admitted>,
    pub(super) file: Option<F>,
}

impl<F: Source, S: Storage> Module<F, S> {
    /// Opens the mapping that holds `address`, which also brings its cached rules back.
    pub(super) fn open(
        process: &impl Process<File = F>,
        context: &mut Context<'_, S>,
        address: u64,
    ) -> Result<Option<Self>, Error> {
        context.budget.spend(OPEN_COST)?;
        let ticket = context.cache.map(|cache| (cache, cache.ticket()));
        let Some((mapping, file)) = process.code_at(address)? else {
            return Ok(None);
        };
        let (admitted, record) = ticket
            .map(|(cache, ticket)| cache.admit(&mapping, ticket))
            .unzip();
        let record = record.unwrap_or(Record::new(mapping));
        Ok(Some(Self {
            record,
            admitted,
            file,
        }))
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        (self.record.mapping.start..self.record.mapping.end).contains(&address)
    }

    fn file_offset(&self, address: u64) -> u64 {
        let mapping = &self.record.mapping;
        address
            .wrapping_sub(mapping.start)
            .wrapping_add(mapping.offset)
    }

    pub(super) fn keep_rule(
        &self,
        context: &Context<'_, S>,
        code: Code,
        rule: Rule,
        row: Option<&Row>,
        turn: usize,
    ) {
        if let (Some(cache), Some(admitted)) = (context.cache, self.admitted) {
            cache.insert(admitted, self.record.mapping.start, code, rule, row, turn);
        }
    }

    fn keep_record(&self, context: &Context<'_, S>) {
        if let (Some(cache), Some(admitted)) = (context.cache, self.admitted) {
            cache.update(admitted, &self.record);
        }
    }

    /// Fills `row` for the instruction at `address`, and says whether a table covers it.
    pub(super) fn row(
        &mut self,
        context: &mut Context<'_, S>,
        address: u64,
        row: &mut Row,
    ) -> Result<bool, Error> {
        let offset = self.file_offset(address);
        let Some(tables) = self.tables(context, offset)? else {
            return Ok(false);
        };
        let mut order = [Methods::SFRAME, Methods::EH_FRAME];
        if context.prefer_eh_frame {
            order = [Methods::EH_FRAME, Methods::SFRAME];
        }
        for method in order {
            if context.methods.has(method) && self.row_by(method, &tables, context, offset, row)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn row_by(
        &mut self,
        method: Methods,
        tables: &Tables,
        context: &mut Context<'_, S>,
        offset: u64,
        row: &mut Row,
    ) -> Result<bool, Error> {
        if method == Methods::EH_FRAME && tables.needs_index() {
            self.build_index(context, tables);
        }
        let Some(file) = &mut self.file else {
            return Ok(false);
        };
        if method == Methods::SFRAME {
            return tables.sframe_row(file, &mut context.budget, offset, row);
        }
        let index = match &self.record.index {
            Index::Built(index) => Some(&**index),
            _ => None,
        };
        tables.eh_frame_row(file, &mut context.budget, index, offset, row)
    }

    fn tables(
        &mut self,
        context: &mut Context<'_, S>,
        offset: u64,
    ) -> Result<Option<Tables>, Error> {
        if let Some(tables) = self.record.tables.filter(|tables| tables.covers(offset)) {
            return Ok(Some(tables));
        }
        let Some(file) = &mut self.file else {
            return Ok(None);
        };
        // "None" is not kept: it may be true only of a stray address in the segment's padding.
        let tables = Tables::locate(file, &mut context.budget, context.arch, offset)?;
        if tables.is_some() {
            self.record.tables = tables;
            self.record.index = Index::Missing;
            self.keep_record(context);
        }
        Ok(tables)
    }

    /// Without an index a lookup scans the table, which is slower but gives the same answer.
    #[inline(never)]
    fn build_index(&mut self, context: &mut Context<'_, S>, tables: &Tables) {
        let (Index::Missing, true, Some(cache), Some(file)) = (
            &self.record.index,
            context.may_build_index,
            context.cache,
            &mut self.file,
        ) else {
            return;
        };
        context.may_build_index = false;
        let mut error = None;
        let capacity = tables.index_capacity().min(MAX_INDEX_ENTRIES);
        let index = cache.storage().new_index(capacity, |words| {
            let built = tables.build_index(file, &mut Budget::new(INDEX_BUDGET), words);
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
        budget.spend(CODE_READ_COST)?;
        let offset = self.file_offset(address);
        let mut bytes = [0; 8];
        if !self.holds(address) || !self.holds(address.wrapping_add(7)) {
            return Ok(bytes);
        }
        match &mut self.file {
            // The file, because in memory a uprobe may have replaced an instruction.
            Some(file) if offset.saturating_add(8) <= file.size() => {
                file.read(offset, &mut bytes)?
            }
            Some(_) => {}
            None => bytes = memory.read(address, 8).unwrap_or(0).to_le_bytes(),
        }
        Ok(bytes)
    }
}
