// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Frames that only their code describes.

use super::support::elf::{function_code, RETURN_OFFSET};
use super::*;

const JIT: u64 = 0x5000_0000;

/// Generated code whose one function goes on with `rest` after its call.
fn generate(scene: &mut Scene, rest: &[u8]) {
    let mut code = [&function_code()[..RETURN_OFFSET as usize], rest].concat();
    code.resize(4096, 0xcc);
    match scene.process.data.iter_mut().find(|it| it.start == JIT) {
        Some(region) => region.bytes = code,
        None => {
            scene.process.map_data(JIT, code);
            scene.process.map_code(JIT, 4096, 0, None);
        }
    }
}

/// A thread that runs through the generated function, below a far caller with a frame pointer.
fn thread_through(scene: &mut Scene, shape: Shape) -> Thread {
    let native = Scene::library(&[Shape::Framed, Shape::plain(2), Shape::plain(4)]);
    let native = scene.map(1, &native);
    let generated = Function { start: JIT, shape };
    scene.run([&native[0], &native[1], &generated, &native[2]])
}

#[test]
fn the_way_to_a_return_proves_the_frame() {
    let saves_fp = |size, slot| Shape::Fixed {
        size,
        fp_slot: Some(slot),
        bx_slot: None,
    };
    let cases: [(&[u8], Shape); 6] = [
        // add $8,%rsp; ret
        (b"\x48\x83\xc4\x08\xc3", Shape::plain(2)),
        // 1: dec %rdi; jnz 1b; add $40,%rsp; pop %r12; pop %rbx; ret
        (
            b"\x48\xff\xcf\x75\xfb\x48\x83\xc4\x28\x41\x5c\x5b\xc3",
            Shape::plain(8),
        ),
        // 1: je 2f; vzeroupper; jmp 1b; 2: pop %rax; ret
        (b"\x74\x05\xc5\xf8\x77\xeb\xf9\x58\xc3", Shape::plain(2)),
        // add $16,%rsp; pop %rbp; ret
        (b"\x48\x83\xc4\x10\x5d\xc3", saves_fp(4, 2)),
        // mov 8(%rsp),%rbp; lea 24(%rsp),%rsp; ret
        (
            b"\x48\x8b\x6c\x24\x08\x48\x8d\x64\x24\x18\xc3",
            saves_fp(4, 3),
        ),
        // leave; ret
        (b"\xc9\xc3", Shape::Untabled),
    ];
    for (rest, shape) in cases {
        let mut scene = Scene::new();
        generate(&mut scene, rest);
        let thread = thread_through(&mut scene, shape);
        for walked in walk_three_ways(&scene.process, &thread) {
            walked.assert_is(&thread.chain, End::Outermost);
            assert_eq!(walked.walk.guessed, 0, "{rest:x?}");
        }
    }
}

#[test]
fn a_frame_that_nothing_proves_counts_as_guessed() {
    let cases: [&[u8]; 3] = [
        // jmp *%rax
        b"\xff\xe0",
        // 1: jmp 1b
        b"\xeb\xfe",
        // The call does not return, and the next function is push %rbx; pop %rbx; ret.
        b"\x53\x5b\xc3",
    ];
    for rest in cases {
        let mut scene = Scene::new();
        generate(&mut scene, rest);
        let thread = thread_through(&mut scene, Shape::Untabled);
        for walked in walk_three_ways(&scene.process, &thread) {
            walked.assert_is(&thread.chain, End::Outermost);
            assert_eq!(walked.walk.guessed, 1, "{rest:x?}");
        }
    }
}

#[test]
fn rewritten_code_gets_no_old_rule() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    generate(&mut scene, b"");
    let cases: [(&[u8], Shape); 4] = [
        (b"\xc9\xc3", Shape::Untabled),
        (b"\x48\x83\xc4\x08\xc3", Shape::plain(2)),
        (b"\xff\xe0", Shape::Untabled),
        (b"\x48\x83\xc4\x18\xc3", Shape::plain(4)),
    ];
    // Made first, as a new stack would change the layout.
    let cases = cases.map(|(rest, shape)| (rest, thread_through(&mut scene, shape)));
    for (rest, thread) in cases.iter().cycle().take(8) {
        generate(&mut scene, rest);
        assert_whole(&scene.process, &cache, thread);
        assert_whole(&scene.process, &cache, thread);
    }
}

#[test]
fn a_long_search_for_a_return_leaves_work_for_the_frame_pointer() {
    let mut scene = Scene::new();
    // `jne` to the next instruction, over and over.
    generate(&mut scene, &b"\x75\x00".repeat(1000));
    let thread = thread_through(&mut scene, Shape::Untabled);
    scene.process.hurried = true;
    walk(&scene.process, None, &thread).assert_is(&thread.chain, End::Outermost);
}

/// An interpreter: generated code that calls from one address, with frames of many sizes.
fn interpreter(scene: &mut Scene) -> Function {
    // jmp *%rax
    generate(scene, b"\xff\xe0");
    scene.process.hurried = true;
    let shape = Shape::Untabled;
    Function { start: JIT, shape }
}

#[test]
fn an_interpreters_code_is_looked_at_once_in_a_walk() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let interpreter = interpreter(&mut scene);
    let thread = scene.run([&interpreter; 150]);
    assert_whole(&scene.process, &cache, &thread);
    // The top frame, and one caller.
    assert!(assert_whole(&scene.process, &cache, &thread).walk.misses <= 2);
}

#[test]
fn with_no_work_left_frame_pointers_lead_through_cached_frames_too() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let interpreter = interpreter(&mut scene);
    let native = scene.map(1, &Scene::library(&vec![Shape::Framed; 100]));
    let outer = [&native[0], &interpreter, &interpreter].repeat(40);
    let known = scene.run(outer.clone());
    let thread = scene.run(outer.into_iter().chain(&native));
    assert_whole(&scene.process, &cache, &known);
    walk(&scene.process, Some(&cache), &thread).assert_is(&thread.chain, End::Budget);
}
