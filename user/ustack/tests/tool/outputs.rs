// SPDX-License-Identifier: MIT
//! Each format holds the same counts, and names stay text in it.

use std::fs;
use std::io::{self, Write};

use tempfile::TempDir;

use crate::support::{shell, ustack};

const NAME: &str = "<b>&\"';\x1b[2J 1";

/// Three events in `/lib/a` called from `/lib/b`, and one in `/lib/c`.
pub fn trace() -> String {
    let entry = |(cookie, leaf): (usize, &str)| {
        let prefix = format!("{NAME:>16}-7 [000] ..... 1.0:");
        format!(
            "{prefix} tick: 1\n{prefix} cookie={cookie}\n{prefix} <user stack unwind>\n\
             cookie={cookie}\n => /lib/{leaf}+0x1\n => /lib/b+0x2\nend=outermost\n"
        )
    };
    ["a", "a", "c", "a"]
        .into_iter()
        .enumerate()
        .map(entry)
        .collect()
}

fn report(options: &str) -> (TempDir, String) {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("trace"), trace()).unwrap();
    let (code, out, err) = ustack(directory.path(), &format!("report -i trace {options}"));
    assert_eq!(code, Some(0), "{err}");
    assert!(
        err.ends_with("ustack: 4 samples, 0 lost, 100.0% of user stacks whole\n"),
        "{err}"
    );
    (directory, out)
}

#[test]
fn tables_and_trees_add_up() {
    let words = |options| {
        let lines = report(options).1;
        lines
            .lines()
            .skip(2)
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        words("-E 1"),
        ["75.00% 75.00% 3 a+0x1 a", "25.00% 1 [1 more]"]
    );
    assert_eq!(
        words("-s module,comm -E 1")[0],
        r#"75.00% 3 a <b>&"';\x1b[2J 1"#
    );
    assert_eq!(
        words("-s ustack -E 1")[..3],
        ["75.00% 3", "a+0x1 (a)", "b+0x2 (b)"]
    );
    assert_eq!(
        words("-g -s stack"),
        [
            "100.00% 4 b+0x2",
            "75.00% 75.00% 3 |- a+0x1",
            "25.00% 25.00% 1 `- c+0x1"
        ]
    );
    assert_eq!(
        words("-g -s stack --percent-limit 30"),
        ["100.00% 25.00% 4 b+0x2", "75.00% 75.00% 3 a+0x1"]
    );
}

#[test]
fn folded_names_cannot_add_frames_or_weights() {
    let name = r#"<b>&"':\x1b[2J_1"#;
    assert_eq!(
        report("--format folded").1,
        format!("{name};b+0x2;a+0x1 3\n{name};b+0x2;c+0x1 1\n")
    );
}

#[test]
fn code_without_symbols_can_go_by_its_module() {
    assert_eq!(
        report("-U -s stack --format folded").1,
        "[b];[a] 3\n[b];[c] 1\n"
    );
}

#[test]
fn the_flame_graph_is_well_formed() {
    let (directory, _) = report("-o a.svg");
    let titles = shell(
        directory.path(),
        r#"python3 -c 'import xml.etree.ElementTree as x
for e in x.parse("a.svg").iter(): assert not e.tag.endswith("}b"); e.tag.endswith("title") and print(e.text)'"#,
    );
    assert!(
        titles.contains("<b>&\"':\\x1b[2J_1 (4 samples, 100.00%)\n"),
        "{titles}"
    );
    assert!(titles.contains("a+0x1 (3 samples, 75.00%)\n"), "{titles}");
}

#[test]
fn pprof_reads_the_profile() {
    let (directory, _) = report("-o a.pb.gz");
    let traces = shell(directory.path(), "go tool pprof -traces a.pb.gz");
    let traces = traces.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "Type: tick",
        "tid: 7",
        " 3 a+0x1 b+0x2 -",
        " 1 c+0x1 b+0x2 -",
    ] {
        assert!(traces.contains(expected), "{traces}");
    }
}

#[test]
fn firefox_samples_lead_to_their_functions() {
    let profile: serde_json::Value = serde_json::from_str(&report("--format firefox").1).unwrap();
    let thread = &profile["threads"][0];
    assert_eq!(thread["name"], r#"<b>&"';\x1b[2J 1 (tick)"#);
    assert_eq!(thread["samples"]["weight"], serde_json::json!([3, 1]));
    let follow = |index, (table, column): (&str, &str)| {
        thread[table][column][index].as_u64().unwrap() as usize
    };
    let links = [
        ("samples", "stack"),
        ("stackTable", "frame"),
        ("frameTable", "func"),
        ("funcTable", "name"),
    ];
    assert_eq!(
        thread["stringArray"][links.into_iter().fold(0, follow)],
        "a+0x1"
    );
}

#[test]
fn firefox_opens_on_the_busiest_thread() {
    let directory = TempDir::new().unwrap();
    let quiet = |tid| format!("idle-{tid} [001] 0.5: tick: 1\nidle-{tid} [001] 0.5: cookie=1\n");
    fs::write(
        directory.path().join("trace"),
        quiet(1) + &trace() + &quiet(9),
    )
    .unwrap();
    let json = ustack(directory.path(), "report -i trace --format firefox").1;
    let profile: serde_json::Value = serde_json::from_str(&json).unwrap();
    let selected = profile["meta"]["initialSelectedThreads"][0]
        .as_u64()
        .unwrap();
    let thread = &profile["threads"][selected as usize];
    assert_eq!(thread["tid"], "7");
    assert_eq!(
        thread["samples"]["threadCPUDelta"],
        serde_json::json!([3000, 1000])
    );
}

#[test]
fn a_file_is_replaced_only_when_complete() {
    let directory = TempDir::new().unwrap();
    shell(
        directory.path(),
        "echo old >real; chmod 640 real; ln -s real link",
    );
    let link = directory.path().join("link");
    let half = |out: &mut dyn Write| {
        out.write_all(&[0; 100_000])
            .and(Err(io::ErrorKind::StorageFull.into()))
    };
    assert!(ustack::output::replace(&link, half).is_err());
    assert_eq!(
        shell(directory.path(), "ls -A; cat real"),
        "link\nreal\nold\n"
    );
    ustack::output::replace(&link, |out| out.write_all(b"new\n")).unwrap();
    assert_eq!(
        shell(directory.path(), "readlink link; stat -c %a real; cat real"),
        "real\n640\nnew\n"
    );
}

#[test]
fn completions_and_manual_pages_know_the_options() {
    let directory = TempDir::new().unwrap();
    for shell in ["bash", "zsh", "fish"] {
        assert!(ustack(directory.path(), &format!("completions {shell}"))
            .1
            .contains("lock-cgroup"));
    }
    assert_eq!(ustack(directory.path(), "generate all").0, Some(0));
    assert_eq!(
        shell(directory.path(), "cd all; grep -l doctor ustack.bash _ustack ustack.fish man/ustack-doctor.1; ls man/*generate* || :"),
        "ustack.bash\n_ustack\nustack.fish\nman/ustack-doctor.1\n"
    );
    assert_eq!(ustack(directory.path(), "man man1").0, Some(0));
    let page = fs::read_to_string(directory.path().join("man1/ustack-record.1")).unwrap();
    assert!(
        page.contains("off\\-cpu") && page.contains("Examples"),
        "{page}"
    );
}
