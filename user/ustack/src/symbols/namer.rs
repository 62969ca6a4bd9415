// SPDX-License-Identifier: MIT
//! Names frames and stacks. Every frame gets a name, if only its address.

use rustc_hash::FxHashMap;

use super::{demangle, ModuleId};
use crate::address::{FileOffset, RuntimeAddress};
use crate::intern::Interner;
use crate::profile::{Context, Cut, Fate, Frame, FrameId, StackId, Tables};
use crate::text::printable;

pub type LabelId = u32;

const KERNEL_MODULE: &str = "[kernel]";

/// One element of a call path. Its text is [printable](crate::text::printable).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub name: String,
    pub module: String,
    pub kind: LabelKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LabelKind {
    User,
    Kernel,
    /// Stands for frames that are not there.
    Gap,
    /// Not code: a thread, a cgroup or the like.
    Group,
}

#[derive(Clone, Copy, Debug)]
pub struct Named {
    pub label: LabelId,
    /// The address as a disassembler shows it, and its distance from the function's start.
    /// `None` if no function is known.
    pub place: Option<(u64, u64)>,
    /// The next frame was interrupted, and so is not a return address.
    interrupts: bool,
    /// A later look may find a better name.
    provisional: bool,
}

#[derive(Default)]
pub struct Namer {
    labels: Interner<Label>,
    /// By frame, and by whether it is a return address.
    named: FxHashMap<(FrameId, bool), Named>,
    outermost: FxHashMap<(FrameId, bool), bool>,
}

impl std::ops::Index<LabelId> for Namer {
    type Output = Label;

    fn index(&self, id: LabelId) -> &Label {
        &self.labels[id]
    }
}

impl Namer {
    /// Looks again for the names that could not be found so far.
    pub fn refresh(&mut self, tables: &Tables) {
        tables.modules.retry();
        tables.jit.retry();
        tables.kernel.retry();
        self.named.retain(|_, named| !named.provisional);
        self.outermost.retain(|_, outermost| *outermost);
    }

    pub fn label(
        &mut self,
        name: impl Into<String>,
        module: impl Into<String>,
        kind: LabelKind,
    ) -> LabelId {
        self.labels.intern(Label {
            name: name.into(),
            module: module.into(),
            kind,
        })
    }

    /// Orders paths by their text, which unlike their ids is the same in every run.
    pub fn compare(&self, a: &[LabelId], b: &[LabelId]) -> std::cmp::Ordering {
        match a.iter().zip(b).find(|(a, b)| a != b) {
            Some((&a, &b)) => self[a].cmp(&self[b]),
            None => a.len().cmp(&b.len()),
        }
    }

