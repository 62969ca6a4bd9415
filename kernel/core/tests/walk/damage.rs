// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A damaged stack gives a true prefix, and no bytes at all can upset a walk.

use ustack_core::walk::{Registers, MAX_STACK_SWITCHES, WALK_BUDGET};

use super::support::elf::{self, CODE_OFFSET, FUNCTION_BYTES};
use super::support::process::{File, MAX_FRAMES};
use super::support::random::one_in;
use super::*;

/// The walks of `thread` after `damage`: with no cache, cold, and with the sound stack's rules.
fn walks_after(
    process: &mut FakeProcess,
    thread: &Thread,
    damage: impl FnOnce(&mut FakeProcess),
) -> [Walked; 3] {
    let warm = Heap::new();
    assert_whole(process, &warm, thread);
    damage(process);
    [None, Some(&Heap::new()), Some(&warm)].map(|cache| walk(process, cache, thread))
}

#[test]
fn a_garbage_return_address_is_not_a_frame() {
    for_programs(40, &[Style::Tables], |random, mut program| {
        // An interrupted address is a frame wherever it points.
        let functions = &mut program.functions;
        functions.retain(|function| function.shape != Shape::Signal);
        let thread = program.thread(random, 30);
        let known = random.usize(1..30);
        let garbage = [1, thread.sp(), u64::MAX, random.u64(..) | 1 << 63 | 1 << 31];
        let garbage = random.choice(garbage).unwrap();
        let damage = |process: &mut FakeProcess| {
            process.write(program.arch, thread.return_slots[known - 1], garbage)
        };
        for walked in walks_after(&mut program.process, &thread, damage) {
            walked.assert_is(&thread.chain[..known], End::NoRule);
        }
    });
}

#[test]
fn a_garbage_or_looping_frame_pointer_ends_with_a_prefix() {
    for_programs(100, &[Style::FramePointers], |random, mut program| {
        let (arch, thread) = (program.arch, program.thread(random, 30));
        let link = |frame: usize| thread.return_slots[frame] - arch.word();
        let last = random.usize(..28);
        let loops_to = link(random.usize(..=last));
        let garbage = [loops_to, 8, link(last + 1) + 1, u64::MAX - 7, 0xffff_f000];
        let garbage = random.choice(garbage).unwrap();
        let damage = |process: &mut FakeProcess| process.write(arch, link(last), garbage);
        let by_tables = walks_after(&mut program.process, &thread, damage);
        let by_pointer = Walked::by_frame_pointer(&program.process, &thread.registers(), false);
        for walked in by_tables.into_iter().chain([by_pointer]) {
            assert_eq!(walked.frames, thread.chain[..last + 2]);
            assert!(matches!(walked.walk.end, End::NoRule | End::Unreadable));
        }
    });
}

/// A thread that moves to a higher stack with each of `count` calls, but for its first and last.
fn thread_over_stacks(scene: &mut Scene, count: u64) -> Thread {
    let function = scene
        .map(1, &Scene::library(&vec![Shape::Untabled; 2]))
        .remove(1);
    let mut thread = scene.run([&function]);
    for stack in (1..=count).map(|number| stack_address(Scene::ARCH, 0) + (number << 20)) {
        scene.process.map_data(stack, vec![0; 4096]);
        thread.call_at(&mut scene.process, &function, stack + 2048);
    }
    thread.call(&mut scene.process, &function);
    thread
}

/// Three frames without tables. `damage` gets the first two slots of return addresses.
fn ends_at_second_frame(end: End, damage: impl FnOnce(&mut FakeProcess, [u64; 2], u64)) {
    let mut scene = Scene::new();
    let thread = scene.run(&scene.map(1, &Scene::library(&vec![Shape::Untabled; 3])));
    let slots = *thread.return_slots.first_chunk().unwrap();
    let damage = |process: &mut FakeProcess| damage(process, slots, thread.chain[2]);
    for walked in walks_after(&mut scene.process, &thread, damage) {
        walked.assert_is(&thread.chain[..2], end);
    }
}

#[test]
fn an_unaligned_frame_pointer_is_not_followed() {
    ends_at_second_frame(End::NoRule, |process, [first, second], third_frame| {
        process.write(Scene::ARCH, first - 8, second - 7);
        process.write(Scene::ARCH, second + 1, third_frame);
    });
}

#[test]
fn no_frame_pointer_is_followed_from_the_first_stack_pointer() {
    ends_at_second_frame(End::Outermost, |process, [first, _], _| {
        process.initial_sp = first + 8;
    });
}

#[test]
fn changes_of_stack_are_followed_up_to_a_limit() {
    for count in [1, MAX_STACK_SWITCHES, MAX_STACK_SWITCHES + 1] {
        let mut scene = Scene::new();
        let thread = thread_over_stacks(&mut scene, count as u64);
        for walked in walk_three_ways(&scene.process, &thread) {
            match count > MAX_STACK_SWITCHES {
                false => walked.assert_is(&thread.chain, End::Outermost),
                true => walked.assert_is(&thread.chain[..count + 2], End::NoRule),
            }
        }
    }
}

