// SPDX-License-Identifier: MIT
//! Inlined calls and source lines, against binutils and Go's tools.

use std::collections::BTreeMap;
use std::fs;

use ustack::symbols::demangle;

use crate::recording::{Recording, FIELDS, USER};
use crate::support::{seeded, shell, ustack, Program};

const INLINES: &str = r#"cat >>program.c <<END
static inline int twice(volatile int *p)
{
	return *p * *p;
}
static inline int sum(volatile int *p, int n)
{
	int total = 0;
	while (n--)
		total += twice(p + n);
	return total;
}
int hot(volatile int *p, int n)
{
	return sum(p, n) + twice(p);
}
END
"#;

/// The program, at a fixed address, and each address in its function `hot`.
fn build(script: &str) -> (Program, Vec<u64>) {
    let program = Program::make(&format!("{INLINES} {script}; ./code"));
    let place = program.shell("nm -S whole | grep ' hot$'");
    let mut numbers = place
        .split(' ')
        .map(|digits| u64::from_str_radix(digits, 16).unwrap());
    let (start, size) = (numbers.next().unwrap(), numbers.next().unwrap());
    (program, (start..start + size).collect())
}

fn recording(program: &Program, addresses: &[u64]) -> Recording {
    let mut recording = Recording::of(program);
    for &ip in addresses {
        recording.sample(USER, ip, 1000, &[ip, program.distant + 1]);
    }
    recording
}

const GCC: &str = "gcc -O2 -g -no-pie -Wl,--build-id program.c -o whole";

#[test]
fn frames_and_lines_agree_with_addr2line() {
    for script in [
        format!("{GCC} -gdwarf-4; cp whole code"),
        format!("{GCC} -gdwarf-5; objcopy --compress-debug-sections=zstd whole code"),
        format!("{GCC}; objcopy --only-keep-debug --compress-debug-sections=zlib whole d; objcopy -S --add-gnu-debuglink=d whole code"),
    ] {
        let (program, addresses) = build(&script);
        let (mut paths, mut lines) = (Vec::new(), Vec::new());
        let list: String = addresses.iter().map(|address| format!(" {address:x}")).collect();
        for answer in program.shell(&format!("addr2line -afie whole {list}")).split("0x0").skip(1) {
            let answer: Vec<_> = answer.lines().skip(1).collect();
            let inlined = answer.iter().step_by(2).rev().skip(1);
            paths.push(inlined.fold("distant;hot".to_owned(), |path, name| format!("{path};{name} (inlined)")));
            lines.push(answer[1].split(' ').next().unwrap().to_owned());
        }
        assert!(paths.iter().any(|path| path.ends_with("sum (inlined);twice (inlined)")));
        let recording = recording(&program, &addresses);
        for (key, mut expected) in [("stack", paths), ("srcline", lines)] {
            expected.sort();
            let counted = expected.chunk_by(|a, b| a == b).map(|same| format!("{} {}\n", same[0], same.len()));
            assert_eq!(recording.folded(key), counted.collect::<String>(), "{script}");
        }
        assert_eq!(recording.folded("stack --no-inline"), format!("distant;hot {}\n", addresses.len()));
        assert!(recording.report("-E 0").0.contains("100.00%  100.00%"));
    }
}

const CPP: &str = r#"cat >main.cc <<END
#include <algorithm>
#include <map>
#include <string>
#include <vector>
int main(int count, char **words)
{
	std::vector<std::string> all(words, words + count);
	std::map<std::string, int> seen;
	std::sort(all.begin(), all.end());
	return std::count_if(all.begin(), all.end(), [&](auto &word) { return seen[word]++; });
}
END
g++ -O2 -g main.cc -o code"#;

