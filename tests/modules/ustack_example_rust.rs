// SPDX-License-Identifier: GPL-2.0

//! The smallest tracer: it logs the user stack of the program that loads it.

#![forbid(unsafe_code)]

use kernel::{
    prelude::*,
    unwind::{Cookie, Registration, Stack, Tracer},
};

module! {
    type: Example,
    name: "ustack_example_rust",
    description: "Logs the user stack of the program that loads it",
    license: "GPL",
}

struct Printer;

impl Tracer for Printer {
    fn stack_ready(&self, stack: &Stack<'_>, cookie: Cookie) {
        for address in stack.frames() {
            pr_info!("stack {:x}: {:#x}\n", cookie.0, address);
        }
    }
}

struct Example {
    _printer: Registration<Printer>,
}

impl kernel::Module for Example {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let printer = Registration::new(Printer)?;
        let cookie = printer.request()?.cookie();
        pr_info!("requested {:x}\n", cookie.0);
        Ok(Self { _printer: printer })
    }
}
