// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Seeded random numbers: a failure names its seed, and the same seed fails again.

pub use fastrand::Rng;

pub fn one_in(random: &mut Rng, times: u32) -> bool {
    random.u32(..times) == 0
}

/// Runs `check` once for each of the first `seeds` seeds.
pub fn for_seeds(seeds: u64, mut check: impl FnMut(&mut Rng)) {
    struct NameOnFailure(u64);
    impl Drop for NameOnFailure {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed with seed {}", self.0);
            }
        }
    }
    for seed in 0..seeds {
        let _name = NameOnFailure(seed);
        check(&mut Rng::with_seed(seed));
    }
}