const RUST: &str = r#"cat >main.rs <<END
fn main() {
    let mut words: Vec<String> = std::env::args().collect();
    words.sort_by_key(|word| word.len());
    let mut seen = std::collections::BTreeMap::new();
    words.iter().flat_map(|word| word.chars()).for_each(|c| *seen.entry(c).or_insert(0) += 1);
    println!("{seen:?}");
}
END
rustc -C opt-level=2 -g main.rs -o code"#;

/// Every instruction is sampled, or a part of them for time's sake. The pprof file has each frame's
/// line, and Go's tool prints that.
#[test]
fn optimised_cpp_and_rust_agree_with_addr2line() {
    let hex = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).unwrap();
    for (build, step) in [(CPP, 1), (RUST, 17)] {
        let directory = tempfile::TempDir::new().unwrap();
        let run = |script: &str| shell(directory.path(), script);
        run(build);
        let list = run(&format!("objdump -d -j .text --no-show-raw-insn code | grep -v 'nop\\|int3\\|%ax,%ax' | sed -n 's/^ *\\([0-9a-f]*\\):.*/\\1/p' | sed -n 1~{step}p | tee list"));
        let segment = run("readelf -lW code | grep 'LOAD.*R E'");
        let segment: Vec<_> = segment
            .split_whitespace()
            .skip(1)
            .take(4)
            .map(hex)
            .collect();
        let mut recording = Recording::new(&[&[1]], &[FIELDS]);
        recording.map(
            USER,
            [segment[1], segment[3], segment[0]],
            directory.path().join("code").to_str().unwrap(),
        );
        list.lines()
            .map(hex)
            .for_each(|ip| recording.sample(USER, ip, 1, &[ip]));
        recording.report(&format!("-o {}/a.pb.gz", directory.path().display()));

        // For each address, the function and the place of each frame, innermost first.
        let (mut ours, mut address) = (BTreeMap::<u64, Vec<(String, String)>>::new(), 0);
        let raw = run(
            "go tool pprof -raw -symbolize=none a.pb.gz | sed '1,/^Locations/d; /^Mappings/,$d'",
        );
        for mut line in raw.lines() {
            if let Some((start, rest)) = line.split_once(" M=") {
                (address, line) = (
                    hex(start.rsplit(' ').next().unwrap()),
                    rest.split_once(' ').unwrap().1,
                );
            }
            let (name, place) = line
                .trim()
                .rsplit_once(":0 s=")
                .unwrap()
                .0
                .rsplit_once(' ')
                .unwrap();
            ours.entry(address)
                .or_default()
                .push((name.into(), place.into()));
        }
        let (mut compared, mut deepest) = (0, 0);
        for answer in format!("\n{}", run("addr2line -afie code <list"))
            .split("\n0x")
            .skip(1)
        {
            let lines: Vec<_> = answer.lines().collect();
            let frame = |pair: &[&str]| {
                (
                    demangle(pair[0].as_bytes()),
                    pair[1].split(' ').next().unwrap().replace(":?", ":0"),
                )
            };
            let mut theirs: Vec<_> = lines[1..].chunks(2).map(frame).collect();
            let ours = ours.get(&hex(lines[0])).filter(|ours| ours[0].1 != ":0");
            // Start-up code has no debug information.
            if ours.is_none() && theirs.len() == 1 && theirs[0].1.ends_with(":0") {
                continue;
            }
            let ours = ours.unwrap_or_else(|| panic!("{answer}"));
            // binutils gives the symbol's name to an innermost function that has no mangled one.
            if theirs[0].0 == ours.last().unwrap().0 {
                theirs[0].0.clone_from(&ours[0].0);
            }
            // We name the outermost function by the symbol table.
            theirs
                .last_mut()
                .unwrap()
                .0
                .clone_from(&ours.last().unwrap().0);
            assert_eq!(ours, &theirs, "at {}", lines[0]);
            (compared, deepest) = (compared + 1, ours.len().max(deepest));
        }
        println!("{compared} addresses agree, with up to {deepest} frames");
        assert!(compared > 1000 && deepest > 8);
    }
}