#[test]
fn a_loop_over_several_stacks_ends_with_a_prefix() {
    let mut scene = Scene::new();
    let thread = thread_over_stacks(&mut scene, 3);
    let link = |frame: usize| thread.return_slots[frame] - 8;
    let damage = |process: &mut FakeProcess| process.write(Scene::ARCH, link(3), link(0));
    for walked in walks_after(&mut scene.process, &thread, damage) {
        assert!((2..=5).contains(&walked.frames.len()), "{walked:x?}");
        walked.assert_is(&thread.chain[..walked.frames.len()], End::NoRule);
    }
}

#[test]
fn a_poisoned_word_does_not_match_a_suspended_rule() {
    let mut scene = Scene::new();
    let cache = Heap::new();
    let unloaded = scene.map(1, &Scene::library(&vec![Shape::plain(2); 2]));
    let thread = scene.run(&unloaded);
    assert_whole(&scene.process, &cache, &thread);
    let offset = thread.chain[1] - unloaded[0].start;

    let other = scene.map(2, &Scene::library(&[Shape::plain(2)]));
    let thread = scene.run(&other);
    for poison in [0, 0xdead << 48, 1 << 63, u64::MAX << 32] {
        let slot = thread.return_slots[0];
        scene.process.write(Scene::ARCH, slot, poison + offset);
        walk(&scene.process, Some(&cache), &thread).assert_is(&thread.chain[..1], End::NoRule);
    }
}

/// Mostly values that lead somewhere, or a walk would end at once.
fn plausible_word(random: &mut Rng, program: &Program) -> u64 {
    let data = random.choice(&program.process.data).unwrap();
    let in_data = data.start + random.u64(..data.bytes.len() as u64);
    let function = random.choice(&program.functions).unwrap().start;
    match random.u8(..32) {
        0 => random.u64(..),
        1 => random.i64(-16..16) as u64,
        2 => in_data,
        3..12 => in_data & !7,
        12..15 => function + random.u64(..FUNCTION_BYTES),
        _ => function + elf::RETURN_OFFSET,
    }
}

/// The walks with no cache, cold and warm.
fn bounded_walks(
    process: &FakeProcess,
    cache: &Heap,
    methods: Methods,
    top: &Registers,
) -> [Walked; 3] {
    [None, Some(cache), Some(cache)].map(|cache| {
        process.slow_calls.set(0);
        let walked = Walked::by_tables(process, cache, methods, top);
        let Walked { frames, walk } = &walked;
        assert_eq!(frames[0], top.frame().ip);
        assert!(walk.spent <= WALK_BUDGET);
        assert!(
            20 * process.slow_calls.get() <= walk.spent as usize,
            "unpaid work"
        );
        assert!(walk.end != End::TooDeep || frames.len() == MAX_FRAMES);
        walked
    })
}

#[test]
fn random_memory_stays_in_budget_and_the_cache_changes_no_frame() {
    let (mut walks, mut frames) = (0, 0);
    for_programs(25, &STYLES, |random, mut program| {
        let (arch, cache) = (program.arch, Heap::new());
        let stacks = [0, 1].map(|number| stack_address(arch, number));
        for start in stacks {
            program.process.map_data(start, vec![0; 4096]);
        }
        for start in stacks {
            for address in (start..start + 4096).step_by(arch.word() as usize) {
                let word = plausible_word(random, &program);
                program.process.write(arch, address, word);
            }
        }
        for _ in 0..20 {
            let mut values = std::array::from_fn(|_| plausible_word(random, &program));
            if !one_in(random, 8) {
                values[usize::from(arch.ip())] = random.choice(&program.functions).unwrap().start;
                values[usize::from(arch.sp())] = stacks[0] + 8 * random.u64(..64);
                values[usize::from(arch.fp())] = stacks[0] + 8 * random.u64(64..128);
            }
            let top = Registers::new(arch, values);
            let methods = Methods::from_bits(random.u64(1..16).min(7));
            let [plain, cold, warm] = bounded_walks(&program.process, &cache, methods, &top);
            assert_eq!([&cold.frames, &warm.frames], [&plain.frames; 2]);
            (walks, frames) = (walks + 1, frames + plain.frames.len());
            let by_pointer = Walked::by_frame_pointer(&program.process, &top, random.bool());
            assert_eq!(by_pointer.frames[0], top.frame().ip);
        }
    });
    assert!(frames > walks * 3 / 2, "the walks got nowhere");
}

#[test]
fn damaged_tables_stay_in_budget() {
    let mut ends = vec![];
    for_programs(150, &[Style::Mixed], |random, mut program| {
        let shapes: Vec<_> = (0..12).map(|_| Style::Mixed.shape(random)).collect();
        let mut bytes = elf::image(program.arch, &shapes, random.bool());
        let tables = CODE_OFFSET as usize + shapes.len() * FUNCTION_BYTES as usize..bytes.len();
        for _ in 0..random.u8(1..12) {
            let part = if one_in(random, 8) {
                0..240
            } else {
                tables.clone()
            };
            bytes[random.usize(part)] = random.u8(..);
        }
        let file = File::new(bytes);
        let start = library_address(program.arch, 9);
        let damaged = Library { shapes, file }.map(&program.process, start);
        program.functions.splice(1.., damaged);
        let thread = program.thread(random, 20);
        bounded_walks(
            &program.process,
            &Heap::new(),
            Methods::ALL,
            &thread.registers(),
        );
        ends.push(walk(&program.process, None, &thread).walk.end);
    });
    assert!(ends.contains(&End::BadTable) && ends.contains(&End::Outermost));
}
