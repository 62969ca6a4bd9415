// SPDX-License-Identifier: GPL-2.0

//! The files that stacks have named, each under a number.
//!
//! A name is never changed or freed, as any trace buffer or snapshot may hold its number. So there
//! is a limit, past which stacks spell their files out.

use super::writer::Writer;
use crate::{host::KernelAtomic, portable::atomic::Atomic};
use kernel::alloc::{flags, KBox};

const MAX_NAMES: usize = 2048;
const BUCKETS: usize = 256;
/// Of a path and a build ID together, so that a name takes 512.
const MAX_BYTES: usize = 456;

pub(super) type Identity = [u64; 4];

pub(super) struct Name {
    /// An older one of its bucket.
    next: Option<&'static Name>,
    identity: Identity,
    pub(super) number: u16,
    /// Of the path, with its escapes.
    pub(super) printed_len: u16,
    path_len: u16,
    len: u16,
    bytes: [u8; MAX_BYTES],
}

/// Holds zero, or the address of a name.
struct Link(KernelAtomic);

impl Link {
    fn get(&self) -> Option<&'static Name> {
        // SAFETY: Only `replace` writes it, and a name lasts.
        unsafe { (self.0.load() as *const Name).as_ref() }
    }

    fn replace(&self, old: Option<&Name>, new: &'static Name) -> bool {
        let address = |name: &Name| core::ptr::from_ref(name) as u64;
        self.0.replace(old.map_or(0, address), address(new))
    }
}

static COUNT: KernelAtomic = KernelAtomic::new(0);
static BY_NUMBER: [Link; MAX_NAMES] = [const { Link(KernelAtomic::new(0)) }; MAX_NAMES];
static BY_IDENTITY: [Link; BUCKETS] = [const { Link(KernelAtomic::new(0)) }; BUCKETS];

pub(super) fn hash([inode, device, changed, _]: &Identity) -> u64 {
    let mix = |hash: u64, part: &u64| (hash ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    [inode, device, changed].into_iter().fold(0, mix)
}

fn bucket(identity: &Identity) -> Option<&'static Link> {
    BY_IDENTITY.get((hash(identity) >> 32) as usize % BUCKETS)
}

impl Name {
    pub(super) fn numbered(number: usize) -> Option<&'static Self> {
        BY_NUMBER.get(number)?.get()
    }

    /// Those that the file has been given.
    #[inline(always)]
    pub(super) fn all_of(identity: &Identity) -> impl Iterator<Item = &'static Self> + use<'_> {
        core::iter::successors(bucket(identity).and_then(Link::get), |name| name.next)
            .filter(move |name| name.identity.iter().eq(identity))
    }

    /// May sleep. If two tasks add to one bucket at once, one's name is only not found again.
    #[cold]
    pub(super) fn add(identity: &Identity, path: &[u8], build_id: &[u8]) -> Option<&'static Self> {
        let (bucket, len) = (bucket(identity)?, path.len().saturating_add(build_id.len()));
        if len > MAX_BYTES || COUNT.load() >= MAX_NAMES as u64 {
            return None;
        }
        let mut printed = Writer::new(&mut []);
        printed.path(path);
        let empty = Self {
            next: None,
            identity: *identity,
            number: 0,
            printed_len: printed.len as u16,
            path_len: path.len() as u16,
            len: len as u16,
            bytes: [0; MAX_BYTES],
        };
        let mut name = KBox::new(empty, flags::GFP_KERNEL | flags::__GFP_NOWARN).ok()?;
        for (to, from) in name.bytes.iter_mut().zip(path.iter().chain(build_id)) {
            *to = *from;
        }
        let number = COUNT.add(1).wrapping_sub(1) as usize;
        let by_number = BY_NUMBER.get(number)?;
        (name.number, name.next) = (number as u16, bucket.get());
        let name: &'static Self = KBox::leak(name);
        by_number.replace(None, name);
        bucket.replace(name.next, name);
        Some(name)
    }

    pub(super) fn path(&self) -> &[u8] {
        self.bytes.get(..self.path_len.into()).unwrap_or_default()
    }

    pub(super) fn build_id(&self) -> &[u8] {
        let range = self.path_len.into()..self.len.into();
        self.bytes.get(range).unwrap_or_default()
    }
}
