// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What depends on the processor. A port adds a module with the same items, and selects it here.

mod x86;

pub use x86::*;
