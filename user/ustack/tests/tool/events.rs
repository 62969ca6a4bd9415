// SPDX-License-Identifier: MIT
//! Event names, on a hybrid processor made of files.

use tempfile::TempDir;
use ustack::live::encoding::Encoding;
use ustack::live::pmu::Pmus;

use crate::support::{shell, ustack};

fn hybrid() -> (TempDir, Pmus) {
    let root = TempDir::new().unwrap();
    shell(root.path(), "mkdir -p cpu_core/format cpu_core/events cpu_atom
        echo 10 >cpu_atom/type; echo 4-5,7 >cpu_atom/cpus; cd cpu_core; echo 4 >type; echo 0-3 >cpus
        echo config:0-7,32-35 >format/event; echo config:18 >format/edge; echo config1:0-15 >format/ldlat
        echo event=0xcd,ldlat=3 >events/mem-loads");
    let pmus = Pmus::in_directory(root.path().into());
    (root, pmus)
}

#[test]
fn names_give_their_codes() {
    let (_root, pmus) = hybrid();
    let parse = |text| Encoding::parse(text, &pmus).unwrap().unwrap();
    for (text, id, config1, precisions) in [
        ("cycles:P", (0, 0), 0, &[3, 2, 1, 0][..]),
        ("r1a8:upp", (4, 0x1a8), 0, &[2]),
        ("L1-dcache-load-misses", (3, 0x1_0000), 0, &[0]),
        ("dTLB-stores", (3, 0x103), 0, &[0]),
        ("cpu_core/event=0x1c2,edge/p", (4, 0x1_0004_00c2), 0, &[1]),
        ("cpu_core/mem-loads,ldlat=30/", (4, 0xcd), 30, &[0]),
        ("cpu_atom/config=7/", (10, 7), 0, &[0]),
    ] {
        let found = parse(text);
        assert_eq!(
            (found.id, found.configs[0], &found.precisions[..]),
            (id, config1, precisions),
            "{text}"
        );
        assert!(found.in_host && !found.in_guest && found.in_user, "{text}");
    }
    assert!(parse("cycles:G").in_guest && !parse("cycles:G").in_host && !parse("r1:up").in_kernel);
    for bad in [
        "cpu_core/edge=2/",
        "cpu_core/nonesuch/",
        "nonesuch/event=1/",
        "cycles:pppp",
    ] {
        assert!(Encoding::parse(bad, &pmus).is_err(), "{bad}");
    }
}

#[test]
fn a_raw_code_goes_to_each_kind_of_core() {
    let (_root, pmus) = hybrid();
    let types = |kind, any_core| [0, 7].map(|cpu| pmus.type_on(cpu, kind, any_core));
    assert_eq!(types(4, true), [Some(4), Some(10)]);
    assert_eq!(types(10, false), [None, Some(10)]);
    assert_eq!(types(1, false), [Some(1), Some(1)]);
}

#[test]
fn events_and_libraries_are_looked_up() {
    let here = std::path::Path::new(".");
    assert_eq!(
        ustack(here, "list LLC-load").1,
        "LLC-loads\nLLC-load-misses\n"
    );
    assert!(ustack(here, "record -e cylces -- true")
        .2
        .contains("did you mean cycles?"));
    for name in ["c", "libc", "libc.so.6"] {
        let listed = ustack(here, &format!("trace --list --probe {name}:malloc%return")).1;
        assert!(
            listed.contains(" malloc (/") && listed.contains("x86_64"),
            "{name}: {listed}"
        );
    }
}
