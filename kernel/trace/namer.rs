// SPDX-License-Identifier: GPL-2.0

//! Finds the file and the offset of each frame of one stack.

use super::{
    names::{self, Identity, Name},
    text::Place,
};
use crate::{
    portable::table::{self, Budget, Error},
    walk::{
        file::File,
        source::Image,
        task::{Allowance, UserTask},
        vma::{Backing, Vma},
    },
};
use kernel::{bindings, prelude::*};

/// How many files of one stack are remembered, so that their build IDs are not written again.
const MAX_KNOWN_FILES: usize = 16;
/// How many of its mappings are, so that they are not looked up again.
const MAX_KNOWN_MAPPINGS: usize = 4;
const MAX_BUILD_ID: usize = 32;
/// The work of finding all the build IDs of one stack. A real file takes about 3,000.
const BUILD_IDS_BUDGET: u32 = 400_000;

/// A mapping of a file. All zero is none.
#[derive(Clone, Copy, Default)]
struct Span {
    start: u64,
    len: u64,
    offset: u64,
    name: Option<&'static Name>,
}

impl Span {
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }

    fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

/// For a name, in the place that its number picks: the state in which it was last a file's path.
/// To find a path would cost as much as all else.
pub(super) type Stamps = [u64; STAMPS];
const STAMPS: usize = 32;

fn stamp_of<'a>(stamps: &'a mut Stamps, name: &Name) -> Option<&'a mut u64> {
    stamps.get_mut(usize::from(name.number) % STAMPS)
}

pub(super) struct Namer<'a> {
    task: &'a UserTask,
    scratch: &'a mut [u8],
    stamps: &'a mut Stamps,
    build_id: [u8; MAX_BUILD_ID],
    budget: Budget,
    /// The previous frame's mapping, if it had a path.
    previous: Span,
    named: [Span; MAX_KNOWN_MAPPINGS],
    named_count: usize,
    /// Their hashes.
    known_files: [u64; MAX_KNOWN_FILES],
    known_count: usize,
}

fn path_of<'a>(file: &File, scratch: &'a mut [u8]) -> Option<&'a [u8]> {
    let size = c_int::try_from(scratch.len()).ok()?;
    // SAFETY: The file is valid, and so is `scratch` for `size` bytes.
    let path = unsafe { bindings::unwind_shim_path(file.as_ptr(), scratch.as_mut_ptr(), size) };
    let path = scratch.get((path as usize).checked_sub(scratch.as_ptr() as usize)?..)?;
    path.split(|byte| *byte == 0).next()
}

impl<'a> Namer<'a> {
    #[inline(always)]
    pub(super) fn new(
        task: &'a UserTask,
        (scratch, stamps): (&'a mut [u8], &'a mut Stamps),
    ) -> Self {
        Self {
            task,
            scratch,
            stamps,
            build_id: Default::default(),
            budget: Budget::new(BUILD_IDS_BUDGET),
            previous: Span::default(),
            named: Default::default(),
            named_count: 0,
            known_files: Default::default(),
            known_count: 0,
        }
    }

    #[inline(always)]
    pub(super) fn place(&mut self, address: u64, is_return: bool) -> Place<'_> {
        // A call can be the last instruction of a mapping.
        let instruction = address.wrapping_sub(is_return.into());
        if self.previous.holds(instruction) {
            return Place::SameFile(self.previous.file_offset(address));
        }
        let known = self.named.iter().find(|span| span.holds(instruction));
        self.previous = known.copied().unwrap_or_default();
        match self.previous.name {
            Some(name) => Place::Named {
                name,
                offset: self.previous.file_offset(address),
                with_id: false,
            },
            None => self
                .look_up(address, instruction)
                .unwrap_or(Place::Address(address)),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, address: u64, instruction: u64) -> Option<Place<'_>> {
        // Without waiting, or a stuck task could keep an instance from being removed.
        let vma = Vma::at(self.task, instruction, false).ok()??;
        let mut span = Span {
            start: vma.start,
            len: vma.end.wrapping_sub(vma.start),
            offset: vma.offset,
            name: None,
        };
        let offset = span.file_offset(address);
        let file = match vma.backing {
            Backing::File(file) => file,
            Backing::Vdso(_) => {
                self.previous = span;
                let (path, build_id) = (b"[vdso]", &[]);
                return Some(Place::File {
                    path,
                    offset,
                    build_id,
                });
            }
            _ => return None,
        };
        let identity = file.facts().identity;
        let with_id = self.is_new(&identity);
        // SAFETY: The file is valid.
        let state = unsafe { bindings::unwind_shim_path_state(file.as_ptr()) };
        let stamp = |name: &Name| state ^ u64::from(name.number);
        span.name = Name::all_of(&identity)
            .find(|name| stamp_of(self.stamps, name).is_some_and(|it| *it == stamp(name)));
        let (mut path, mut build_id): (&[u8], &[u8]) = (&[], &[]);
        if span.name.is_none() {
            path = path_of(&file, self.scratch)?;
            span.name = Name::all_of(&identity).find(|name| name.path() == path);
        }
        if span.name.is_none() && with_id {
            let size = read_build_id(self.task, file, &mut self.budget, &mut self.build_id);
            build_id = self.build_id.get(..size.unwrap_or(0))?;
            span.name = size.and_then(|_| Name::add(&identity, path, build_id));
        }
        self.previous = span;
        let Some(name) = span.name else {
            return Some(Place::File {
                path,
                offset,
                build_id,
            });
        };
        *stamp_of(self.stamps, name)? = stamp(name);
        *self.named.get_mut(self.named_count % MAX_KNOWN_MAPPINGS)? = span;
        self.named_count = self.named_count.wrapping_add(1);
        Some(Place::Named {
            name,
            offset,
            with_id,
        })
    }

    fn is_new(&mut self, identity: &Identity) -> bool {
        let known = self.known_files.get(..self.known_count).unwrap_or_default();
        let hash = names::hash(identity);
        if known.contains(&hash) {
            return false;
        }
        if let Some(free) = self.known_files.get_mut(self.known_count) {
            *free = hash;
            self.known_count = self.known_count.wrapping_add(1);
        }
        true
    }
}

/// The ID's size, which is 0 if the file has none. `None` if a later stack may find one.
#[cold]
fn read_build_id(
    task: &UserTask,
    file: File,
    budget: &mut Budget,
    id: &mut [u8; MAX_BUILD_ID],
) -> Option<usize> {
    let allowance = Allowance::new(task, false);
    let Some(mut image) = Image::open(file, &allowance).1 else {
        return Some(0);
    };
    match table::build_id(&mut image, budget, id) {
        Err(Error::Unreadable | Error::Budget) => None,
        size => Some(size.unwrap_or(0)),
    }
}
