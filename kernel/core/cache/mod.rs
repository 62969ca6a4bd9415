// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules of one address space, shared by its threads and by nobody else.
//!
//! Readers take no lock. Writers take one that is never held over a read of memory or a file, and
//! one that may not wait for it does without the cache.
//! When the address space's layout version has moved, every mapping is suspended, and gets its
//! rules back when a walk finds it unchanged.

mod backoff;
mod growth;
mod key;
mod record;
mod rule;
mod slots;
mod storage;
mod turn;

pub use backoff::Backoff;
pub use growth::{empty, grow};
pub use key::Code;
pub use record::{Index, Mapping, Origin, Record};
pub use rule::Rule;
pub use slots::Slots;
pub use storage::{Records, Size, State, Storage};
pub use turn::Turn;

use super::{atomic::Atomic, methods::Methods, table::Row};
use key::Key;

/// How many mappings the cache knows before it starts again.
pub const MAX_MAPPINGS: usize = Size::LARGEST.mappings();
/// How many functions the indexes of files without a search table hold, together.
pub const MAX_INDEXED_FUNCTIONS: usize = 128 * 1024;
/// The first few mappings are found by a search, and later ones have a slot that leads to them.
const SEARCHED_MAPPINGS: usize = 8;

/// Taken before a mapping is looked up, to notice that the answer has become old.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

/// A mapping's id, and the proof that the id still means that mapping.
#[derive(Clone, Copy)]
pub struct Admitted {
    id: u16,
    searched: u16,
    has_rules_back: bool,
    flushes: u64,
}

impl Admitted {
    /// How many records were searched for it.
    pub fn searched(self) -> u32 {
        self.searched.into()
    }

    /// Whether rules may be found now that were not before.
    pub fn has_rules_back(self) -> bool {
        self.has_rules_back
    }
}

/// One walk's view of a cache.
pub struct Cache<'a, S> {
    storage: &'a S,
    methods: Methods,
}

impl<S> Clone for Cache<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Cache<'_, S> {}

const METHODS_BITS: u32 = 8;

impl<'a, S: Storage> Cache<'a, S> {
    /// Starts a walk. `version` must change with every change of a mapping of code; `None` says
    /// that it cannot tell. Fails if old rules cannot be suspended now.
    #[inline(always)]
    pub fn open(
        storage: &'a S,
        methods: Methods,
        version: impl Fn() -> Option<u32>,
    ) -> Option<Self> {
        let cache = Self { storage, methods };
        if version().is_none_or(|version| cache.state().stamp.load() != cache.stamp(version.into()))
        {
            cache.suspend_all(version)?;
        }
        Some(cache)
    }

    fn stamp(self, version: u64) -> u64 {
        version << METHODS_BITS | self.methods.bits()
    }

    #[inline(never)]
    fn suspend_all(self, version: impl Fn() -> Option<u32>) -> Option<()> {
        let State {
            stamp, suspensions, ..
        } = self.state();
        self.storage.locked(|records, slots| {
            // Read again under the lock, so that the stamp never goes back.
            let version = version().map_or(u64::MAX, u64::from);
            slots.suspend(records.len());
            suspensions.store(suspensions.load().wrapping_add(1));
            if !self.methods_current() && !records.is_empty() {
                growth::flush(self.storage, records);
            }
            stamp.store(self.stamp(version));
        })
    }

