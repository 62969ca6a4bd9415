// SPDX-License-Identifier: MIT
//! What recordings from real processors hold, and an emulator's do not.

use std::fs;

use ustack::perf::tracepoint::Format;

use crate::recording::{Recording, FIELDS, KERNEL, USER};
use crate::support::{bytes, ustack, Program};

const IN_KERNEL: u64 = -128i64 as u64;
const IN_USER: u64 = -512i64 as u64;
const DEFERRED: u64 = -640i64 as u64;
const HIGH: u64 = 0xffff_ffff_c000_0000;

#[test]
fn samples_weigh_their_periods_as_in_perf() {
    let program = Program::build("");
    let mut recording = Recording::of(&program);
    for (ip, period) in [
        (program.bounded, 960),
        (program.distant, 10),
        (program.distant, 30),
    ] {
        recording.sample(USER, ip, period, &[IN_USER, ip]);
    }
    assert_eq!(recording.folded("function"), "bounded 960\ndistant 40\n");
    let table = recording.report("-E 0").0;
    assert!(
        table.starts_with("# cycles: 3 samples of 1000 events\n") && table.contains("96.00%"),
        "{table}"
    );
    recording.write(&program.path.with_file_name("perf.data"));
    let theirs = program.shell("perf report --stdio --no-children -g none -s sym");
    assert!(theirs.contains("96.00%  [.] bounded"), "{theirs}");
}

#[test]
fn samples_of_one_period_are_counted() {
    let mut recording = Recording::new(&[&[1]], &[FIELDS]);
    for ip in [0x10, 0x10, 0x20] {
        recording.sample(USER, ip, 1_001_001, &[IN_USER, ip]);
    }
    assert_eq!(recording.folded("function"), "0x10 2\n0x20 1\n");
}

#[test]
fn a_precise_sample_starts_at_its_own_address() {
    let program = Program::build("");
    let (own, other, root) = (program.bounded, program.distant + 1, program.mangled + 1);
    for (later, expected) in [
        (&[own + 2, root][..], "space::method;bounded 2\n"),
        (&[other, root], "space::method;distant;bounded 2\n"),
        (&[other, own + 3, root], "space::method;bounded 2\n"),
    ] {
        let mut recording = Recording::of(&program);
        recording.sample(USER, own, 1, &[&[IN_KERNEL, HIGH, IN_USER], later].concat());
        recording.sample(USER, own, 1, &[IN_KERNEL, HIGH, DEFERRED, 7]);
        recording.note(22, USER, &[&[7, later.len() as u64], later].concat(), "");
        assert_eq!(recording.folded("stack"), expected);
    }
    let mut recording = Recording::of(&program);
    recording.sample(
        KERNEL,
        HIGH + 0x7654,
        1,
        &[IN_KERNEL, HIGH + 0x7000, IN_USER, own],
    );
    assert_eq!(recording.folded("stack"), "bounded;0xffffffffc0007654 1\n");
}

#[test]
fn losses_are_told_once() {
    let mut recording = Recording::new(&[&[1]], &[FIELDS]);
    recording.sample(USER, 0x10, 1, &[IN_USER, 0x10]);
    recording.note(13, 0, &[30], "");
    recording.note(13, 1 << 15, &[500], "");
    assert!(recording.report("-g").1.contains("1 sample, 30 lost"));
    recording.note(2, 0, &[1, 32], "");
    recording.note(5, 0, &[0, 1, 1], "");
    let notices = recording.report("-g").1;
    assert!(
        notices.contains("1 sample, 32 lost") && notices.contains("paused sampling 1 time"),
        "{notices}"
    );
}

#[test]
fn an_event_can_have_any_number_of_ids() {
    let ids: Vec<u64> = (1..=20_000).collect();
    let mut recording = Recording::new(&[&ids[..10_000], &ids[10_000..]], &[FIELDS]);
    for id in [10_000, 10_001, 20_000] {
        recording.sample_with(id, USER, 0x10, 1, &[0]);
    }
    assert_eq!(
        recording.folded("function"),
        "cycles;0x10 1\ninstructions;0x10 2\n"
    );
}

