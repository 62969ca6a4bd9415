// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The set of unwind methods, and its text form in `kernel.unwind_user_methods`.

/// A set of unwind methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Methods(u8);

impl Methods {
    /// `.sframe` tables.
    pub const SFRAME: Self = Self(1);
    /// `.eh_frame` tables.
    pub const EH_FRAME: Self = Self(2);
    /// The frame pointer.
    pub const FP: Self = Self(4);
    /// The default.
    pub const ALL: Self = Self(7);

    /// In the order in which they are tried.
    const NAMES: [(&'static str, Self); 3] = [
        ("sframe", Self::SFRAME),
        ("eh_frame", Self::EH_FRAME),
        ("fp", Self::FP),
    ];

    /// The set as a number, to keep in an atomic.
    pub const fn bits(self) -> u64 {
        self.0 as u64
    }

    /// The inverse of [`Methods::bits`].
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits as u8 & Self::ALL.0)
    }

    /// Whether `method` is in the set.
    pub const fn has(self, method: Self) -> bool {
        self.0 & method.0 != 0
    }

    /// Reads names between spaces or commas. Fails on an unknown name, and on none at all.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut bits = 0;
        let given = text.split(|byte| byte.is_ascii_whitespace() || *byte == b',');
        for wanted in given.filter(|wanted| !wanted.is_empty()) {
            let (_, method) = Self::NAMES
                .iter()
                .find(|(name, _)| name.as_bytes() == wanted)?;
            bits |= method.0;
        }
        (bits != 0).then_some(Self(bits))
    }

    /// The names with a space between them.
    pub fn text(self) -> impl Iterator<Item = u8> {
        Self::NAMES
            .iter()
            .filter(move |(_, method)| self.has(*method))
            .flat_map(|(name, _)| core::iter::once(b' ').chain(name.bytes()))
            .skip(1)
    }
}
