// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Does all that a walk may do to a file, and checks what must hold whatever its bytes.

use super::file::{File, Segment};
use super::oracle::Patterned;
use ustack_core::arch::Arch;
use ustack_core::table::{Cfa, Error, Expression, Register, Row};

pub fn evaluate(
    file: &mut File<'_>,
    units: u32,
    arch: Arch,
    expression: Expression,
    initial: Option<u64>,
) -> Result<u64, Error> {
    file.metered(units, |file, budget| {
        expression.evaluate(file, budget, arch, initial, &mut Patterned(arch))
    })
}

/// Looks up each of `codes`, with `units` for each step. Returns how many rows were found.
pub fn probe(bytes: &[u8], arch: Arch, codes: &[u64], units: u32) -> usize {
    let Ok(Some(mut segment)) = Segment::locate_within(File::new(bytes), arch, codes[0], units)
    else {
        return 0;
    };
    assert!(segment.tables.covers(codes[0]));
    assert!(segment.tables.index_capacity() <= bytes.len() / 16);
    let mut rows = vec![segment.eh_frame(codes[0])];
    // If this fails, the lookups scan.
    let _ = segment.prepare();
    for &code in codes {
        rows.extend([segment.eh_frame(code), segment.sframe(code)]);
    }
    assert!(!rows.contains(&Err(Error::Unreadable)));
    let rows: Vec<Row> = rows.into_iter().flatten().flatten().collect();
    for row in &rows {
        assert!(row.return_column <= arch.ip() && row.to_function_end > 0);
        assert!(
            row.into_row <= row.into_function
                && (1..=row.to_function_end).contains(&row.to_row_end)
        );
        let untracked = &row.registers[arch.ip() as usize + 1..];
        assert!(untracked.iter().all(|rule| *rule == Register::Same));
        for expression in expressions(row) {
            let value = evaluate(&mut segment.file, units, arch, expression, Some(64));
            assert_eq!(value, value.map(|value| arch.wrap(value)));
        }
    }
    rows.len()
}

pub fn expressions(row: &Row) -> impl Iterator<Item = Expression> + '_ {
    let cfa = match row.cfa {
        Cfa::Expression(expression) => Some(expression),
        _ => None,
    };
    let registers = row.registers.iter().filter_map(|rule| match rule {
        Register::Expression(expression) | Register::AtExpression(expression) => Some(*expression),
        _ => None,
    });
    registers.chain(cfa)
}
