// SPDX-License-Identifier: GPL-2.0
//! A swap device that is turned off on drop.

use std::path::Path;

use ustack_ktap::{skip, Outcome};

use crate::programs;

/// Swap space in use.
pub struct Swap(&'static str);

impl Swap {
    /// Overwrites `device`, and swaps to it.
    pub fn on(device: &'static str) -> Outcome<Self> {
        if !Path::new(device).exists() {
            skip!("no {device} to swap to");
        }
        programs::shell(&format!("mkswap {device}; swapon {device}")).map(|_| Self(device))
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        if let Err(failure) = programs::output(programs::command("swapoff").arg(self.0)) {
            eprintln!("{failure}");
        }
    }
}
