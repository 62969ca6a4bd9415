// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A file whose SFrame section and `.eh_frame` disagree.

use super::support::elf::{image, Library, Shape, CODE_OFFSET, FUNCTION_BYTES};
use super::support::{process::File, storage::Heap};
use super::{assert_whole, walk, Scene};

/// Version 2, for the first function: three words, and the frame pointer saved across two of them.
fn sframe(address: u64) -> Vec<u8> {
    const SP_AND_TWO_OFFSETS: u8 = 5;
    let row = [0, SP_AND_TWO_OFFSETS, 24, -12i8 as u8];
    let counts_and_offsets = [1, 1, row.len() as u32, 0, 20];
    let start = CODE_OFFSET.wrapping_sub(address) as u32;
    let function = [start, FUNCTION_BYTES as u32, 0, 1, 0];
    let words = counts_and_offsets.into_iter().chain(function);
    let mut section = vec![0xe2, 0xde, 2, 1, 3, 0, -8i8 as u8, 0];
    section.extend(words.flat_map(u32::to_le_bytes).chain(row));
    section
}

fn with_sframe(shapes: Vec<Shape>) -> Library {
    const SEGMENT_COUNT: usize = 56;
    const READABLE_GNU_SFRAME: u64 = 4 << 32 | 0x6474_e554;
    let mut bytes = image(Scene::ARCH, &shapes, true);
    let start = bytes.len() as u64;
    bytes.extend(sframe(start));
    let len = bytes.len() as u64 - start;
    let segment = [READABLE_GNU_SFRAME, start, start, start, len, len, 1].map(u64::to_le_bytes);
    let segment = segment.as_flattened();
    let free = 64 + segment.len() * usize::from(bytes[SEGMENT_COUNT]);
    bytes[free..][..segment.len()].copy_from_slice(segment);
    bytes[SEGMENT_COUNT] += 1;
    let file = File::new(bytes);
    Library { shapes, file }
}

#[test]
fn tracking_registers_does_not_change_later_walks() {
    let (mut scene, cache) = (Scene::new(), Heap::new());
    let library = with_sframe(vec![Shape::plain(3), Shape::InRegister, Shape::Framed]);
    let [disputed, in_register, framed] = scene.map(1, &library).try_into().unwrap();
    let by_sframe = scene.run([&framed, &disputed]);
    let by_eh_frame = scene.run([&in_register, &disputed]);

    let uncached = walk(&scene.process, None, &by_sframe);
    assert_ne!(uncached.frames, by_sframe.chain);
    assert_whole(&scene.process, &cache, &by_eh_frame);
    walk(&scene.process, Some(&cache), &by_sframe).assert_is(&uncached.frames, uncached.walk.end);
}
