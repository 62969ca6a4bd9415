// SPDX-License-Identifier: MIT
//! The open events of a recording.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::opener::{Directory, Opener};
use super::plan::{Plan, Target};
use super::ring::Ring;
use super::syscall::{online_cpus, set_enabled};
use crate::bytes::Bytes;
use crate::Session;

pub const NO_DEFERRAL: &str =
    "this kernel does not defer user stacks; using frame pointers at each sample";
/// How far an event's own clock may fall behind ours while its CPU is up, beside 1% of the run.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Counters {
    sampling: Vec<OwnedFd>,
    /// Those that report tasks, mappings and stacks.
    following: Vec<OwnedFd>,
    /// One for each CPU; it reports cgroups that unwatched tasks make.
    cgroup_watchers: Vec<OwnedFd>,
    cpus: Vec<i32>,
    /// The first of `following` belong to these CPUs, one each, and not to threads.
    are_by_cpu: bool,
}

impl Counters {
    /// Also describes the events to `session`.
    pub fn open(plan: &Plan, session: &mut Session) -> Result<(Self, Vec<Ring>, Directory)> {
        let mut opener = Opener::new(plan, session)?;
        if !opener.abilities.defers && !opener.abilities.walks_at_once {
            session.notices.push(NO_DEFERRAL.into());
        }
        let mut counters = Self::default();
        for spec in &plan.events {
            counters
                .sampling
                .extend(opener.open_sampling(spec, session)?);
        }
        counters.following.extend(opener.open_following(session)?);
        counters.cgroup_watchers = opener.open_cgroup_watchers();
        counters.cpus = opener.cpus.iter().map(|(cpu, ..)| *cpu).collect();
        counters.are_by_cpu = opener.samples_every_thread();
        let rings = opener
            .cpus
            .into_iter()
            .flat_map(|(_, samples, tasks)| [tasks, samples]);
        Ok((counters, rings.collect(), opener.directory))
    }

    /// A command's own events start by themselves, at its `exec`.
    pub fn start_following(&self, target: &Target) {
        set_enabled(&self.cgroup_watchers, true);
        if *target != Target::Command {
            set_enabled(&self.following, true);
        }
    }

    pub fn start_sampling(&self) {
        set_enabled(&self.sampling, true);
    }

    /// In reverse, so that an event which was started before another also outlasts it.
    pub fn stop_sampling(&self) {
        set_enabled(self.sampling.iter().rev(), false);
    }

    /// The CPUs that were not watched all the time since `start`. An event that belongs to a CPU
    /// stops for good when that goes offline, and so does its clock.
    pub fn missed_cpus(&self, start: Instant) -> Vec<i32> {
        let least = start.elapsed().mul_f64(0.99).saturating_sub(CLOCK_SLACK);
        let has_stopped =
            |event| reading(event, 1).is_some_and(|enabled| Duration::from_nanos(enabled) < least);
        let watched = self.cpus.iter().zip(&self.following);
        let stopped = watched
            .filter(|(_, event)| self.are_by_cpu && has_stopped(event))
            .map(|(cpu, _)| *cpu);
        let new = online_cpus()
            .into_iter()
            .flatten()
            .filter(|cpu| !self.cpus.contains(cpu));
        stopped.chain(new).collect()
    }

    /// Returns the number of records lost, if the kernel counts them.
    pub fn stop(&self) -> u64 {
        set_enabled(&self.following, false);
        self.sampling
            .iter()
            .chain(&self.following)
            .filter_map(|event| reading(event, 2))
            .sum()
    }
}

/// An event reads as its count, the time it was enabled, and perhaps its losses.
fn reading(event: &OwnedFd, word: usize) -> Option<u64> {
    let mut values = [0; 24];
    let length = rustix::io::read(event, &mut values).ok()?;
    Bytes(&values[..length]).at(8 * word).u64()
}
