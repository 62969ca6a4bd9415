// SPDX-License-Identifier: MIT
//! Finds the range that holds an address. An address in a gap belongs to nothing.

pub struct Range<A, T> {
    pub start: A,
    pub end: A,
    pub value: T,
}

pub struct Ranges<A, T> {
    ranges: Vec<Range<A, T>>,
    /// The highest end among each range and those before it, because ranges can nest.
    reach: Vec<A>,
}

impl<A, T> Default for Ranges<A, T> {
    fn default() -> Self {
        Self {
            ranges: Vec::new(),
            reach: Vec::new(),
        }
    }
}

impl<A: Copy + Ord, T> Ranges<A, T> {
    /// Of ranges with the same start, the one given last is preferred.
    pub fn new(mut ranges: Vec<Range<A, T>>) -> Self {
        ranges.sort_by_key(|range| range.start);
        let mut reach: Vec<A> = Vec::with_capacity(ranges.len());
        for range in &ranges {
            reach.push(reach.last().map_or(range.end, |&last| last.max(range.end)));
        }
        Self { ranges, reach }
    }

    pub fn find(&self, address: A) -> Option<&Range<A, T>> {
        let started = self.ranges.partition_point(|range| range.start <= address);
        (0..started)
            .rev()
            .take_while(|&index| self.reach[index] > address)
            .map(|index| &self.ranges[index])
            .find(|range| range.end > address)
    }

    pub fn into_vec(self) -> Vec<Range<A, T>> {
        self.ranges
    }

    pub fn iter(&self) -> impl Iterator<Item = &Range<A, T>> {
        self.ranges.iter()
    }
}
