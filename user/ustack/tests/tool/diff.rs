// SPDX-License-Identifier: MIT
//! `ustack diff`, on samples drawn at random from known shares.

use std::fs;

use tempfile::TempDir;

use crate::support::{seeded, shell, ustack};

#[test]
fn noise_is_told_from_a_planted_regression() {
    let (directory, mut random) = (TempDir::new().unwrap(), seeded());
    // `hot` takes 300 parts of the time, or 330, and 70 others take 10 each.
    for (name, hot) in [("first", 300), ("again", 300), ("slower", 330)] {
        let mut counts = [0; 71];
        for _ in 0..60 * (700 + hot) {
            counts[(random(700 + hot) / 10).min(70) as usize] += 1;
        }
        let line = |(index, count)| {
            if index == 70 {
                format!("app;main;hot {count}\n")
            } else {
                format!("app;main;f{index} {count}\n")
            }
        };
        fs::write(
            directory.path().join(name),
            counts.iter().enumerate().map(line).collect::<String>(),
        )
        .unwrap();
    }
    let same = ustack(directory.path(), "diff first again").1;
    assert!(
        same.starts_with("# folded: 60000 samples before, 60000 after; 0 changed")
            && same.ends_with("[41 more]\n"),
        "{same}"
    );
    let slower = ustack(directory.path(), "diff first slower -o a.svg").1;
    let first: Vec<_> = slower.lines().nth(2).unwrap().split_whitespace().collect();
    assert!(
        slower.contains("; 1 changed") && first[3..] == ["grew", "hot"],
        "{slower}"
    );
    let titles = shell(directory.path(), "grep -o '<title>[^<]*; +[^<]*' a.svg");
    assert!(
        titles.starts_with("<title>hot (") && titles.lines().count() == 1,
        "{titles}"
    );
}

#[test]
fn code_without_symbols_compares_across_builds() {
    let directory = TempDir::new().unwrap();
    shell(
        directory.path(),
        "echo 'app;libz.so:fn_10 900' >old; echo 'app;libz.so:fn_58 900' >new",
    );
    assert_eq!(
        ustack(directory.path(), "report new -o new.pb.gz")
            .2
            .matches("no names")
            .count(),
        0
    );
    let table = ustack(directory.path(), "diff old new.pb.gz").1;
    assert!(
        table.ends_with("100.00%  100.00%   +0.00  noise    [libz.so]\n"),
        "{table}"
    );
}
