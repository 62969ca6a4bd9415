// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Small ELF files whose functions each keep one frame shape from their first byte to their last.

use ustack_core::arch::Arch;

use super::encode::{headers, uleb, PT_GNU_EH_FRAME, PT_LOAD};
use super::process::{FakeProcess, File};

/// The length of every function.
pub const FUNCTION_BYTES: u64 = 16;
/// Where in a function its one call returns to.
pub const RETURN_OFFSET: u64 = 9;
/// The file offset and ELF address of the first function.
pub const CODE_OFFSET: u64 = 0x1000;
/// The DWARF number of `rbx` and of `ebx`.
pub const BX: u8 = 3;

/// How a function lays out its frame. Sizes are in words and include the return address; a slot
/// counts words down from the frame address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Its table says that it has no caller.
    Outermost,
    /// No frame pointer. It uses for data the registers that it saves.
    Fixed {
        size: u64,
        fp_slot: Option<u64>,
        bx_slot: Option<u64>,
    },
    /// A frame pointer, and a table that says so.
    Framed,
    /// A frame pointer, and no table.
    Untabled,
    /// The frame address is in `bx`, whose old value is in slot 2.
    InRegister,
    /// A signal trampoline: slots 1 to 4 hold the interrupted ip, sp, fp and `bx`.
    Signal,
    /// These call-frame instructions, and a frame of one word.
    Raw(Vec<u8>),
}

impl Shape {
    /// A fixed frame that saves nothing.
    pub const fn plain(size: u64) -> Self {
        Self::Fixed {
            size,
            fp_slot: None,
            bx_slot: None,
        }
    }

    fn instructions(&self, arch: Arch) -> Vec<u8> {
        const UNDEFINED: u8 = 0x07;
        const DEF_CFA: u8 = 0x0c;
        const OFFSET: u8 = 0x80;
        let cfa = |base, words| [vec![DEF_CFA, base], uleb(words * arch.word())].concat();
        let saved = |register: u8, slot: Option<u64>| {
            slot.map_or(vec![], |slot| {
                [vec![OFFSET | register], uleb(slot)].concat()
            })
        };
        match self {
            Self::Outermost => vec![UNDEFINED, arch.ip()],
            Self::Fixed {
                size,
                fp_slot,
                bx_slot,
            } => [
                cfa(arch.sp(), *size),
                saved(arch.fp(), *fp_slot),
                saved(BX, *bx_slot),
            ]
            .concat(),
            Self::Framed | Self::Untabled => {
                [cfa(arch.fp(), 2), saved(arch.fp(), Some(2))].concat()
            }
            Self::InRegister => [cfa(BX, 2), saved(BX, Some(2))].concat(),
            Self::Signal => [
                cfa(arch.sp(), 4),
                saved(arch.sp(), Some(2)),
                saved(arch.fp(), Some(3)),
                saved(BX, Some(4)),
            ]
            .concat(),
            Self::Raw(instructions) => instructions.clone(),
        }
    }
}

/// A library's functions and its file.
#[derive(Clone)]
pub struct Library {
    pub shapes: Vec<Shape>,
    pub file: File,
}

/// A function of a mapped library.
#[derive(Clone, Debug)]
pub struct Function {
    pub start: u64,
    pub shape: Shape,
}

impl Library {
    pub fn new(arch: Arch, shapes: Vec<Shape>, search_table: bool) -> Self {
        let file = File::new(image(arch, &shapes, search_table));
        Self { shapes, file }
    }

    /// Maps the code at `start`, in place of what was there.
    pub fn map(&self, process: &FakeProcess, start: u64) -> Vec<Function> {
        let len = (self.shapes.len() as u64 * FUNCTION_BYTES).next_multiple_of(0x1000);
        process.map_code(start, len, CODE_OFFSET, Some(self.file.clone()));
        let starts = (start..).step_by(FUNCTION_BYTES as usize);
        let functions = starts.zip(self.shapes.iter().cloned());
        functions
            .map(|(start, shape)| Function { start, shape })
            .collect()
    }
}

