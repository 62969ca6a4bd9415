// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bounds on a walk's work and on the cache's indexes.

use std::sync::atomic::Ordering::Relaxed;

use ustack_core::cache::MAX_INDEX_ENTRIES;
use ustack_core::walk::WALK_BUDGET;

use super::*;

/// A function whose table sets the same frame address `times` times.
fn long_winded(times: usize) -> Shape {
    const DEF_CFA_OFFSET: u8 = 0x0e;
    Shape::Raw([DEF_CFA_OFFSET, 8].repeat(times))
}

#[test]
fn a_hostile_table_ends_the_walk_as_budget() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let shapes = [
        long_winded(WALK_BUDGET as usize / 8),
        Shape::plain(2),
        Shape::Framed,
    ];
    let functions = scene.map(1, &Scene::library(&shapes));
    let (hostile, harmless) = (scene.run(&functions), scene.run(&functions[1..]));
    for _ in 0..2 {
        let walked = walk(&scene.process, Some(&cache), &hostile);
        walked.assert_is(&hostile.chain[..3], End::Budget);
        assert_eq!(walked.walk.spent, WALK_BUDGET);
        assert_whole(&scene.process, &cache, &harmless);
    }
}

#[test]
fn the_budget_is_for_the_whole_walk_and_its_rules_are_kept() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let shapes = vec![long_winded(WALK_BUDGET as usize / 1200); 400];
    let thread = scene.run(&scene.map(1, &Scene::library(&shapes)));
    let mut known = 1;
    for _ in 0..2 {
        let walked = walk(&scene.process, Some(&cache), &thread);
        assert!(walked.frames.len() > known);
        known = walked.frames.len();
        walked.assert_is(&thread.chain[..known], End::Budget);
    }
}

/// A thread in the last function of a new library that has `count` and no search table.
fn thread_in_unindexed(scene: &mut Scene, place: usize, count: usize) -> Thread {
    let library = Library::new(Scene::ARCH, vec![Shape::plain(2); count], false);
    scene.run(scene.map(place, &library).last())
}

#[test]
fn an_index_is_built_once_and_a_lack_of_memory_is_not_kept() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let library = Library::new(Scene::ARCH, vec![Shape::plain(2); 500], false);
    let functions = scene.map(1, &library);
    for (number, function) in functions.iter().rev().take(4).enumerate() {
        cache.out_of_memory.store(number == 0, Relaxed);
        let thread = scene.run([function]);
        assert_whole(&scene.process, &cache, &thread);
    }
    assert_eq!(cache.index_builds.load(Relaxed), 1);
    assert_eq!(cache.index_entries(), 500);
}

#[test]
fn a_walk_builds_one_index_at_most() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let library = Library::new(Scene::ARCH, vec![Shape::plain(2)], false);
    let functions: Vec<_> = (1..9).flat_map(|at| scene.map(at, &library)).collect();
    let thread = scene.run(&functions);
    assert_whole(&scene.process, &cache, &thread);
    assert_eq!(cache.index_builds.load(Relaxed), 1);
}

#[test]
fn indexes_stay_under_their_cap_together() {
    const SHARE: usize = MAX_INDEX_ENTRIES * 2 / 5;
    let (mut scene, cache) = (Scene::new(), Heap::new());
    for (place, kept) in [(1, SHARE), (2, 2 * SHARE), (3, SHARE)] {
        let thread = thread_in_unindexed(&mut scene, place, SHARE);
        assert_whole(&scene.process, &cache, &thread);
        assert_eq!(cache.index_entries(), kept);
    }
}

#[test]
fn a_file_too_large_for_an_index_is_refused_once() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let thread = thread_in_unindexed(&mut scene, 1, MAX_INDEX_ENTRIES + 1);
    for _ in 0..2 {
        walk(&scene.process, Some(&cache), &thread).assert_is(&thread.chain[..1], End::Budget);
    }
    assert_eq!(cache.index_builds.load(Relaxed), 1);
    assert_eq!(cache.index_entries(), 0);
}
