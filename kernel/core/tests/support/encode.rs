// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes DWARF's numbers and ELF's headers.

use ustack_core::arch::Arch;

pub const PT_LOAD: u64 = 1;
pub const PT_GNU_EH_FRAME: u64 = 0x6474_e550;

pub fn uleb(value: u64) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], uleb(value >> 7)].concat(),
    }
}

pub fn sleb(value: i64) -> Vec<u8> {
    match value {
        -0x40..0x40 => vec![value as u8 & 0x7f],
        _ => [vec![value as u8 | 0x80], sleb(value >> 7)].concat(),
    }
}

/// The start of an ELF file of this type. A segment is its type, flags, offset, address and length.
pub fn headers(arch: Arch, kind: u64, segments: &[[u64; 5]]) -> Vec<u8> {
    let word = arch.word() as usize;
    let (class, machine, header_size, segment_size) = match arch {
        Arch::X86_64 => (2, 62, 64, 56),
        Arch::I386 => (1, 3, 52, 32),
    };
    let mut fields = vec![(0, 8), (kind, 2), (machine, 2), (1, 4), (0, word)];
    fields.extend([(header_size, word), (0, word), (0, 4), (header_size, 2)]);
    fields.extend([(segment_size, 2), (segments.len() as u64, 2), (0, 6)]);
    for &[kind, flags, offset, address, len] in segments {
        fields.push((kind, 4));
        fields.extend((arch == Arch::X86_64).then_some((flags, 4)));
        fields.extend([offset, address, address, len, len].map(|value| (value, word)));
        fields.extend((arch == Arch::I386).then_some((flags, 4)));
        fields.push((1, word));
    }
    let mut file = vec![0x7f, b'E', b'L', b'F', class, 1, 1, 0];
    for (value, size) in fields {
        file.extend(&u64::to_le_bytes(value)[..size]);
    }
    file
}
