// SPDX-License-Identifier: MIT
//! Files that exist only in memory.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{memfd_create, MemfdFlags};

/// Far more than any symbol table or kernel module, and far less than a bomb would make.
const MAX_BYTES: usize = 1 << 29;

pub fn memory_file(bytes: &[u8]) -> Option<File> {
    let mut file = File::from(memfd_create("ustack", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(bytes).ok().map(|()| file)
}

/// Undoes xz, zstd or gzip.
pub fn unpacked(mut packed: &[u8]) -> Option<File> {
    // Only the pages that get written take memory.
    let mut bytes = vec![0; MAX_BYTES.min(packed.len().saturating_mul(1024))];
    let length = match packed {
        [0xfd, b'7', ..] => {
            let mut out = std::io::Cursor::new(&mut bytes[..]);
            lzma_rs::xz_decompress(&mut packed, &mut out).ok()?;
            out.position() as usize
        }
        [0x28, 0xb5, ..] => zstd_safe::decompress(&mut bytes[..], packed).ok()?,
        _ => {
            let mut decoder = flate2::read::GzDecoder::new(packed).take(bytes.len() as u64);
            std::io::copy(&mut decoder, &mut &mut bytes[..]).ok()? as usize
        }
    };
    memory_file(&bytes[..length])
}
