// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the rule cache saves, and that a rule never outlives its mapping or its method.

use std::sync::atomic::Ordering::Relaxed;

use ustack_core::cache::{self, Size, Storage};
use ustack_core::walk::Registers;

use super::support::elf::{CODE_OFFSET, FUNCTION_BYTES};
use super::support::process::File;
use super::support::random::one_in;
use super::*;

#[test]
fn a_warm_walk_reads_no_file_even_after_an_unrelated_mapping() {
    for versionless in [false, true] {
        let (mut scene, cache) = (Scene::new(), Heap::new());
        scene.process.versionless = versionless;
        let library = Scene::library(&(1..40).map(Shape::plain).collect::<Vec<_>>());
        let thread = scene.run(&scene.map(1, &library));
        let cold = assert_whole(&scene.process, &cache, &thread).walk;
        assert_eq!((cold.hits, cold.misses), (0, 40));

        library.file.reads.set(0);
        for _ in 0..2 {
            let warm = assert_whole(&scene.process, &cache, &thread).walk;
            assert_eq!((warm.hits, warm.misses), (40, 0));
            scene.process.change_layout();
        }
        assert_eq!(library.file.reads.get(), 0);
    }
}

fn size_of_room(cache: &Heap) -> Size {
    cache.reading(|slots| slots.size())
}

#[test]
fn a_cache_grows_with_its_rules_and_keeps_them() {
    const FUNCTIONS: usize = 3000;
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let shapes: Vec<_> = (0..FUNCTIONS as u64)
        .map(|n| Shape::plain(1 + n % 9))
        .collect();
    let functions = scene.map(1, &Scene::library(&shapes));
    let threads: Vec<_> = functions.chunks(100).map(|it| scene.run(it)).collect();
    let misses = |threads: &[Thread]| -> usize {
        let walks = threads
            .iter()
            .map(|it| assert_whole(&scene.process, &cache, it).walk);
        walks.map(|walk| walk.misses).sum()
    };
    misses(&threads[..1]);
    assert_eq!(size_of_room(&cache), Size::FIRST);

    cache.out_of_memory.store(true, Relaxed);
    misses(&threads);
    assert!(misses(&threads) > FUNCTIONS / 2);
    cache.out_of_memory.store(false, Relaxed);
    misses(&threads);
    assert!(misses(&threads) < FUNCTIONS / 50);
    assert_eq!(size_of_room(&cache).slots, 8192);

    assert!(cache::empty(&cache));
    assert_eq!(size_of_room(&cache), Size::FIRST);
    assert!(misses(&threads) >= FUNCTIONS);
}

#[test]
fn the_rules_of_many_mappings_come_back_together() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let thread = scene.run(&scene.crowd(500));
    assert_whole(&scene.process, &cache, &thread);
    for _ in 0..2 {
        assert!(assert_whole(&scene.process, &cache, &thread).walk.misses < 5);
        scene.process.change_layout();
    }
}

#[test]
fn a_remapped_library_never_gets_old_rules() {
    const MAX_MAPPINGS: usize = 63;
    for_seeds(40, |random| {
        let (mut scene, mut cache) = (Scene::new(), Heap::new());
        cache.largest.ids = MAX_MAPPINGS + 1;
        let versionless_at_times = random.bool();
        let mut shapes = || [(); 6].map(|()| Shape::plain(random.u64(1..12)));
        let libraries = [(); 5].map(|()| Scene::library(&shapes()));
        let crowd = scene.crowd(MAX_MAPPINGS);
        let mut places = [1, 200, 201].map(|place| (place, scene.map(place, &libraries[0])));
        // Made first, as a new stack would change the layout and hide a missed change.
        let idle = scene.run([]);
        for _ in 0..30 {
            let (place, functions) = random.choice(&mut places).unwrap();
            *functions = scene.map(*place, random.choice(&libraries).unwrap());
            scene.process.versionless = versionless_at_times && random.bool();

            let mut path: Vec<_> = places.iter().flat_map(|(_, functions)| functions).collect();
            if one_in(random, 4) {
                path.extend(&crowd[random.usize(..MAX_MAPPINGS / 2)..]);
            }
            random.shuffle(&mut path);
            let mut thread = idle.clone();
            for function in path {
                thread.call(&mut scene.process, function);
            }
            assert_whole(&scene.process, &cache, &thread);
        }
    });
}

#[test]
fn another_part_of_the_same_file_gets_its_own_rules() {
    const PAGE: usize = 4096 / FUNCTION_BYTES as usize;
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let sizes = [2, 5];
    let library = Scene::library(&sizes.map(|size| vec![Shape::plain(size); PAGE]).concat());
    let start = library_address(Scene::ARCH, 1);
    for (page, size) in (0..).zip(sizes) {
        let (file, shape) = (Some(library.file.clone()), Shape::plain(size));
        scene
            .process
            .map_code(start, 4096, CODE_OFFSET + page * 4096, file);
        let thread = scene.run([&Function { start, shape }; 3]);
        assert_whole(&scene.process, &cache, &thread);
    }
}

