// SPDX-License-Identifier: MIT
//! Code that is not mapped plainly from its file, Go's roots, and guessed frames.

use ustack::summary::Summary;
use ustack::{Key, Mode, Namer};

use crate::recording::{Recording, FIELDS, USER};
use crate::support::{assert_rows, deferred, deliver, feed, origin, session, Program, PID};

const IN_USER_SPACE: u64 = -512i64 as u64;

fn sample(recording: &mut Recording, address: u64) {
    recording.sample(USER, address, 1, &[IN_USER_SPACE, address]);
}

#[test]
fn only_the_program_keeps_its_names_in_anonymous_memory() {
    let program = Program::build("");
    let (text, far) = (program.mappings[0], 1 << 32);
    let place = [text.start.0, text.end.0 - text.start.0, text.offset.0];
    program.shell("cp code library");
    let library = program.path.with_file_name("library");
    let mut recording = Recording::of(&program);
    recording.map(
        USER,
        [place[0] + far, place[1], place[2]],
        library.to_str().unwrap(),
    );
    for shift in [0, far] {
        recording.map(USER, [place[0] + shift, place[1], 0], "//anon");
        sample(&mut recording, program.bounded + shift);
    }
    let expected = format!("{:#x} 1\nbounded 1\n", program.bounded + far);
    assert_eq!(recording.folded("function"), expected);
}

#[test]
fn an_image_inside_a_file_has_names() {
    let program = Program::build("");
    let text = program.mappings[0];
    for front in ["/dev/zero", "code"] {
        program.shell(&format!(
            "head -c 500000 {front} >archive; truncate -s 1M archive; cat code >>archive"
        ));
        let archive = program.path.with_file_name("archive");
        let mut recording = Recording::new(&[&[1]], &[FIELDS]);
        let place = [
            text.start.0,
            text.end.0 - text.start.0,
            text.offset.0 + (1 << 20),
        ];
        recording.map(USER, place, archive.to_str().unwrap());
        sample(&mut recording, program.bounded);
        let (out, err) = recording.report("--format folded -s function");
        assert_eq!(out, "bounded 1\n", "{front}");
        assert!(!err.contains("no names"), "{err}");
    }
}

#[test]
fn go_stacks_are_judged_by_their_root_and_guesses_are_told() {
    let program = Program::make("gcc program.c -o code
        objcopy --redefine-sym bounded=runtime.mstart.abi0 --redefine-sym adjacent=runtime.morestack.abi0 code
        ./code");
    let mut session = session(
        Mode::Count,
        &[("unwind_user_end", &["cookie", "frames", "end", "guessed"])],
    );
    program.map_into(&mut session);
    // The kernel says `no_rule` of the first, and `outermost` of the second.
    for (cookie, address, end, guessed) in
        [(1, program.bounded, 2, 0), (2, program.bounded + 16, 0, 3)]
    {
        feed(&mut session, 0, origin(PID, 0), deferred(cookie), &[]);
        feed(
            &mut session,
            1,
            origin(PID, 0),
            Default::default(),
            &[cookie, 1, end, guessed],
        );
        deliver(&mut session, PID, cookie, &[address]);
    }
    let expected = [
        ("[cut: no_rule];runtime.morestack.abi0", 1),
        ("runtime.mstart.abi0", 1),
    ];
    assert_rows(&session, &[Key::Stack], &expected);
    let mut namer = Namer::default();
    let lines = Summary::of(&session, &mut namer)
        .blind_spots(&session, &mut namer)
        .join("\n");
    assert!(
        lines.contains("50.0% of stacks have a frame that was guessed"),
        "{lines}"
    );
    assert!(lines.contains("to grow it"), "{lines}");
}