#[test]
fn damaged_debug_information_costs_only_lines() {
    let (program, addresses) = build(&format!(
        "{GCC}; cp whole code; objcopy --dump-section .debug_info=info whole"
    ));
    let (recording, mut random) = (recording(&program, &addresses), seeded());
    let (whole, info) = (
        fs::read(&program.path).unwrap(),
        fs::read(program.path.with_file_name("info")).unwrap(),
    );
    let start = whole
        .windows(info.len())
        .position(|bytes| bytes == info)
        .unwrap();
    for _ in 0..30 {
        let mut damaged = whole.clone();
        for _ in 0..4 {
            damaged[start + random(info.len() as u64) as usize] = random(256) as u8;
        }
        fs::write(&program.path, damaged).unwrap();
        assert!(recording
            .folded("stack")
            .lines()
            .all(|line| line.starts_with("distant;hot")));
    }
}

#[test]
fn pprof_has_what_a_compiler_needs() {
    let (program, addresses) = build(&format!("{GCC} -Wl,--build-id=0xfeedf00d; cp whole code"));
    let path = program.path.with_file_name("a.pb.gz");
    recording(&program, &addresses).report(&format!("-o {}", path.display()));
    let raw = program.shell("go tool pprof -raw a.pb.gz");
    for expected in [
        "Period: 1000",
        "Duration: ",
        "/code feedf00d",
        &format!("{:#x} M=", addresses[0]),
        "twice ",
        "/program.c:38",
    ] {
        assert!(raw.contains(expected), "{expected} in {raw}");
    }
    let edges = program.shell("go tool preprofile -i a.pb.gz");
    assert!(edges.contains("\nsum\ntwice\n4 "), "{edges}");
}

#[test]
fn annotate_shows_the_source_or_else_the_instructions() {
    let (program, addresses) = build(&format!("{GCC}; cp whole code"));
    let multiply =
        program.shell("objdump -d code --disassemble=hot | sed -n 's/:.*imul.*//p' | head -1");
    let multiply = u64::from_str_radix(multiply.trim(), 16).unwrap();
    recording(
        &program,
        &[multiply, multiply, multiply, addresses[0], program.distant],
    )
    .write(&program.path.with_file_name("perf.data"));
    let has_line = |text: &str| {
        let listing = ustack(program.directory.path(), "annotate hot").1;
        assert!(
            listing.starts_with("# hot (code): 80.00% of cycles\n"),
            "{listing}"
        );
        assert!(
            listing
                .lines()
                .any(|line| line.starts_with("  75.00%") && line.contains(text)),
            "{listing}"
        );
    };
    has_line("return *p * *p;");
    program.shell("rm program.c");
    has_line("imul");
}

#[test]
fn firefox_frames_have_files_and_lines() {
    let (program, addresses) = build(&format!("{GCC}; cp whole code"));
    let json = recording(&program, &addresses).report("--format firefox").0;
    let track = &serde_json::from_str::<serde_json::Value>(&json).unwrap()["threads"][0];
    let cell = |table: &str, column: &str, row: u64| track[table][column][row as usize].as_u64();
    let text = |index: u64| track["stringArray"][index as usize].as_str().unwrap();
    let place = |frame| {
        let function = cell("frameTable", "func", frame)?;
        let [name, file] = ["name", "fileName"].map(|column| cell("funcTable", column, function));
        Some((
            text(name?),
            text(file?).rsplit('/').next()?,
            cell("frameTable", "line", frame)?,
        ))
    };
    let places: Vec<_> = (0..track["frameTable"]["length"].as_u64().unwrap())
        .filter_map(place)
        .collect();
    assert!(
        places.contains(&("twice (inlined)", "program.c", 38)),
        "{places:?}"
    );
    // The recording has a sample each nanosecond.
    assert_eq!(track["samples"]["time"][10], 10e-6);
}
