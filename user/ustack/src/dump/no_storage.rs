// SPDX-License-Identifier: MIT
//! The type of a rule cache that is not there. No value of it exists.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use ustack_core::atomic::Atomic;
use ustack_core::cache::{Record, Records, Size, Slots, State, Storage};

pub enum NoStorage {}

type Index = Rc<[u64]>;

/// Methods that cannot be called.
macro_rules! never {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $(_: $argument),*) -> $result { match *self {} })*
    };
}

impl Storage for NoStorage {
    type Word = Self;
    type Index = Index;
    type Records = Self;
    type Room = Self;

    never! {
        state() -> &State<Self>;
        new_room(Size) -> Option<Self>;
        move_to(&mut Self, Option<Self>) -> ();
        new_index(usize, impl FnOnce(&mut [u64]) -> Option<usize>) -> Option<Index>;
    }

    fn reading<T>(&self, _: impl FnOnce(Slots<'_, Self>) -> T) -> T {
        match *self {}
    }

    fn locked<T>(&self, _: impl FnOnce(&mut Self, Slots<'_, Self>) -> T) -> Option<T> {
        match *self {}
    }

    fn slots_of<'a>(&'a self, _: Option<&'a Self>) -> Slots<'a, Self> {
        match *self {}
    }
}

impl Atomic for NoStorage {
    never! {
        load() -> u64;
        store(u64) -> ();
        replace(u64, u64) -> bool;
        set_bits(u64) -> u64;
        clear_bits(u64) -> u64;
    }
}

impl Records<Index> for NoStorage {
    fn push(&mut self, _: Record<Index>) {}

    fn clear(&mut self) {}
}

impl Deref for NoStorage {
    type Target = [Record<Index>];

    never! { deref() -> &Self::Target; }
}

impl DerefMut for NoStorage {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match *self {}
    }
}
