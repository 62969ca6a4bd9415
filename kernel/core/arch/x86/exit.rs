// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds a frame that no table describes, by following its code to a return.
//!
//! Every way out of a function takes the same frame down, so any one will do.

use super::{
    decode::{decode, Effect, Instruction, FP, SP},
    Arch,
};

/// Branches that were not taken yet, and the places that were reached by any.
const PENDING: usize = 6;
const SEEN: usize = 16;

/// What the code does to return, in terms of the registers at its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The frame address is a register plus `offset`.
    Direct {
        /// The register is the frame pointer, and not the stack pointer.
        from_fp: bool,
        /// In bytes.
        offset: i32,
        /// Where the caller's frame pointer is from the frame address, unless it is unchanged.
        saved_fp: Option<i32>,
    },
    /// The stack was realigned: the frame address is kept at this offset from the frame pointer.
    Realigned(i32),
}

/// An address, from the stack or frame pointer at the start.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    from_fp: bool,
    offset: i32,
}

impl Place {
    fn plus(self, bytes: i32) -> Option<Self> {
        let offset = self.offset.checked_add(bytes)?;
        Some(Self { offset, ..self })
    }
}

/// What the frame pointer holds. Any other use of it is undone before a return.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FramePointer {
    Unchanged,
    Address(Place),
    LoadedFrom(Place),
    Unknown,
}

/// The state on one way through the code.
#[derive(Clone, Copy)]
struct Path {
    ip: u64,
    sp: Option<Place>,
    fp: FramePointer,
    /// Where this way has itself saved the unchanged frame pointer.
    saved_fp: Option<Place>,
    /// The last other register that was loaded from below the frame pointer, and from where.
    loaded: Option<(u8, i32)>,
    /// The highest offset of the stack pointer at a call.
    highest_call: Option<i32>,
}

impl Path {
    fn address_in(&self, register: u8) -> Option<Place> {
        match (register, self.fp) {
            (SP, _) => self.sp,
            (FP, FramePointer::Address(place)) => Some(place),
            (FP, FramePointer::Unchanged) => Some(Place {
                from_fp: true,
                offset: 0,
            }),
            _ => None,
        }
    }

    fn store_fp(&mut self, place: Option<Place>) {
        if self.fp == FramePointer::Unchanged && self.saved_fp.is_none() {
            self.saved_fp = place;
        }
    }

    fn load(&mut self, register: u8, from: Option<Place>) {
        match (register, from) {
            (SP, _) => self.sp = None,
            (FP, None) => self.fp = FramePointer::Unknown,
            (FP, _) if from == self.saved_fp => self.fp = FramePointer::Unchanged,
            (FP, Some(place)) => self.fp = FramePointer::LoadedFrom(place),
            // The registers that compilers keep a realigned frame's address in.
            (1 | 7 | 10 | 13, Some(place))
                if place.from_fp && self.fp == FramePointer::Unchanged =>
            {
                self.loaded = Some((register, place.offset));
            }
            _ => {}
        }
    }

    fn pop(&mut self, register: Option<u8>, word: i32) {
        let from = self.sp;
        self.sp = from.and_then(|sp| sp.plus(word));
        if let Some(register) = register {
            self.load(register, from);
        }
    }

    /// Applies an instruction that does not change the flow. Only a realigned frame shows here.
    fn apply(&mut self, effect: Effect, word: i32) -> Option<Exit> {
        match effect {
            Effect::Push(register) => {
                self.sp = self.sp.and_then(|sp| sp.plus(word.wrapping_neg()));
                if register == Some(FP) {
                    self.store_fp(self.sp);
                }
            }
            Effect::Pop(register) => self.pop(register, word),
            Effect::Leave => {
                self.sp = self.address_in(FP);
                self.pop(Some(FP), word);
            }
            Effect::Move { to, from, offset } => {
                let place = self.address_in(from).and_then(|place| place.plus(offset));
                let restored = FramePointer::LoadedFrom(Place {
                    from_fp: true,
                    offset: 0,
                });
                match (to, self.loaded) {
                    (SP, Some((register, at))) if register == from && self.fp == restored => {
                        return Some(Exit::Realigned(at));
                    }
                    (SP, _) => self.sp = place,
                    (FP, _) => self.fp = place.map_or(FramePointer::Unknown, FramePointer::Address),
                    _ => {}
                }
            }
            Effect::Load { to, from, offset } => {
                self.load(to, self.address_in(from).and_then(|it| it.plus(offset)));
            }
            Effect::StoreFramePointer(offset) => {
                self.store_fp(self.sp.and_then(|sp| sp.plus(offset)));
            }
            Effect::LoseStackPointer => self.sp = None,
            _ => {}
        }
        None
    }

