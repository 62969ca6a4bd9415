// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The frame pointer stands in for a table that cannot be read, and a failing file gets a rest.

use ustack_core::cache::Backoff;

use super::support::storage::Atomic;
use super::*;

/// A thread in three functions with frame pointers, whose file cannot be read.
fn thread_in_unreadable(scene: &mut Scene) -> (Thread, Library) {
    let library = Scene::library(&vec![Shape::Framed; 3]);
    let thread = scene.run(&scene.map(1, &library));
    library.file.unreadable.set(true);
    (thread, library)
}

#[test]
fn frame_pointers_lead_on_and_nothing_of_that_is_cached() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let (thread, library) = thread_in_unreadable(&mut scene);
    for cache in [None, Some(&cache), Some(&cache)] {
        walk(&scene.process, cache, &thread).assert_is(&thread.chain, End::Unreadable);
    }
    library.file.unreadable.set(false);
    assert_eq!(assert_whole(&scene.process, &cache, &thread).walk.misses, 3);
}

#[test]
fn code_that_follows_no_call_needs_a_sound_chain() {
    for (broken, frames) in [(false, 4), (true, 3)] {
        let mut scene = Scene::new();
        let (thread, _) = thread_in_unreadable(&mut scene);
        let (place, planted) = (thread.return_slots[2], thread.chain[3] + 2);
        scene.process.write(Scene::ARCH, place, planted);
        scene.process.write(Scene::ARCH, place - 8, broken.into());
        let chain = [&thread.chain[..3], &[planted]].concat();
        walk(&scene.process, None, &thread).assert_is(&chain[..frames], End::Unreadable);
    }
}

#[test]
fn a_failing_file_rests_twice_as_long_each_time_and_alone() {
    let (backoff, file) = (Backoff::<Atomic>::default(), [1, 2, 3, 4]);
    let mut now = 5000;
    for seconds in [1, 2, 4, 8, 16, 32, 64, 64] {
        backoff.failed(&file, now);
        assert!(backoff.allows(&[2, 2, 3, 4], now));
        now += seconds * 1000;
        assert!(!backoff.allows(&file, now - 1) && backoff.allows(&file, now));
    }
    now += 64_000;
    backoff.failed(&file, now);
    assert!(backoff.allows(&file, now + 1000));
}
