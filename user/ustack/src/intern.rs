// SPDX-License-Identifier: MIT
//! Stores each distinct value once.

use std::borrow::Borrow;
use std::hash::Hash;
use std::ops::Index;

use rustc_hash::FxHashMap;

/// Numbers values from zero, in the order in which they are first seen.
pub struct Interner<T> {
    values: Vec<T>,
    ids: FxHashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            ids: FxHashMap::default(),
        }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> u32 {
        *self.ids.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            (self.values.len() - 1) as u32
        })
    }

    /// Allocates only if the value is new.
    pub fn intern_ref<'a, Q>(&mut self, value: &'a Q) -> u32
    where
        Q: Eq + Hash + ?Sized,
        T: Borrow<Q> + From<&'a Q>,
    {
        match self.ids.get(value) {
            Some(&id) => id,
            None => self.intern(value.into()),
        }
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }
}

impl<T> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.values[id as usize]
    }
}
