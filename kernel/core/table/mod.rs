// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the unwind rule for an instruction in the ELF file that holds it.
//!
//! Any local user controls these bytes, and can change them between two reads. Code is named by
//! its file offset throughout; ELF addresses do not leave this module.

mod row;
mod source;

pub use row::{Cfa, Expression, Register, Row};
pub use source::{Budget, Error, Source};
