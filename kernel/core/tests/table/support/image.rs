// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes the smallest ELF file that holds given tables.

use super::encode::{headers, PT_GNU_EH_FRAME, PT_LOAD};
use ustack_core::arch::Arch;

/// The file offset of the code, of which the file holds no bytes.
pub const CODE: u64 = 0x10_0000;
pub const CODE_LEN: u64 = 0x10_0000;
/// The address of the code. It fits every pointer encoding.
pub const CODE_ADDRESS: u64 = 0x4000;
/// The file offset of the table.
pub const TABLE: u64 = 0x200;
/// The address of the file's first byte.
pub const BASE: u64 = 0x1000;
pub const TABLE_ADDRESS: u64 = BASE + TABLE;
/// The file offset of `.eh_frame_hdr`.
pub const HEADER: u64 = 0x180;

/// A file with an `.eh_frame`, and a header that has no search table.
pub fn with_eh_frame(arch: Arch, eh_frame: &[u8]) -> Vec<u8> {
    let header = [1, 0x33, 0xff, 0xff, (TABLE - HEADER) as u8, 0, 0, 0];
    with_header(arch, &header, eh_frame)
}

pub fn with_header(arch: Arch, header: &[u8], eh_frame: &[u8]) -> Vec<u8> {
    let mut file = image(
        arch,
        CODE_ADDRESS,
        (PT_GNU_EH_FRAME, HEADER, header.len() as u64),
        eh_frame,
    );
    file[HEADER as usize..][..header.len()].copy_from_slice(header);
    file
}

/// `entries` are the address of each function, and the offset of its FDE in `eh_frame`.
pub fn with_search_table(
    arch: Arch,
    code_address: u64,
    entries: &[(u64, u64)],
    eh_frame: &[u8],
) -> Vec<u8> {
    // After the section, and after a zero that ends it.
    let header = TABLE + eh_frame.len() as u64 + 4;
    let mut addresses = vec![TABLE_ADDRESS, BASE + header + entries.len() as u64];
    for (function, fde) in entries {
        addresses.extend([*function, TABLE_ADDRESS + fde]);
    }
    let relative = |address: u64| (address.wrapping_sub(BASE + header) as u32).to_le_bytes();
    let mut tables = [eh_frame, &[0; 4], &[1, 0x3b, 0x03, 0x3b]].concat();
    tables.extend(addresses.into_iter().flat_map(relative));
    let segment = (PT_GNU_EH_FRAME, header, 12 + 8 * entries.len() as u64);
    image(arch, code_address, segment, &tables)
}

/// A file that holds `table`, and has one more segment of this type, offset and length.
pub fn image(
    arch: Arch,
    code_address: u64,
    (kind, offset, len): (u64, u64, u64),
    table: &[u8],
) -> Vec<u8> {
    let segments = [
        [PT_LOAD, 4, 0, BASE, TABLE + table.len() as u64],
        [PT_LOAD, 5, CODE, code_address, CODE_LEN],
        [kind, 4, offset, BASE + offset, len],
    ];
    let mut file = headers(arch, 2, &segments);
    file.resize(TABLE as usize, 0);
    file.extend(table);
    file
}
