// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A search table for an `.eh_frame` that came without one.
//!
//! A key has a function's distance into the code segment in its high half, and the file
//! offset of its FDE in its low half.

use super::eh_frame::{EhFrame, Function};
use super::reader::{Reader, Region};
use super::{Budget, Error, Source};

/// The size of an FDE with no instructions and 32-bit addresses, or padded 16-bit ones.
const SMALLEST_FDE: u32 = 16;
/// What it costs to compare and move a key.
const MOVE_UNITS: u32 = 25;
/// What [`find`] costs in the largest index.
pub(super) const FIND_UNITS: u32 = 200;

pub(super) fn capacity(section: &EhFrame) -> usize {
    (section.region.len / SMALLEST_FDE) as usize
}

/// The file offset of the FDE of the last function that starts at or before `into_code`.
#[inline]
pub(super) fn find(index: &[u64], into_code: u32) -> Option<u64> {
    let after = index.partition_point(|key| (key >> 32) as u32 <= into_code);
    index
        .get(after.wrapping_sub(1))
        .map(|key| key & 0xffff_ffff)
}

/// The key of a function, unless it is empty or starts outside `code`.
#[inline]
fn key_of(code: &Region, function: Function, fde: u64) -> Option<u64> {
    let into_code = function.start.wrapping_sub(code.address);
    (function.len != 0 && into_code < code.len.into()).then_some(into_code << 32 | fde)
}

/// What [`find`] would give, even where functions overlap: a stack must not depend on whether
/// there was memory for an index.
pub(super) fn find_by_scan(
    reader: &mut Reader<'_, impl Source>,
    section: &EhFrame,
    code: &Region,
    into_code: u32,
) -> Result<Option<u64>, Error> {
    let (mut best, mut covers) = (None, false);
    let scanned = section.scan(reader, |function, fde| {
        let key = key_of(code, function, fde);
        let into_function = key.and_then(|key| into_code.checked_sub((key >> 32) as u32));
        if let Some(into_function) = into_function.filter(|_| key > best) {
            (best, covers) = (key, u64::from(into_function) < function.len);
        }
        Ok(())
    });
    match scanned {
        // The records before a malformed one still serve.
        Ok(()) | Err(Error::Bad) if covers => Ok(best.map(|key| key & 0xffff_ffff)),
        _ => scanned.map(|()| None),
    }
}

/// FDEs are in address order, but for the cold and start-up code that the linker moved. So the
/// ordered run grows from the front of `index` and only the strays, kept at its back, are sorted.
pub(super) fn build(
    reader: &mut Reader<'_, impl Source>,
    section: &EhFrame,
    code: &Region,
    index: &mut [u64],
) -> Result<usize, Error> {
    let (mut run, mut strays_start) = (0_usize, index.len());
    let mut room = capacity(section);
    section.scan(reader, |function, fde| {
        let Some(key) = key_of(code, function, fde) else {
            return Ok(());
        };
        room = room.checked_sub(1).ok_or(Error::Bad)?;
        if run == strays_start {
            return Err(Error::Budget);
        }
        match index.get(run.wrapping_sub(1)) {
            // Either may be the one that is out of place.
            Some(&last) if last > key => {
                run = run.wrapping_sub(1);
                strays_start = strays_start.wrapping_sub(2);
                put(index, strays_start, last);
                put(index, strays_start.wrapping_add(1), key);
            }
            _ => {
                put(index, run, key);
                run = run.wrapping_add(1);
            }
        }
        Ok(())
    })?;

    let count = run.wrapping_add(index.len().wrapping_sub(strays_start));
    let (front, strays) = index.split_at_mut_checked(strays_start).ok_or(Error::Bad)?;
    if let Some(merged) = front.get_mut(..count) {
        heap_sort(strays, reader.budget)?;
        merge(merged, run, strays, reader.budget)?;
        return Ok(count);
    }
    // There is no room to merge in.
    for (to, from) in (run..count).zip(strays_start..index.len()) {
        reader.budget.spend(MOVE_UNITS)?;
        put(index, to, index.get(from).copied().unwrap_or(0));
    }
    heap_sort(index.get_mut(..count).ok_or(Error::Bad)?, reader.budget)?;
    Ok(count)
}

#[inline]
fn put(index: &mut [u64], at: usize, key: u64) {
    if let Some(place) = index.get_mut(at) {
        *place = key;
    }
}

/// Merges `strays` with the first `run` keys of `merged`, which has room for just both.
fn merge(
    merged: &mut [u64],
    mut run: usize,
    mut strays: &[u64],
    budget: &mut Budget,
) -> Result<(), Error> {
    while let Some((&stray, rest)) = strays.split_last() {
        budget.spend(MOVE_UNITS)?;
        let to = run.wrapping_add(rest.len());
        match merged.get(run.wrapping_sub(1)) {
            Some(&last) if last > stray => {
                put(merged, to, last);
                run = run.wrapping_sub(1);
            }
            _ => {
                put(merged, to, stray);
                strays = rest;
            }
        }
    }
    Ok(())
}

/// The library's sorts can panic, and cannot be charged for.
fn heap_sort(mut heap: &mut [u64], budget: &mut Budget) -> Result<(), Error> {
    for root in (0..heap.len() / 2).rev() {
        sift_down(heap, root, budget)?;
    }
    while let Some((last, rest)) = heap.split_last_mut() {
        if let Some(largest) = rest.first_mut() {
            core::mem::swap(largest, last);
        }
        sift_down(rest, 0, budget)?;
        heap = rest;
    }
    Ok(())
}

fn sift_down(heap: &mut [u64], mut at: usize, budget: &mut Budget) -> Result<(), Error> {
    let levels = usize::BITS.wrapping_sub(heap.len().leading_zeros());
    budget.spend(levels.wrapping_mul(MOVE_UNITS))?;
    let Some(&key) = heap.get(at) else {
        return Ok(());
    };
    loop {
        let left = at.wrapping_mul(2).wrapping_add(1);
        let right = left.wrapping_add(1);
        let child = if heap.get(right) > heap.get(left) {
            right
        } else {
            left
        };
        match heap.get(child) {
            Some(&larger) if larger > key => put(heap, at, larger),
            _ => break,
        }
        at = child;
    }
    put(heap, at, key);
    Ok(())
}
