// SPDX-License-Identifier: GPL-2.0
//! A Rust workload: formats, hashes, sorts and allocates, in two threads.

use std::collections::{BTreeMap, HashMap};

fn most_frequent(seed: u64, words: u64) -> Option<(String, u32)> {
    let mut counts: HashMap<String, u32> = HashMap::new();
    let mut state = seed;
    for _ in 0..words {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        *counts.entry(format!("word{:x}", state >> 52)).or_default() += 1;
    }
    let by_name: BTreeMap<_, _> = counts.into_iter().collect();
    let mut by_count: Vec<_> = by_name.into_iter().collect();
    by_count.sort_by_key(|(_, count)| *count);
    by_count.pop()
}

fn main() {
    let rounds: u64 = std::env::args()
        .nth(1)
        .and_then(|word| word.parse().ok())
        .unwrap_or(1);
    let work = move || (0..rounds).map(|seed| most_frequent(seed, 20_000)).max();
    let other = std::thread::spawn(work);
    assert_eq!(work(), other.join().unwrap());
}
