// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A sound stack gives exactly its true chain.

use super::support::elf::{function_code, RETURN_OFFSET};
use super::support::process::{ReturnProbe, MAX_FRAMES, TRAMPOLINE};
use super::*;

#[test]
fn generated_stacks_are_whole_cold_warm_and_with_no_cache() {
    for_programs(100, &STYLES, |random, mut program| {
        let shared = Heap::new();
        for _ in 0..3 {
            let depth = random.usize(1..80);
            let thread = program.thread(random, depth);
            for walked in walk_three_ways(&program.process, &thread) {
                walked.assert_is(&thread.chain, End::Outermost);
            }
            assert_whole(&program.process, &shared, &thread);
        }
    });
}

#[test]
fn the_frame_pointer_alone_gives_the_same_chain() {
    for_programs(50, &[Style::FramePointers], |random, mut program| {
        let depth = random.usize(2..MAX_FRAMES);
        let thread = program.thread(random, depth);
        program.process.swapped_out = random.bool();
        let top = thread.registers();
        Walked::by_frame_pointer(&program.process, &top, false)
            .assert_is(&thread.chain, End::Outermost);
        Walked::by_tables(&program.process, Some(&Heap::new()), Methods::FP, &top)
            .assert_is(&thread.chain, End::Outermost);
    });
}

#[test]
fn the_frame_pointer_alone_finds_the_caller_at_a_function_entry() {
    let mut scene = Scene::new();
    let shapes = [Shape::Untabled, Shape::Untabled, Shape::plain(1)];
    let thread = scene.run(&scene.map(1, &Scene::library(&shapes)));
    Walked::by_frame_pointer(&scene.process, &thread.registers(), true)
        .assert_is(&thread.chain, End::Outermost);
}

#[test]
fn a_swapped_out_stack_is_whole() {
    for_programs(10, &STYLES, |random, mut program| {
        let thread = program.thread(random, 40);
        program.process.swapped_out = true;
        for walked in walk_three_ways(&program.process, &thread) {
            walked.assert_is(&thread.chain, End::Outermost);
        }
    });
}

#[test]
fn a_deep_stack_gives_its_exact_top() {
    for_programs(3, &STYLES, |random, mut program| {
        for depth in [MAX_FRAMES, MAX_FRAMES + 1, 2000] {
            let thread = program.thread(random, depth);
            let end = match depth {
                MAX_FRAMES => End::Outermost,
                _ => End::TooDeep,
            };
            for walked in walk_three_ways(&program.process, &thread) {
                walked.assert_is(&thread.chain[..MAX_FRAMES], end);
            }
        }
    });
}

#[test]
fn return_probes_are_undone() {
    for_programs(20, &[Style::FramePointers], |random, mut program| {
        let thread = program.thread(random, 30);
        let process = &mut program.process;
        for (&slot, &original) in thread.return_slots.iter().zip(&thread.chain[1..]) {
            if random.bool() {
                process.write(program.arch, slot, TRAMPOLINE);
                process.return_probes.push(ReturnProbe { slot, original });
            }
        }
        let walk_every_way = |process: &FakeProcess| {
            let by_pointer = Walked::by_frame_pointer(process, &thread.registers(), false);
            walk_three_ways(process, &thread)
                .into_iter()
                .chain([by_pointer])
        };
        for walked in walk_every_way(process) {
            walked.assert_is(&thread.chain, End::Outermost);
        }

        let lost = process.return_probes.pop().unwrap().slot;
        let known = thread.return_slots.partition_point(|slot| *slot <= lost);
        for walked in walk_every_way(process) {
            walked.assert_is(&thread.chain[..known], End::NoRule);
        }
    });
}

#[test]
fn a_signal_stack_may_be_above_or_below() {
    for other_stack in [0x1000_0000, 0x7fff_0000_0000] {
        let mut scene = Scene::new();
        let shapes = [Shape::plain(3), Shape::Signal, Shape::Framed];
        let functions = scene.map(1, &Scene::library(&shapes));
        let mut thread = scene.run(&functions[..1]);
        scene.process.map_data(other_stack, vec![0; 4096]);
        thread.call_at(&mut scene.process, &functions[1], other_stack + 4096);
        thread.call(&mut scene.process, &functions[2]);
        for walked in walk_three_ways(&scene.process, &thread) {
            walked.assert_is(&thread.chain, End::Outermost);
        }
    }
}

#[test]
fn code_without_a_file_is_crossed_by_the_frame_pointer() {
    const START: u64 = 0x5000_0000;
    let mut scene = Scene::new();
    let native = scene.map(1, &Scene::library(&[Shape::plain(5)])).remove(0);
    scene.process.map_data(START, function_code().repeat(256));
    scene.process.map_code(START, 4096, 0, None);
    let compiled = Function {
        start: START,
        shape: Shape::Untabled,
    };
    let thread = scene.run([&native, &compiled, &compiled, &native, &compiled]);
    for walked in walk_three_ways(&scene.process, &thread) {
        walked.assert_is(&thread.chain, End::Outermost);
    }
}

#[test]
fn a_return_address_on_a_first_byte_ends_the_stack() {
    let mut scene = Scene::new();
    let functions = scene.map(1, &Scene::library(&vec![Shape::plain(2); 4]));
    let mut thread = scene.run(&functions);
    // As `makecontext` leaves it, with stale frames above.
    thread.chain[2] -= RETURN_OFFSET;
    let slot = thread.return_slots[1];
    scene.process.write(Scene::ARCH, slot, thread.chain[2]);
    for walked in walk_three_ways(&scene.process, &thread) {
        walked.assert_is(&thread.chain[..3], End::Outermost);
    }
}
