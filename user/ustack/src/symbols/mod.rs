// SPDX-License-Identifier: MIT
//! From frames to names.

mod label;
mod namer;
mod resolve;

pub use crate::code::*;
pub use label::{Label, LabelId, LabelKind, Named};
pub use namer::Namer;
