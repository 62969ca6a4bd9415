// SPDX-License-Identifier: GPL-2.0 OR MIT

//! gimli's answers, in our terms.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, EvaluationResult, LittleEndian,
    Location, Operation, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
    UnwindTableRow, Value,
};
use std::ops::Range;
use ustack_core::arch::Arch;
use ustack_core::table::{Cfa, Error, Expression, Machine, Register, Row};

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Fde<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

pub fn encoding(arch: Arch) -> gimli::Encoding {
    gimli::Encoding {
        address_size: arch.word() as u8,
        format: gimli::Format::Dwarf32,
        version: 4,
    }
}

pub struct Oracle<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
    arch: Arch,
    file_offset: u64,
}

/// The addresses that a row holds for, and the row at the first: `None` if ours cannot hold it.
pub type Span = (Range<u64>, Option<Row>);

impl<'a> Oracle<'a> {
    pub fn new(arch: Arch, eh_frame: &'a [u8], file_offset: u64, address: u64) -> Self {
        let mut section = EhFrame::new(eh_frame, LittleEndian);
        section.set_address_size(arch.word() as u8);
        Self {
            section,
            bases: BaseAddresses::default().set_eh_frame(address),
            arch,
            file_offset,
        }
    }

    pub fn functions(&self) -> gimli::Result<Vec<Fde<'a>>> {
        let mut functions = Vec::new();
        for entry in self.section.entries(&self.bases) {
            if let CieOrFde::Fde(partial) = entry? {
                functions.push(partial.parse(EhFrame::cie_from_offset)?);
            }
        }
        Ok(functions)
    }

    /// The rows of `fde`, up to any instruction that gimli refuses.
    pub fn rows(&self, fde: &Fde<'a>, context: &mut UnwindContext<usize>) -> Vec<Span> {
        let mut spans = Vec::new();
        let Ok(mut table) = fde.rows(&self.section, &self.bases, context) else {
            return spans;
        };
        while let Ok(Some(row)) = table.next_row() {
            let addresses = row.start_address()..row.end_address().min(fde.end_address());
            if !addresses.is_empty() {
                spans.push((addresses, self.translate(fde, row)));
            }
        }
        spans
    }

    fn translate(&self, fde: &Fde<'a>, theirs: &UnwindTableRow<usize>) -> Option<Row> {
        let number = |register: gimli::Register| u8::try_from(register.0).unwrap_or(u8::MAX);
        let into_function = theirs.start_address() - fde.initial_address();
        let mut row = Row {
            return_column: number(fde.cie().return_address_register()),
            signal_frame: fde.is_signal_trampoline(),
            into_function,
            to_function_end: fde.len() - into_function,
            to_row_end: theirs.end_address().min(fde.end_address()) - theirs.start_address(),
            ..Row::EMPTY
        };
        row.cfa = match *theirs.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register(number(register), offset.try_into().ok()?)
            }
            CfaRule::Expression(expression) => match self.fold(expression)? {
                Register::Register(number, offset) => Cfa::Register(number, offset),
                Register::AtRegister(number, offset) => Cfa::AtRegister(number, offset),
                _ => Cfa::Expression(self.place(expression)?),
            },
        };
        for column in 0..=self.arch.ip() {
            row.registers[column as usize] = match theirs.register(gimli::Register(column.into())) {
                None | Some(RegisterRule::SameValue) => Register::Same,
                Some(RegisterRule::Undefined) => Register::Undefined,
                Some(RegisterRule::Offset(offset)) => Register::AtCfa(offset.try_into().ok()?),
                Some(RegisterRule::ValOffset(offset)) => Register::Cfa(offset.try_into().ok()?),
                Some(RegisterRule::Register(other)) => Register::Register(number(other), 0),
                Some(RegisterRule::ValExpression(expression)) => self.fold(expression)?,
                Some(RegisterRule::Expression(expression)) => match self.fold(expression)? {
                    Register::Register(number, offset) => Register::AtRegister(number, offset),
                    _ => Register::AtExpression(self.place(expression)?),
                },
                Some(_) => return None,
            };
        }
        Some(row)
    }

    fn place(&self, expression: UnwindExpression<usize>) -> Option<Expression> {
        Some(Expression {
            offset: (self.file_offset + expression.offset as u64) as u32,
            len: expression.length.try_into().ok()?,
        })
    }

    /// The rule whose value is `expression`, with `bregN` and `bregN; deref` held by value.
    fn fold(&self, expression: UnwindExpression<usize>) -> Option<Register> {
        let unfolded = Register::Expression(self.place(expression)?);
        let mut bytes = expression.get(&self.section).ok()?.0;
        if !matches!(bytes.first(), Some(0x70..=0x8f)) {
            return Some(unfolded);
        }
        let Ok(Operation::RegisterOffset {
            register, offset, ..
        }) = Operation::parse(&mut bytes, encoding(self.arch))
        else {
            return Some(unfolded);
        };
        Some(match (i32::try_from(offset), bytes.slice()) {
            (Ok(offset), []) => Register::Register(register.0 as u8, offset),
            (Ok(offset), [0x06]) => Register::AtRegister(register.0 as u8, offset),
            _ => unfolded,
        })
    }
}

/// `row`, as it is `distance` bytes further into the function.
pub fn further(row: &Row, distance: u64) -> Row {
    Row {
        into_function: row.into_function + distance,
        to_function_end: row.to_function_end - distance,
        into_row: row.into_row + distance,
        to_row_end: row.to_row_end - distance,
        ..row.clone()
    }
}

/// Registers and memory whose values follow from their names.
pub struct Patterned(pub Arch);

impl Machine for Patterned {
    fn register(&mut self, number: u8) -> Result<u64, Error> {
        if number > self.0.ip() {
            return Err(Error::Unreadable);
        }
        Ok(0x1000 * (u64::from(number) + 1) + 11)
    }

    fn read(&mut self, address: u64, size: u8) -> Result<u64, Error> {
        assert!((1..=self.0.word()).contains(&size.into()));
        assert_eq!(address, self.0.wrap(address));
        Ok(!address & (u64::MAX >> (64 - 8 * size)))
    }
}

/// The value of an expression on a [`Patterned`] machine, if it has a plain one.
pub fn evaluate(arch: Arch, bytes: &[u8], initial: Option<u64>) -> Option<u64> {
    let mut machine = Patterned(arch);
    let mut evaluation =
        gimli::Expression(Bytes::new(bytes, LittleEndian)).evaluation(encoding(arch));
    evaluation.set_max_iterations(1000);
    if let Some(value) = initial {
        evaluation.set_initial_value(value);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = machine.register(register.0.try_into().ok()?).ok()?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            EvaluationResult::RequiresMemory {
                address,
                size: size @ 1..,
                ..
            } if u64::from(size) <= arch.word() => {
                let value = machine.read(arch.wrap(address), size).ok()?;
                evaluation.resume_with_memory(Value::Generic(value))
            }
            _ => return None,
        };
    }
    match evaluation.result().first()?.location {
        Location::Address { address } => Some(arch.wrap(address)),
        _ => None,
    }
}