    #[inline(always)]
    fn state(self) -> &'a State<S::Word> {
        self.storage.state()
    }

    /// Runs `read`, which must not sleep. Gives nothing if ids were reused meanwhile, as an old
    /// slot may then have matched a new mapping.
    #[inline(always)]
    pub fn reading<T>(self, read: impl FnOnce(Slots<'_, S::Word>) -> Option<T>) -> Option<T> {
        let flushes = self.state().flushes.load();
        let value = self.storage.reading(read)?;
        (self.state().flushes.load() == flushes).then_some(value)
    }

    /// The memory behind the cache.
    pub fn storage(self) -> &'a S {
        self.storage
    }

    fn methods_current(self) -> bool {
        Methods::from_bits(self.state().stamp.load()) == self.methods
    }

    /// See [`Ticket`].
    pub fn ticket(self) -> Ticket {
        Ticket(self.state().suspensions.load())
    }

    /// Brings back the rules of the mapping of `record`, or makes room for them, and fills in what
    /// is known of it. Fails while the cache waits for a larger room.
    #[inline]
    pub fn admit(self, record: &mut Record<S::Index>, ticket: Ticket) -> Option<Admitted> {
        let state = self.state();
        self.storage.locked(|records, slots| {
            let mut slots: Slots<'_, _> = slots;
            let fresh = ticket.0 == state.suspensions.load();
            let key = Key::Mapping(record.mapping.start);
            let is_it = |known: &Record<_>| {
                known.mapping.start == record.mapping.start && known.mapping == record.mapping
            };
            let of_id = |id: u16| records.get(usize::from(id).wrapping_sub(1));
            let led = (records.len() > SEARCHED_MAPPINGS)
                .then(|| slots.ids_near(key).find(|id| of_id(*id).is_some_and(is_it)))
                .flatten();
            let is_full = (slots.size().mappings()..self.storage.largest().mappings())
                .contains(&records.len());
            let mut id = led.unwrap_or_else(|| {
                // A failure is not charged for its search, so that is kept short.
                let searched = if is_full {
                    SEARCHED_MAPPINGS
                } else {
                    MAX_MAPPINGS
                };
                let position = records
                    .get(..searched)
                    .unwrap_or(records)
                    .iter()
                    .position(is_it);
                (position.unwrap_or(records.len()) as u16).wrapping_add(1)
            });
            let searched = led.map_or(id, |_| 0);
            if let Some(known) = of_id(id) {
                (record.origin, record.tables) = (known.origin, known.tables);
                record.index.clone_from(&known.index);
                record.shortcut = known.shortcut;
            } else {
                if records.len() >= self.storage.largest().mappings() {
                    growth::flush(self.storage, records);
                    (id, slots) = (1, self.storage.slots_of(None));
                }
                if is_full {
                    growth::note(self.storage, slots.size(), 0, records.len());
                    return None;
                }
                records.push(record.clone());
            }
            let has_rules_back = slots.place(id, record.mapping.start, fresh);
            if led.is_none() && usize::from(id) > SEARCHED_MAPPINGS {
                let is_new = slots.insert(key, id, Rule::NONE, id.into()) == Some(true);
                growth::note(self.storage, slots.size(), is_new.into(), records.len());
            }
            Some(Admitted {
                id,
                searched,
                has_rules_back,
                flushes: state.flushes.load(),
            })
        })?
    }

    /// Keeps the tables and index that a walk found for an admitted mapping.
    pub fn update(self, admitted: Admitted, found: &Record<S::Index>) {
        let functions = |record: &Record<S::Index>| match &record.index {
            Index::Built(index) => index.len(),
            _ => 0,
        };
        self.storage.locked(|records, _| {
            if admitted.flushes != self.state().flushes.load() {
                return;
            }
            if functions(found) != 0 {
                let total = records
                    .iter()
                    .map(functions)
                    .fold(functions(found), usize::saturating_add);
                for record in records.iter_mut().filter(|_| total > MAX_INDEXED_FUNCTIONS) {
                    record.index = Index::Missing;
                }
            }
            if let Some(record) = records.get_mut(usize::from(admitted.id).wrapping_sub(1)) {
                record.clone_from(found);
            }
        });
        if functions(found) != 0 {
            self.storage.has_grown();
        }
    }

    /// Keeps `rule` for `code`, or for the code around it if the rule is from `row`. `turn` is any
    /// number that varies between calls. Says whether it did.
    #[inline]
    pub fn insert(
        self,
        admitted: Admitted,
        code: Code,
        rule: Rule,
        row: Option<&Row>,
        turn: usize,
    ) -> bool {
        let kept = self.storage.locked(|records, slots| {
            if admitted.flushes != self.state().flushes.load() || !self.methods_current() {
                return None;
            }
            let mut new = 0_u64;
            for key in Key::all_for(code, row) {
                new = new.wrapping_add(slots.insert(key, admitted.id, rule, turn)?.into());
            }
            growth::note(self.storage, slots.size(), new, records.len());
            Some(())
        });
        kept.flatten().is_some()
    }
}
