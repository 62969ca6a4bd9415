// SPDX-License-Identifier: GPL-2.0
//! `ustack top`, piped and on a terminal.

use std::fs;

use ustack_ktap::{ensure, Context, Outcome, Test};

use crate::folded::SOME;
use crate::shell::{run, start};

const ROWS: usize = 30;
const COLUMNS: usize = 100;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("top.late_names_move_counts", late_names_move_counts),
        Test::new("top.callers_and_addresses", callers_and_addresses),
        Test::new("top.enter_shows_the_source", enter_shows_the_source),
    ]
}

fn late_names_move_counts() -> Outcome {
    let mut top = start("exec ustack top -F 299 -E 0 --delay 0.2 -- work jit say=ready await=go publish=hot_loop await=end")?;
    top.await_line("ready")?;
    top.await_line("[unknown]")?;
    fs::write("go", "")?;
    top.await_line("hot_loop")?;
    fs::write("end", "")?;
    let ran = top.succeed()?;

    let mut unnamed_before = 0;
    let mut last = (0, 0);
    for snapshot in ran.out.split("# cpu-clock: ").skip(1) {
        let (mut sum, mut unnamed, mut named) = (0, 0, 0);
        let mut seen = std::collections::BTreeSet::new();
        for row in snapshot
            .lines()
            .filter(|line| line.starts_with("  ") && line.contains('%'))
        {
            let cells: Vec<_> = row.split_whitespace().collect();
            let count: u64 = cells[2].parse()?;
            ensure!(
                count != 0 && seen.insert(cells[3..].join(" ")),
                "an empty or repeated row in {snapshot}"
            );
            sum += count;
            unnamed += if row.ends_with("[unknown]") { count } else { 0 };
            named += if cells[3] == "hot_loop" { count } else { 0 };
        }
        let closing = snapshot
            .lines()
            .find_map(|line| line.strip_prefix("# "))
            .unwrap_or(ran.summary());
        ensure!(
            closing.starts_with(&format!("{sum} samples")),
            "the rows add up to {sum} in {snapshot}"
        );
        unnamed_before = unnamed_before.max(unnamed);
        last = (unnamed, named);
    }
    ensure!(
        unnamed_before > 0 && last.0 == 0 && last.1 >= unnamed_before.max(SOME),
        "{}",
        ran.out
    );
    Ok(())
}

/// The lines that a terminal shows in the end. The view only moves the cursor and sets styles.
fn final_screen(output: &str) -> Outcome<Vec<String>> {
    let mut cells = [[' '; COLUMNS]; ROWS];
    let (mut row, mut column) = (0, 0);
    let (view, _) = output
        .rsplit_once("\x1b[?1049l")
        .context("the end of the full screen")?;
    for piece in view.split("\x1b[").skip(1) {
        let command = piece
            .find(|c: char| c.is_ascii_alphabetic())
            .context(piece)?;
        let (arguments, rest) = piece.split_at(command);
        if let (true, Some((y, x))) = (rest.starts_with('H'), arguments.split_once(';')) {
            (row, column) = (y.parse::<usize>()? - 1, x.parse::<usize>()? - 1);
        }
        for character in rest.chars().skip(1) {
            cells[row][column] = character;
            column += 1;
        }
    }
    Ok(cells.iter().map(String::from_iter).collect())
}

fn callers_and_addresses() -> Outcome {
    let top = "ustack top -F 299 --delay 0.2 -- work-fp spin spin spin spin";
    let ran = run(&format!(
        "script -qec 'stty rows {ROWS} cols {COLUMNS}; {top}' /dev/null"
    ))?;
    let lines = final_screen(&ran.out)?;
    let screen = lines.join("\n");
    let has_line = |words: &[&str]| {
        lines
            .iter()
            .any(|line| words.iter().all(|word| line.contains(word)))
    };
    ensure!(has_line(&[">", " leaf ", " work-fp"]), "{screen}");
    ensure!(
        has_line(&["callers of leaf", "callees of leaf", "addresses in leaf"]),
        "{screen}"
    );
    ensure!(has_line(&["  middle ", "  +0x"]), "{screen}");
    Ok(())
}

fn enter_shows_the_source() -> Outcome {
    let top = "ustack top -F 299 --delay 0.2 -- work spin await=end";
    let ran = run(&format!(
        "shown() {{ for _ in $(seq 100); do grep -qs \"$1\" log && break; sleep 0.2; done; }}
         {{ shown leaf; printf '/leaf\\r\\r'; shown KEEP_DOING; : >end; }} |
         script -fqec 'stty rows {ROWS} cols {COLUMNS}; {top}' log"
    ))?;
    let screen = final_screen(&ran.out)?.join("\n");
    let is_hot_line =
        |line: &str| line.contains('%') && line.contains("for (int i = 0; i < 200000");
    ensure!(
        screen.contains("# leaf (work): ") && screen.lines().any(is_hot_line),
        "{screen}"
    );
    Ok(())
}
