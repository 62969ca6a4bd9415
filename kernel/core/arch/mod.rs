// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What depends on the processor. Another architecture adds a module with the same items.

mod x86;
mod x86_code;

pub use x86::*;
pub use x86_code::*;