    /// The frames of a stack, innermost first.
    pub fn stack<'a>(
        &'a mut self,
        tables: &'a Tables,
        stack: StackId,
    ) -> impl Iterator<Item = Named> + 'a {
        let mut is_return = false;
        tables.stacks[stack].iter().map(move |&frame| {
            let named = self.frame(tables, frame, is_return);
            is_return = !named.interrupts;
            named
        })
    }

    /// The innermost frame of a sample, in the kernel or not.
    pub fn leaf(&mut self, tables: &Tables, context: &Context) -> Option<Named> {
        let frame = tables.stacks[context.kernel]
            .first()
            .or(tables.stacks[context.user].first())?;
        Some(self.frame(tables, *frame, false))
    }

    /// The fate of a sample's user stack; never [`Fate::Unjudged`].
    pub fn fate(&mut self, tables: &Tables, context: &Context) -> Fate {
        if context.fate != Fate::Unjudged {
            return context.fate;
        }
        let frames = &tables.stacks[context.user];
        let Some(&last) = frames.last() else {
            return Fate::Missing;
        };
        let is_return = frames.len() > 1;
        let is_outermost = self.outermost.entry((last, is_return)).or_insert_with(|| {
            let Frame::File { module, offset } = tables.frames[last] else {
                return false;
            };
            tables.modules.elf(module).is_some_and(|elf| {
                let call = FileOffset(offset.0.wrapping_sub(is_return.into()));
                elf.segments
                    .elf_address(call)
                    .is_some_and(|call| elf.is_outermost(call))
            })
        });
        if *is_outermost {
            Fate::Whole
        } else {
            Fate::Cut(Cut::Unknown)
        }
    }

    /// What stands in for the outer part of a user stack that is not whole.
    pub fn gap(&mut self, tables: &Tables, context: &Context) -> Option<LabelId> {
        let name = match self.fate(tables, context) {
            Fate::Cut(Cut::Unknown) => "[cut]".into(),
            Fate::Cut(reason) => format!("[cut: {}]", reason.name()),
            Fate::Pending => "[stack pending]".into(),
            Fate::Missing => "[stack missing]".into(),
            Fate::NotRecorded => "[stack not recorded]".into(),
            Fate::Whole | Fate::KernelOnly | Fate::Unjudged => return None,
        };
        Some(self.label(name, "", LabelKind::Gap))
    }

    /// The function with the offset in it, as in `main+0x1f`.
    pub fn with_offset(&self, named: Named) -> String {
        let name = &self[named.label].name;
        named
            .place
            .map_or(name.clone(), |(_, offset)| format!("{name}+{offset:#x}"))
    }

    fn frame(&mut self, tables: &Tables, id: FrameId, is_return: bool) -> Named {
        if let Some(&named) = self.named.get(&(id, is_return)) {
            return named;
        }
        // A return address follows its call, which may have been its function's last instruction.
        let step = u64::from(is_return);
        let named = match &tables.frames[id] {
            &Frame::File { module, offset } => self.in_file(tables, module, offset, step),
            &Frame::Kernel(address) => self.in_kernel(tables, address, step),
            &Frame::Anonymous { pid, address } => {
                let named = match tables
                    .jit
                    .find(pid, RuntimeAddress(address.0.wrapping_sub(step)))
                {
                    Some((start, name)) => {
                        self.function(name, "[jit]", LabelKind::User, address.0, start.0)
                    }
                    None => {
                        self.unplaced(format!("{:#x}", address.0), "[unknown]", LabelKind::User)
                    }
                };
                Named {
                    provisional: true,
                    ..named
                }
            }
            Frame::KernelFunction(name) => {
                self.unplaced(name.to_string(), KERNEL_MODULE, LabelKind::Kernel)
            }
        };
        self.named.insert((id, is_return), named);
        named
    }

    fn in_file(&mut self, tables: &Tables, id: ModuleId, offset: FileOffset, step: u64) -> Named {
        let module = tables.modules.name(id);
        let find = || {
            let elf = tables.modules.elf(id)?;
            let mut inside = elf
                .segments
                .elf_address(FileOffset(offset.0.checked_sub(step)?))?;
            let address = inside.0.checked_add(step)?;
            let code = elf.unwind_table.function(inside);
            // Nothing called a signal trampoline: the kernel planted its very address.
            let interrupts = code.is_some_and(|code| code.value.is_signal_trampoline);
            if interrupts {
                inside.0 = address;
            }
            let (start, name) = match elf.symbol(inside) {
                Some(symbol) => (symbol.start, demangle(elf.name(symbol))),
                None => code.map(|code| (code.start, format!("{module}:fn_{:x}", code.start.0)))?,
            };
            Some((name, address, start.0, interrupts))
        };
        match find() {
            Some((name, address, start, interrupts)) => Named {
                interrupts,
                ..self.function(name, &module, LabelKind::User, address, start)
            },
            None => self.unplaced(
                format!("{module}+{:#x}", offset.0),
                &module,
                LabelKind::User,
            ),
        }
    }

    fn in_kernel(&mut self, tables: &Tables, address: RuntimeAddress, step: u64) -> Named {
        let symbols = tables.kernel.symbols();
        let call = symbols.find(RuntimeAddress(address.0.wrapping_sub(step)));
        // No call is made from the padding before a function, so that address was planted.
        let is_padding = call.is_some_and(|symbol| symbol.name.starts_with("__pfx_"));
        let symbol = if is_padding {
            symbols.find(address)
        } else {
            call
        };
        let Some(symbol) = symbol.filter(|symbol| symbol.is_code) else {
            return self.unplaced(
                format!("{:#x}", address.0),
                KERNEL_MODULE,
                LabelKind::Kernel,
            );
        };
        let module = if symbol.module.is_empty() {
            KERNEL_MODULE
        } else {
            symbol.module
        };
        let (name, module) = (
            demangle(symbol.name.as_bytes()),
            printable(module.as_bytes()),
        );
        let named = self.function(name, &module, LabelKind::Kernel, address.0, symbol.start.0);
        // x86 enters interrupts and exceptions through stubs of these names.
        let entries = ["asm_sysvec_", "asm_exc_", "asm_common_interrupt"];
        Named {
            interrupts: entries.iter().any(|entry| symbol.name.starts_with(entry)),
            ..named
        }
    }

    fn function(
        &mut self,
        name: String,
        module: &str,
        kind: LabelKind,
        address: u64,
        start: u64,
    ) -> Named {
        let place = Some((address, address.wrapping_sub(start)));
        Named {
            place,
            provisional: false,
            ..self.unplaced(name, module, kind)
        }
    }

    fn unplaced(&mut self, name: String, module: &str, kind: LabelKind) -> Named {
        Named {
            label: self.label(name, module, kind),
            place: None,
            interrupts: false,
            provisional: true,
        }
    }
}
