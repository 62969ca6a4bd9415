// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When a cache moves to a larger room, and back.

use super::{
    super::atomic::Atomic,
    storage::{Records, Size, Storage},
};

/// Smaller rooms grow in larger steps, as most of a move's cost is then its allocation.
const SMALL_SLOTS: usize = 8192;
/// How many slots are copied in one [`Storage::reading`].
const SLOTS_AT_ONCE: usize = 512;

/// The size for a cache of `size` that holds `mappings`.
#[inline]
fn wanted<S: Storage>(storage: &S, size: Size, mappings: usize) -> Size {
    let (Size { mut slots, mut ids }, largest) = (size, storage.largest());
    // Up to half full, hardly any group overflows.
    if storage.state().keys.load() as usize >= slots / 2 {
        slots = slots.saturating_mul(if slots < SMALL_SLOTS { 4 } else { 2 });
    }
    if mappings >= size.mappings() {
        ids = ids.saturating_mul(4);
    }
    Size {
        slots: slots.min(largest.slots),
        ids: ids.min(largest.ids),
    }
}

/// Under the lock, after `keys` new ones or a new mapping.
#[inline]
pub(super) fn note<S: Storage>(storage: &S, size: Size, keys: u64, mappings: usize) {
    let state = storage.state();
    let keys = state.keys.load().wrapping_add(keys);
    state.keys.store(keys);
    let is_full = keys as usize >= size.slots / 2 || mappings >= size.mappings();
    if is_full && wanted(storage, size, mappings) != size {
        state.crowded.store(1);
    }
}

/// Moves a crowded cache to a larger room, where waiting is allowed. Says whether it has room now.
#[inline]
pub fn grow(storage: &impl Storage) -> bool {
    !storage.state().is_crowded() || grow_alone(storage)
}

#[cold]
fn grow_alone(storage: &impl Storage) -> bool {
    let turn = &storage.state().growing;
    if !turn.try_take() {
        return false;
    }
    let has_moved = move_out(storage).is_some();
    turn.give_back();
    if has_moved {
        storage.has_grown();
    }
    has_moved
}

/// The slots are copied without the lock. A rule that is added meanwhile may be left behind.
fn move_out(storage: &impl Storage) -> Option<()> {
    let state = storage.state();
    let (old, new, flushes) = storage.locked(|records, slots| {
        let new = wanted(storage, slots.size(), records.len());
        (slots.size(), new, state.flushes.load())
    })?;
    let room = (new != old).then(|| storage.new_room(new))??;
    let mut keys = 0_usize;
    for start in (0..old.slots).step_by(SLOTS_AT_ONCE) {
        let part = start..start.saturating_add(SLOTS_AT_ONCE).min(old.slots);
        let to = storage.slots_of(Some(&room));
        keys = keys.wrapping_add(storage.reading(|from| from.copy_slots(part, to)));
    }
    // A room that is not used is freed outside the lock.
    let mut room = Some(room);
    storage.locked(|records, slots| {
        (state.flushes.load() == flushes).then(|| {
            slots.copy_starts(storage.slots_of(room.as_ref()));
            storage.move_to(records, room.take());
            state.crowded.store(0);
            state.keys.store(keys as u64);
        })
    })?
}

/// Forgets everything, and frees all but the first room. Fails if the lock cannot be had.
pub fn empty(storage: &impl Storage) -> bool {
    storage
        .locked(|records, _| flush(storage, records))
        .is_some()
}

/// The same under the lock. Its work does not depend on the number of slots in use.
#[cold]
pub(super) fn flush<S: Storage>(storage: &S, records: &mut S::Records) {
    let state = storage.state();
    storage.slots_of(None).clear();
    records.clear();
    storage.move_to(records, None);
    state.keys.store(0);
    state.crowded.store(0);
    // Last, so that a reader that sees the new count sees no old slot.
    state.flushes.store(state.flushes.load().wrapping_add(1));
}
