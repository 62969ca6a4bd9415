// SPDX-License-Identifier: MIT
//! Finds the function that holds one frame.

use std::rc::Rc;

use super::label::{Label, LabelKind};
use crate::address::{ElfAddress, FileOffset, RuntimeAddress};
use crate::code::{demangle, ModuleId, Source};
use crate::profile::{Frame, FrameId, Tables};
use crate::text::printable;

const KERNEL_MODULE: &str = "[kernel]";
const JIT_MODULE: &str = "[jit]";
/// x86 enters interrupts and exceptions through stubs of these names.
const KERNEL_ENTRIES: [&str; 3] = ["asm_sysvec_", "asm_exc_", "asm_common_interrupt"];

pub struct Found {
    pub label: Label,
    /// The address as a disassembler shows it, and its distance from the function's start.
    pub place: Option<(u64, u64)>,
    /// The instruction in its file; for a return address, that is the call.
    pub code: Option<(ModuleId, ElfAddress)>,
    pub has_symbol: bool,
    /// The next frame was interrupted, and so is not a return address.
    pub interrupts: bool,
    /// A later look can find nothing better.
    pub is_final: bool,
}

impl Found {
    fn unplaced(name: String, module: &str, kind: LabelKind) -> Self {
        let label = Label {
            name,
            module: module.into(),
            kind,
        };
        Self {
            label,
            place: None,
            code: None,
            has_symbol: false,
            interrupts: false,
            is_final: false,
        }
    }

    fn function(name: String, module: &str, kind: LabelKind, address: u64, start: u64) -> Self {
        let place = Some((address, address.wrapping_sub(start)));
        Self {
            place,
            has_symbol: true,
            is_final: true,
            ..Self::unplaced(name, module, kind)
        }
    }

    pub fn sources(&self, tables: &Tables) -> Vec<Source> {
        self.code
            .map(|(module, address)| tables.modules.sources(module, address))
            .unwrap_or_default()
    }
}

pub fn find(tables: &Tables, id: FrameId, is_return: bool) -> Found {
    // A return address follows its call, which may have been its function's last instruction.
    let step = u64::from(is_return);
    match &tables.frames[id] {
        &Frame::File { module, offset } => match tables
            .jit
            .in_dump(module, FileOffset(offset.0.wrapping_sub(step)))
        {
            Some((start, distance, name)) => Found::function(
                name,
                JIT_MODULE,
                LabelKind::User,
                start.0.wrapping_add(distance + step),
                start.0,
            ),
            None => in_file(tables, module, offset, step),
        },
        &Frame::Kernel(address) => in_kernel(tables, address, step),
        &Frame::Anonymous { pid, address } => match tables
            .jit
            .find(pid, RuntimeAddress(address.0.wrapping_sub(step)))
        {
            Some((start, name)) => Found {
                is_final: false,
                ..Found::function(name, JIT_MODULE, LabelKind::User, address.0, start.0)
            },
            None => Found::unplaced(format!("{:#x}", address.0), "[unknown]", LabelKind::User),
        },
        Frame::KernelFunction(name) => Found {
            has_symbol: true,
            ..Found::unplaced(name.to_string(), KERNEL_MODULE, LabelKind::Kernel)
        },
    }
}

fn in_file(tables: &Tables, id: ModuleId, offset: FileOffset, step: u64) -> Found {
    let module = tables.modules.name(id);
    if let Some(source) = tables.modules.named(id, offset).and_then(<[_]>::last) {
        let code = Some((id, ElfAddress(offset.0)));
        let has_symbol = !source.function.starts_with(&format!("{module}:fn_"));
        return Found {
            code,
            has_symbol,
            is_final: true,
            ..Found::unplaced(source.function.clone(), &module, LabelKind::User)
        };
    }
    let find = || {
        let (elf, mut inside) = tables
            .modules
            .code(id, FileOffset(offset.0.checked_sub(step)?))?;
        // An embedded image has no lines, and must not get those of the file around it.
        let is_own = tables
            .modules
            .elf(id)
            .is_some_and(|own| Rc::ptr_eq(&own, &elf));
        let address = inside.0.checked_add(step)?;
        let code = elf.unwind_table.function(inside);
        // Nothing called a signal trampoline: the kernel planted its very address.
        let interrupts = code.is_some_and(|code| code.value.is_signal_trampoline);
        if interrupts {
            inside.0 = address;
        }
        let symbol = elf.symbol(inside);
        let (start, name) = match symbol {
            Some(symbol) => (symbol.start, demangle(elf.name(symbol))),
            None => code.map(|code| (code.start, format!("{module}:fn_{:x}", code.start.0)))?,
        };
        Some(Found {
            interrupts,
            code: is_own.then_some((id, inside)),
            has_symbol: symbol.is_some(),
            ..Found::function(name, &module, LabelKind::User, address, start.0)
        })
    };
    find().unwrap_or_else(|| {
        Found::unplaced(
            format!("{module}+{:#x}", offset.0),
            &module,
            LabelKind::User,
        )
    })
}

fn in_kernel(tables: &Tables, address: RuntimeAddress, step: u64) -> Found {
    let symbols = tables.kernel.symbols();
    let inside = RuntimeAddress(address.0.wrapping_sub(step));
    let call = symbols.find(inside);
    // No call is made from the padding before a function, so that address was planted.
    let is_padding = call.is_some_and(|symbol| symbol.name.starts_with("__pfx_"));
    let symbol = if is_padding {
        symbols.find(address)
    } else {
        call
    };
    let recorded = tables.kernel.modules.at(inside);
    let symbol = symbol.filter(|symbol| {
        symbol.is_code && recorded.is_none_or(|module| module.name == symbol.module)
    });
    let function = |name, module: &str, start: RuntimeAddress| {
        Found::function(name, module, LabelKind::Kernel, address.0, start.0)
    };
    match (symbol, recorded) {
        (Some(symbol), _) => {
            let module = if symbol.module.is_empty() {
                KERNEL_MODULE
            } else {
                symbol.module
            };
            Found {
                interrupts: KERNEL_ENTRIES
                    .iter()
                    .any(|entry| symbol.name.starts_with(entry)),
                ..function(
                    demangle(symbol.name.as_bytes()),
                    &printable(module.as_bytes()),
                    symbol.start,
                )
            }
        }
        (None, Some(module)) => match module.find(inside) {
            Some((start, name)) => function(name, &module.name, start),
            None => Found::unplaced(
                format!(
                    "{}+{:#x}",
                    module.name,
                    address.0.wrapping_sub(module.start.0)
                ),
                &module.name,
                LabelKind::Kernel,
            ),
        },
        (None, None) => Found::unplaced(
            format!("{:#x}", address.0),
            KERNEL_MODULE,
            LabelKind::Kernel,
        ),
    }
}