/// The code of every function: `nop`s around a `call *%rax`, and a trap.
pub fn function_code() -> [u8; FUNCTION_BYTES as usize] {
    let mut code = [0x90; FUNCTION_BYTES as usize];
    code[RETURN_OFFSET as usize - 2..][..2].copy_from_slice(&[0xff, 0xd0]);
    code[FUNCTION_BYTES as usize - 1] = 0xcc;
    code
}

/// The bytes of a library. File offsets and ELF addresses are the same.
pub fn image(arch: Arch, shapes: &[Shape], search_table: bool) -> Vec<u8> {
    let mut file = Writer(vec![0; CODE_OFFSET as usize]);
    file.0.extend(function_code().repeat(shapes.len()));
    let eh_frame = file.here();
    let functions = file.eh_frame(arch, shapes);
    let header = file.here();
    file.eh_frame_hdr(eh_frame, search_table.then_some(&functions));

    let segments = [
        [PT_LOAD, 4, 0, 0, CODE_OFFSET],
        [PT_LOAD, 5, CODE_OFFSET, CODE_OFFSET, eh_frame - CODE_OFFSET],
        [PT_LOAD, 4, eh_frame, eh_frame, header - eh_frame],
        [PT_GNU_EH_FRAME, 4, header, header, file.here() - header],
    ];
    let headers = headers(arch, 3, &segments);
    file.0[..headers.len()].copy_from_slice(&headers);
    file.0
}

struct Writer(Vec<u8>);

const PC_RELATIVE_I32: u8 = 0x1b;

impl Writer {
    fn here(&self) -> u64 {
        self.0.len() as u64
    }

    fn put(&mut self, size: u64, values: &[u64]) -> &mut Self {
        for value in values {
            self.0.extend(&value.to_le_bytes()[..size as usize]);
        }
        self
    }

    /// A CIE or an FDE: its length, `head`, then `tail` padded with no-ops.
    fn record(&mut self, head: &[u64], tail: &[u8]) -> u64 {
        let start = self.here();
        let len = (4 * head.len() + tail.len()).next_multiple_of(4) as u64;
        self.put(4, &[len]).put(4, head).0.extend(tail);
        self.0.resize((start + 4 + len) as usize, 0);
        start
    }

    /// Returns the address of each function that has an FDE, and of that FDE.
    fn eh_frame(&mut self, arch: Arch, shapes: &[Shape]) -> Vec<(u64, u64)> {
        let word = arch.word() as u8;
        let [ordinary, signal] = [&b"\x01zR\0"[..], b"\x01zRS\0"].map(|augmentation| {
            let factors = [1, 0x80 - word, arch.ip(), 1, PC_RELATIVE_I32];
            let after_call = [0x0c, arch.sp(), word, 0x80 | arch.ip(), 1];
            self.record(&[0], &[augmentation, &factors, &after_call].concat())
        });
        let starts = (CODE_OFFSET..).step_by(FUNCTION_BYTES as usize);
        let mut functions = vec![];
        for (start, shape) in starts.zip(shapes) {
            let cie = match shape {
                Shape::Untabled => continue,
                Shape::Signal => signal,
                _ => ordinary,
            };
            let fde = self.here();
            let head = [fde + 4 - cie, start.wrapping_sub(fde + 8), FUNCTION_BYTES];
            self.record(&head, &[vec![0], shape.instructions(arch)].concat());
            functions.push((start, fde));
        }
        self.put(4, &[0]);
        functions
    }

    fn eh_frame_hdr(&mut self, eh_frame: u64, table: Option<&Vec<(u64, u64)>>) {
        let header = self.here();
        let [count, entries] = table.map_or([0xff, 0xff], |_| [0x03, 0x3b]);
        self.0.extend([1, PC_RELATIVE_I32, count, entries]);
        self.put(4, &[eh_frame.wrapping_sub(header + 4)]);
        let Some(table) = table else { return };
        self.put(4, &[table.len() as u64]);
        for (start, fde) in table {
            self.put(4, &[start.wrapping_sub(header), fde.wrapping_sub(header)]);
        }
    }
}