#[test]
fn each_member_of_a_group_gets_what_it_counted() {
    // Samples read the group, with ids.
    let mut recording = Recording::new(&[&[1], &[2]], &[FIELDS | 0x10, 0xc]);
    for (ip, cycles, instructions) in [(0x10, 100, 7), (0x20, 300, 7), (0x30, 400, 10)] {
        recording.sample_with(1, USER, ip, 1, &[2, cycles, 1, instructions, 2, 0]);
    }
    assert_eq!(
        recording.folded("function"),
        "cycles;0x10 100\ncycles;0x20 200\ncycles;0x30 100\ninstructions;0x10 7\ninstructions;0x30 3\n"
    );
}

#[test]
fn vector_registers_are_skipped() {
    // Samples have one user register, and then their cgroup.
    let mut recording = Recording::new(&[&[1]], &[FIELDS | 1 << 12 | 1 << 21, 0, 0, 0, 0, 0, 0, 1]);
    recording.sample_with(1, USER, 0x10, 1, &[0, 2 | 4, 9, 1, 2, 1, 1, 9, 9, 9, 42]);
    assert_eq!(recording.folded("cgroup"), "[cgroup 42] 1\n");
}

#[test]
fn a_guest_does_not_get_the_names_of_its_host() {
    let program = Program::build("");
    let mut recording = Recording::of(&program);
    recording.sample(4, HIGH, 1, &[]);
    recording.sample(5, program.bounded, 1, &[]);
    assert_eq!(recording.folded("function"), "[guest] 2\n");
}

#[test]
fn generated_kernel_code_has_the_name_of_its_time() {
    let mut recording = Recording::new(&[&[1]], &[FIELDS]);
    for name in ["bpf_prog_old", "bpf_prog_new"] {
        recording.note(17, 0, &[HIGH, 0x40 | 1 << 32], name);
        recording.sample(KERNEL, HIGH + 4, 1, &[IN_KERNEL, HIGH + 4]);
        recording.note(17, 0, &[HIGH, 0x40 | 1 << 32 | 1 << 48], name);
    }
    recording.sample(KERNEL, HIGH + 4, 1, &[IN_KERNEL, HIGH + 4]);
    assert_eq!(
        recording.folded("function"),
        "0xffffffffc0000004 1\nbpf_prog_new 1\nbpf_prog_old 1\n"
    );
}

#[test]
fn the_files_of_a_folder_are_read_in_time_order() {
    let program = Program::build("");
    let folder = program.directory.path();
    let mut recording = Recording::of(&program);
    let maps = std::mem::take(&mut recording.records);
    recording.sample(USER, program.bounded, 1, &[]);
    fs::write(folder.join("data.0"), &recording.records).unwrap();
    fs::write(folder.join("data.1"), maps).unwrap();
    recording.write(&folder.join("data"));
    assert_eq!(
        ustack(folder, "report -i . --format folded -s function").1,
        "bounded 2\n"
    );
}

#[test]
fn a_system_call_shows_its_path_and_its_signs() {
    let format = Format::parse(
        "name: sys_enter_openat\nID: 1\nformat:\n\
         field:int __syscall_nr; offset:0; size:4; signed:1;\n\
         field:int dfd; offset:8; size:8; signed:0;\n\
         field:const char * filename; offset:16; size:8; signed:0;\n\
         field:int flags; offset:24; size:8; signed:0;\n\
         field:__data_loc char[] __filename_val; offset:4; size:4; signed:0;\n",
    );
    let raw = [
        &bytes(&[(32 | 4 << 16) << 32, 0xffff_ff9c, 0x1000, 0x80000])[..],
        b"/a\n\0",
    ]
    .concat();
    assert_eq!(
        format.unwrap().describe(&raw),
        "dfd=-100 filename=/a\\x0a flags=0x80000"
    );
}
