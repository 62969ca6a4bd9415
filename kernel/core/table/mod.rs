// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the unwind rule for an instruction in the ELF file that holds it.
//!
//! Any local user controls these bytes, and can change them between two reads. Code is named by
//! its file offset throughout; ELF addresses do not leave this module.

mod build_id;
mod cfi;
mod eh_frame;
mod eh_frame_hdr;
mod elf;
mod expression;
mod index;
mod op;
mod pointer;
mod reader;
mod row;
mod search;
mod sframe;
mod short;
mod shortcut;
mod source;
mod tables;

pub use build_id::build_id;
pub use elf::{place, Placed};
pub use expression::Machine;
pub use row::{Cfa, Expression, Register, Row};
pub use shortcut::Shortcut;
pub use source::{Budget, Error, Source};
pub use tables::Tables;
