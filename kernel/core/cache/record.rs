// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the cache knows of a mapping, besides its rules.

use super::super::table::{Shortcut, Tables};

/// An executable mapping. Two that are equal hold the same code at the same place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// The file offset of `start`.
    pub offset: u64,
    /// Tells the file, and this version of it, from any other.
    pub file_identity: [u64; 4],
}

/// The index of a file that has no search table.
#[derive(Clone, Default)]
pub enum Index<I> {
    /// Not built, or dropped to make room.
    #[default]
    Missing,
    /// The file is too large or too broken for one.
    Refused,
    /// Ready.
    Built(I),
}

/// Where the code of a mapping comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Not looked for yet.
    Unknown,
    /// Its file is an ELF file.
    Own,
    /// An ELF image part-way into its file. The mapping starts at this offset in the image.
    Embedded(u32),
    /// It stands in for that part of the image that is mapped before it.
    Copied(u32),
    /// No ELF image: the program may have written it, and may write it again.
    Generated,
}

/// What is known of one mapping.
#[derive(Clone)]
pub struct Record<I> {
    /// The mapping.
    pub mapping: Mapping,
    /// Where its code comes from.
    pub origin: Origin,
    /// Where its file's tables are, once found.
    pub tables: Option<Tables>,
    /// Its index, if the tables need one.
    pub index: Index<I>,
    /// The longest that its lookups have found.
    pub shortcut: Shortcut,
}

impl<I> Record<I> {
    /// Nothing known yet.
    pub const fn new(mapping: Mapping) -> Self {
        Self {
            mapping,
            origin: Origin::Unknown,
            tables: None,
            index: Index::Missing,
            shortcut: Shortcut::NONE,
        }
    }
}