#[test]
fn an_unmapped_library_gives_no_frames() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let functions = scene.crowd(3);
    let thread = scene.run(&functions);
    assert_whole(&scene.process, &cache, &thread);
    scene.process.unmap_code(functions[1].start, 1);
    walk(&scene.process, Some(&cache), &thread).assert_is(&thread.chain[..1], End::NoRule);
}

#[test]
fn a_stack_through_more_mappings_than_the_cache_holds_is_whole() {
    const MAX_MAPPINGS: usize = 63;
    for count in [MAX_MAPPINGS - 1, MAX_MAPPINGS, 3 * MAX_MAPPINGS] {
        let (mut scene, mut cache) = (Scene::new(), Heap::new());
        cache.largest.ids = MAX_MAPPINGS + 1;
        let thread = scene.run(&scene.crowd(count));
        for _ in 0..2 {
            assert_whole(&scene.process, &cache, &thread);
        }
    }
}

#[test]
fn a_change_of_methods_takes_effect_at_once() {
    let mut differences = 0;
    for_programs(15, &[Style::Mixed], |random, mut program| {
        let (thread, cache) = (program.thread(random, 20), Heap::new());
        for _ in 0..12 {
            let methods = Methods::from_bits(random.u64(1..8));
            let [cached, plain] = [Some(&cache), None].map(|cache| {
                Walked::by_tables(&program.process, cache, methods, &thread.registers())
            });
            cached.assert_is(&plain.frames, plain.walk.end);
            differences += usize::from(plain.frames != thread.chain);
        }
    });
    assert!(differences > 0);
}

#[test]
fn a_method_that_is_off_is_not_used() {
    let mut scene = Scene::new();
    let shapes = [Shape::Untabled, Shape::plain(3)];
    let thread = scene.run(&scene.map(1, &Scene::library(&shapes)));
    for (methods, frames) in [(Methods::EH_FRAME, 2), (Methods::SFRAME, 1)] {
        Walked::by_tables(
            &scene.process,
            Some(&Heap::new()),
            methods,
            &thread.registers(),
        )
        .assert_is(&thread.chain[..frames], End::NoRule);
    }
}

#[test]
fn a_passing_failure_is_not_kept() {
    for search_table in [true, false] {
        let (mut scene, cache) = (Scene::new(), Heap::new());
        let library = Library::new(Scene::ARCH, vec![Shape::plain(3); 2], search_table);
        let functions = scene.map(1, &library);
        // First the file's headers cannot be read, then one function's rule.
        for function in &functions {
            let thread = scene.run([function]);
            library.file.unreadable.set(true);
            walk(&scene.process, Some(&cache), &thread)
                .assert_is(&thread.chain[..1], End::Unreadable);
            library.file.unreadable.set(false);
            assert_whole(&scene.process, &cache, &thread);
        }
    }
}

/// The file offset of the code of this test program.
fn own_code_offset() -> u64 {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let code = maps.lines().find(|line| line.contains(" r-xp ")).unwrap();
    u64::from_str_radix(code.split(' ').nth(2).unwrap(), 16).unwrap()
}

/// Each stack word is another address of code, so the second frame shows which rule was used.
#[test]
fn an_empty_slot_is_no_rule_for_a_null_instruction_pointer() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let library = Scene::library(&(1..6).map(Shape::plain).collect::<Vec<_>>());
    let thread = scene.run(&scene.map(1, &library));
    assert_whole(&scene.process, &cache, &thread);
    let top = thread.registers().get(Scene::ARCH.sp()).unwrap();
    for sp in (top..).step_by(8).take(16) {
        let mut values = [0; _];
        values[usize::from(Scene::ARCH.sp())] = sp;
        let registers = Registers::new(Scene::ARCH, values);
        let [cached, plain] = [Some(&cache), None]
            .map(|cache| Walked::by_tables(&scene.process, cache, Methods::ALL, &registers));
        cached.assert_is(&plain.frames, plain.walk.end);
    }
}

#[test]
fn a_rule_serves_nearby_addresses_but_none_outside_its_row() {
    const BYTES: u64 = 32 * 1024;
    let (mut process, cache) = (FakeProcess::default(), Heap::new());
    let [code, callers] = [0, 1].map(|place| library_address(Scene::ARCH, place));
    let file = File::new(std::fs::read("/proc/self/exe").unwrap());
    process.map_code(code, BYTES, own_code_offset(), Some(file));
    process.map_code(callers, 4096, 0, None);
    let sp = stack_address(Scene::ARCH, 0);
    process.map_data(
        sp,
        (callers + 1..callers + 4096)
            .flat_map(u64::to_le_bytes)
            .collect(),
    );

    let mut addresses: Vec<u64> = (code..code + BYTES).collect();
    Rng::with_seed(1).shuffle(&mut addresses);
    let mut misses = 0;
    for ip in addresses {
        let mut values = [sp; _];
        values[usize::from(Scene::ARCH.ip())] = ip;
        let registers = Registers::new(Scene::ARCH, values);
        let [cached, plain] = [Some(&cache), None]
            .map(|cache| Walked::by_tables(&process, cache, Methods::EH_FRAME, &registers));
        assert_eq!(cached.frames, plain.frames, "at {ip:#x}");
        misses += u64::from(cached.walk.misses != 0);
    }
    assert!(misses < BYTES * 2 / 3, "{misses} misses");
}
