// SPDX-License-Identifier: MIT
//! An `IndexSet` with 32-bit ids, which keep stacks and counts small.

use std::borrow::Borrow;
use std::cell::OnceCell;
use std::hash::Hash;
use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// The second part is the copy that `values` lends out.
pub struct Interner<T>(IndexSet<T, FxBuildHasher>, OnceCell<Vec<T>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(IndexSet::default(), OnceCell::new())
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> u32 {
        self.1.take();
        self.0.insert_full(value).0 as u32
    }

    /// Allocates only if the value is new.
    pub fn intern_ref<'a, Q: Eq + Hash + ?Sized>(&mut self, value: &'a Q) -> u32
    where
        T: Borrow<Q> + From<&'a Q>,
    {
        let known = self.0.get_index_of(value);
        known.map_or_else(|| self.intern(value.into()), |id| id as u32)
    }

    pub fn values(&self) -> &[T] {
        self.1.get_or_init(|| self.0.iter().cloned().collect())
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.0[id as usize]
    }
}
