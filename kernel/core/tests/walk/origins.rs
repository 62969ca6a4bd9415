// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Code that is not mapped plainly from an ELF file of its own.

use super::support::elf::{CODE_OFFSET, FUNCTION_BYTES};
use super::support::process::File;
use super::*;

const PAGE: u64 = 4096;

/// Maps the header of `library`, which is at `base` in `file`, and returns where its code belongs.
fn map_header(scene: &mut Scene, file: &File, base: u64) -> u64 {
    let start = library_address(Scene::ARCH, 1);
    let header = file.bytes()[base as usize..][..PAGE as usize].to_vec();
    scene.process.map_data(start, header);
    scene
        .process
        .map_code(start, PAGE, base, Some(file.clone()));
    start + CODE_OFFSET
}

fn through(scene: &mut Scene, library: &Library, code: u64) -> Thread {
    let starts = (code..).step_by(FUNCTION_BYTES as usize);
    let functions = starts.zip(library.shapes.clone());
    let functions: Vec<_> = functions
        .map(|(start, shape)| Function { start, shape })
        .collect();
    scene.run(&functions)
}

fn library() -> Library {
    Scene::library(&[2, 7, 3, 4].map(Shape::plain))
}

#[test]
fn an_image_part_way_into_a_file_has_its_own_tables() {
    let launcher = Scene::library(&[Shape::plain(9)]);
    for before in [&[0x5a][..], launcher.file.bytes()] {
        let (mut scene, library, mut bytes) = (Scene::new(), library(), before.to_vec());
        bytes.resize(4 * PAGE as usize, 0);
        let file = File::new([&bytes, library.file.bytes()].concat());
        let code = map_header(&mut scene, &file, 4 * PAGE);
        scene
            .process
            .map_code(code, PAGE, 4 * PAGE + CODE_OFFSET, Some(file));
        let thread = through(&mut scene, &library, code);
        for walked in walk_three_ways(&scene.process, &thread) {
            walked.assert_is(&thread.chain, End::Outermost);
        }
    }
}

#[test]
fn a_copy_has_the_tables_of_its_image_only_while_it_is_true() {
    for is_true in [true, false] {
        let (mut scene, library) = (Scene::new(), library());
        let code = map_header(&mut scene, &library.file, 0);
        let mut copy = library.file.bytes()[CODE_OFFSET as usize..].to_vec();
        copy.resize(PAGE as usize, 0);
        copy[2 * FUNCTION_BYTES as usize + 1] ^= u8::from(!is_true);
        scene.process.map_data(code, copy);
        scene.process.map_code(code, PAGE, 0, None);
        let thread = through(&mut scene, &library, code);
        for walked in walk_three_ways(&scene.process, &thread) {
            match is_true {
                true => walked.assert_is(&thread.chain, End::Outermost),
                false => walked.assert_is(&thread.chain[..2], End::NoRule),
            }
        }
    }
}
