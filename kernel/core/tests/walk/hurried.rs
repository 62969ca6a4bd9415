// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Walks that may not wait.

use std::sync::atomic::Ordering::Relaxed;

use ustack_core::walk::{prepare, IMMEDIATE_BUDGET};

use super::support::elf::function_code;
use super::support::process::MAX_FRAMES;
use super::*;

#[test]
fn they_reach_the_same_frames_and_are_a_top_part_until_then() {
    let mut cut = 0;
    for_programs(60, &[Style::Tables], |random, mut program| {
        // Such a frame is looked up again each time, so a deep stack of them is too much work.
        let packs = |shape: &Shape| match shape {
            Shape::Fixed { size, .. } => *size < 60,
            shape => *shape == Shape::Framed,
        };
        program.functions.retain(|it| packs(&it.shape));
        program
            .functions
            .retain(|it| it.shape != Shape::Framed || random.u8(..) < 64);
        if program.functions.is_empty() {
            return;
        }
        let (thread, cache) = (program.thread(random, 120), Heap::new());
        for _ in 0..40 {
            program.process.hurried = true;
            let Walked { frames, walk } = walk(&program.process, Some(&cache), &thread);
            assert!(walk.spent <= IMMEDIATE_BUDGET);
            assert!(walk.guessed != 0 || thread.chain.starts_with(&frames));
            if walk.end == End::Outermost {
                return assert_eq!(frames, thread.chain);
            }
            cut += 1;
            program.process.hurried = false;
            let setting = (program.arch, Methods::ALL);
            assert!(prepare(
                &program.process,
                &cache,
                setting,
                walk.wanted.unwrap()
            ));
        }
        panic!("the stack never became whole");
    });
    assert!(cut > 0);
}

/// A thread through that many different functions of one file, in a process that may not wait.
fn deep_thread(scene: &mut Scene, count: usize, shape: impl Fn(usize) -> Shape) -> Thread {
    let shapes: Vec<_> = (0..count).map(shape).collect();
    scene.process.hurried = true;
    scene.run(&scene.map(1, &Scene::library(&shapes)))
}

#[test]
fn frame_pointers_lead_on_when_the_work_is_used_up() {
    let mut scene = Scene::new();
    let thread = deep_thread(&mut scene, MAX_FRAMES - 1, |_| Shape::Framed);
    for cache in [None, Some(&Heap::new())] {
        walk(&scene.process, cache, &thread).assert_is(&thread.chain, End::Budget);
    }
}

#[test]
fn a_far_callers_frame_pointer_does_not() {
    for period in 2..12 {
        let mut scene = Scene::new();
        let thread = deep_thread(&mut scene, 300, |number| match number % period {
            0 => Shape::plain(3),
            _ => Shape::Framed,
        });
        let walked = walk(&scene.process, None, &thread);
        assert!((20..300).contains(&walked.frames.len()));
        walked.assert_is(&thread.chain[..walked.frames.len()], End::Budget);
    }
}

#[test]
fn frame_pointers_lead_on_while_the_mappings_change() {
    let mut scene = Scene::new();
    let thread = deep_thread(&mut scene, 40, |_| Shape::Framed);
    for place in [0, 1] {
        let start = library_address(Scene::ARCH, place);
        scene.process.map_data(start, function_code().repeat(256));
    }
    scene.process.changing = true;
    walk(&scene.process, Some(&Heap::new()), &thread).assert_is(&thread.chain, End::Unreadable);
}

#[test]
fn a_cache_that_is_being_written_serves_no_old_rule() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let [old, new] = [2, 5].map(|size| Scene::library(&vec![Shape::plain(size); 3]));
    let (in_old, in_new) = (
        scene.run(&scene.map(1, &old)),
        scene.run(&scene.map(1, &new)),
    );
    scene.map(1, &old);
    assert_whole(&scene.process, &cache, &in_old);
    cache.busy.store(true, Relaxed);
    assert_eq!(assert_whole(&scene.process, &cache, &in_old).walk.misses, 0);
    scene.map(1, &new);
    assert_eq!(assert_whole(&scene.process, &cache, &in_new).walk.hits, 0);
}

#[test]
fn an_index_is_left_to_one_who_may_wait() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let library = Library::new(Scene::ARCH, vec![Shape::plain(2); 5000], false);
    let thread = scene.run(&scene.map(1, &library)[4990..]);
    scene.process.hurried = true;
    let first = walk(&scene.process, Some(&cache), &thread);
    first.assert_is(&thread.chain[..1], End::Unreadable);
    assert_eq!(cache.index_builds.load(Relaxed), 0);

    scene.process.hurried = false;
    let setting = (Scene::ARCH, Methods::ALL);
    assert!(prepare(
        &scene.process,
        &cache,
        setting,
        first.walk.wanted.unwrap()
    ));
    scene.process.hurried = true;
    assert_whole(&scene.process, &cache, &thread);
}

#[test]
fn a_program_that_is_too_long_for_one_is_run_by_several() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let word = Scene::ARCH.word() as u8;
    let pushes = [[0x40, 0x0e, 24].repeat(40_000), vec![0x40, 0x0e, word]].concat();
    let library = Scene::library(&[Shape::plain(2), Shape::Raw(pushes)]);
    let thread = scene.run(&scene.map(1, &library));
    scene.process.hurried = true;
    let ends = [0; 8].map(|_| walk(&scene.process, Some(&cache), &thread).walk.end);
    assert_eq!(ends[0], End::Budget);
    assert_whole(&scene.process, &cache, &thread);
}

#[test]
fn frame_pointers_lead_on_through_other_files() {
    let mut scene = Scene::new();
    let library = Scene::library(&[Shape::Framed]);
    let places = 1..127;
    let functions: Vec<_> = places
        .clone()
        .flat_map(|place| scene.map(place, &library))
        .collect();
    for place in (0..1).chain(places) {
        let start = library_address(Scene::ARCH, place);
        scene.process.map_data(start, function_code().repeat(256));
    }
    scene.process.hurried = true;
    let thread = scene.run(&functions);
    walk(&scene.process, Some(&Heap::new()), &thread).assert_is(&thread.chain, End::Budget);
}