    fn exit(&self, word: i32) -> Option<Exit> {
        let Place { from_fp, offset } = self.sp?;
        // A caller has a frame. So that call did not return, and this is the next function's end.
        if offset < 0 || !from_fp && self.highest_call >= Some(offset) {
            return None;
        }
        let offset = offset.checked_add(word)?;
        let saved_fp = match self.fp {
            FramePointer::Unchanged => None,
            FramePointer::LoadedFrom(at)
                if at.from_fp == from_fp && (from_fp || at.offset >= 0) =>
            {
                Some(at.offset.checked_sub(offset)?)
            }
            _ => return None,
        };
        Some(Exit::Direct {
            from_fp,
            offset,
            saved_fp,
        })
    }
}

/// The ways that are left to try.
struct Forks {
    pending: [Option<Path>; PENDING],
    seen: [u64; SEEN],
    count: usize,
}

impl Forks {
    fn is_new(&mut self, target: u64) -> bool {
        if self.seen.contains(&target) {
            return false;
        }
        if let Some(place) = self.seen.get_mut(self.count % SEEN) {
            *place = target;
        }
        self.count = self.count.wrapping_add(1);
        true
    }

    /// The lowest address gives way, as the exit of a loop comes after it.
    fn add(&mut self, path: Path) {
        let lowest = self.pending.iter_mut().min_by_key(|it| it.map(|it| it.ip));
        if let Some(place) = lowest.filter(|it| it.is_none_or(|it| it.ip < path.ip)) {
            *place = Some(path);
        }
    }

    fn next(&mut self) -> Option<Path> {
        let highest = self.pending.iter_mut().max_by_key(|it| it.map(|it| it.ip));
        highest?.take()
    }
}

/// Whether the function that starts with `code` sets up a frame pointer before it goes anywhere.
pub fn starts_with_frame(arch: Arch, mut code: &[u8]) -> bool {
    while let Some(Instruction { len, effect }) = decode(arch, code) {
        code = code.get(len.into()..).unwrap_or_default();
        match effect {
            Effect::Move {
                to: FP, from: SP, ..
            } => return true,
            Effect::Call if decode(arch, code).is_some_and(|it| it.effect == Effect::Relocate) => {}
            Effect::Call | Effect::Jump(_) | Effect::Branch(_) | Effect::Return => break,
            _ => {}
        }
    }
    false
}

/// Follows at most `instructions` from `ip`, which is `after_call` or was interrupted.
pub fn find_exit<E>(
    arch: Arch,
    (ip, after_call): (u64, bool),
    instructions: u32,
    mut decode_at: impl FnMut(u64) -> Result<Option<Instruction>, E>,
) -> Result<Option<Exit>, E> {
    let word = arch.word() as i32;
    let mut forks = Forks {
        pending: [None; PENDING],
        seen: [0; SEEN],
        count: 0,
    };
    let mut path = Path {
        ip,
        sp: Some(Place {
            from_fp: false,
            offset: 0,
        }),
        fp: FramePointer::Unchanged,
        saved_fp: None,
        loaded: None,
        highest_call: after_call.then_some(0),
    };
    // Where the last call returns to, and `highest_call` before it.
    let mut last_call = after_call.then_some((ip, None));
    for _ in 0..instructions {
        if let Some(Instruction { len, effect }) = decode_at(path.ip)? {
            path.ip = path.ip.wrapping_add(len.into());
            let target = |by: i32| arch.wrap(path.ip.wrapping_add_signed(by.into()));
            let (exit, goes_on) = match effect {
                Effect::Plain => continue,
                Effect::Call => {
                    last_call = Some((path.ip, path.highest_call));
                    let at = path.sp.filter(|sp| !sp.from_fp).map(|sp| sp.offset);
                    path.highest_call = path.highest_call.max(at);
                    continue;
                }
                // That call may come before the prologue.
                Effect::Relocate => {
                    let start = path.ip.wrapping_sub(len.into());
                    if let Some((_, before)) = last_call.take().filter(|(to, _)| *to == start) {
                        path.highest_call = before;
                    }
                    continue;
                }
                Effect::Return => (path.exit(word), false),
                Effect::Jump(by) => {
                    path.ip = target(by);
                    (None, forks.is_new(path.ip))
                }
                Effect::Branch(by) => {
                    let ip = target(by);
                    if forks.is_new(ip) {
                        forks.add(Path { ip, ..path });
                    }
                    continue;
                }
                _ => (path.apply(effect, word), true),
            };
            if exit.is_some() {
                return Ok(exit);
            }
            if goes_on {
                continue;
            }
        }
        let Some(next) = forks.next() else { break };
        path = next;
    }
    Ok(None)
}
