// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes `.eh_frame` entries by hand.

use crate::support::file::Segment;
use crate::support::image::{self, CODE, CODE_ADDRESS};
use ustack_core::arch::Arch;
use ustack_core::table::{Error, Row};

/// `DW_CFA_def_cfa rsp, 8; DW_CFA_offset rip, -8`
pub const AFTER_CALL: [u8; 5] = [0x0c, 7, 8, 0x90, 1];

/// An `.eh_frame`. Each FDE uses the CIE before it.
#[derive(Default)]
pub struct Section {
    pub bytes: Vec<u8>,
    /// Write 64-bit lengths.
    pub long: bool,
    cie: usize,
}

impl Section {
    /// A section whose CIE has 32-bit absolute addresses and runs `program`.
    pub fn with_cie(program: &[u8]) -> Self {
        let mut section = Self::default();
        section.cie(&[b"\x01zR\0\x01\x78\x10\x01\x03", program].concat());
        section
    }

    fn entry(&mut self, is_cie: bool, fields: &[u8]) -> &mut Self {
        let len = fields.len() as u64 + 4;
        match self.long {
            true => self
                .bytes
                .extend([0xff; 4].into_iter().chain(len.to_le_bytes())),
            false => self.bytes.extend((len as u32).to_le_bytes()),
        }
        let id = if is_cie {
            0
        } else {
            self.bytes.len() - self.cie
        };
        self.bytes.extend((id as u32).to_le_bytes());
        self.bytes.extend(fields);
        self
    }

    /// `fields` start with the version.
    pub fn cie(&mut self, fields: &[u8]) -> &mut Self {
        self.cie = self.bytes.len();
        self.entry(true, fields)
    }

    /// `fields` start with the function's address.
    pub fn raw_fde(&mut self, fields: &[u8]) -> &mut Self {
        self.entry(false, fields)
    }

    /// An FDE with 32-bit absolute addresses, for `len` bytes from `start` into the code.
    pub fn fde(&mut self, start: u32, len: u32, program: &[u8]) -> &mut Self {
        let address = (CODE_ADDRESS as u32 + start).to_le_bytes();
        self.raw_fde(&[&address[..], &len.to_le_bytes(), &[0], program].concat())
    }

    pub fn row(&self, arch: Arch, into_code: u64) -> Result<Option<Row>, Error> {
        row_of(&image::with_eh_frame(arch, &self.bytes), arch, into_code)
    }
}

pub fn row_of(image: &[u8], arch: Arch, into_code: u64) -> Result<Option<Row>, Error> {
    let mut segment = Segment::locate(image, arch, CODE)?.unwrap();
    segment.eh_frame(CODE + into_code)
}
