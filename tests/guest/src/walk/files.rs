// SPDX-License-Identifier: GPL-2.0
//! How a program was linked, and what became of its file.

use ustack_ktap::{ensure, ensure_eq, Context, Outcome, Test};
use ustack_selftest::chain::Chain;
use ustack_selftest::programs;
use ustack_selftest::symbols::Elf;
use ustack_selftest::sysctl;

use crate::expect::{plain, script, test, Script};

const SMALL: &str = "$USTACK_PROGRAMS/plugin-small.so";
const LARGE: &str = "$USTACK_PROGRAMS/plugin-large.so";

pub fn tests() -> Vec<Test> {
    vec![
        test!("walk", linkers_and_layouts).rust_only(),
        test!("walk", static_programs).rust_only(),
        test!("walk", no_header_or_search_table).rust_only(),
        test!("walk", library_at_a_reused_address).rust_only(),
        test!("walk", one_stack_through_many_libraries).rust_only(),
        test!("walk", deleted_and_replaced_files).rust_only(),
        test!("walk", overlayfs_and_mount_namespace).rust_only(),
        test!("walk", processes_keep_their_own_rules).rust_only(),
    ]
}

/// The stack of `libraries call`.
pub fn through_plugin() -> Chain {
    Chain::from_main("callback plugin_call call")
}

fn linkers_and_layouts() -> Outcome {
    let programs = [
        "calls-gold",
        "calls-lld",
        "calls-mold",
        "calls-clang",
        "calls-no-pie",
        "calls-no-pie-32",
        "calls-one-segment",
        "calls-far-segment",
    ];
    Script::default()
        .each(&programs, "plain", &[plain()])
        .check_marks()
}

fn static_programs() -> Outcome {
    let elf = Elf::read(&programs::path("calls-static")?)?;
    ensure_eq!(
        elf.section(".eh_frame_hdr"),
        None,
        "the header of calls-static"
    );
    let chains = [plain(), Chain::from_thread("leaf middle thread_main")];
    let programs = ["calls-static", "calls-static-32", "calls-static-pie"];
    Script::default()
        .each(&programs, "plain thread", &chains)
        .check_marks()
}

fn no_header_or_search_table() -> Outcome {
    /// DW_EH_PE_omit
    const OMITTED: u8 = 0xff;
    // What a linker writes when it cannot make the table: no encodings for it, and no entries.
    let copy = programs::copy_here("calls")?;
    let header = Elf::read(&copy)?
        .section(".eh_frame_hdr")
        .context("header")?;
    let mut bytes = std::fs::read(&copy)?;
    bytes[header.clone()][2..4].fill(OMITTED);
    bytes[header][8..].fill(0);
    std::fs::write(&copy, bytes)?;
    Script::default()
        .each(&["./calls", "calls-no-header"], "plain", &[plain()])
        .check_marks()
}

fn library_at_a_reused_address() -> Outcome {
    let copy = "./plugin-small.so";
    // In the second run even the inode and the size stay the same.
    script(
        format!("libraries load={SMALL} call load={LARGE} call load={SMALL} call"),
        vec![through_plugin(); 3],
    )
    .line(format!("cat {SMALL} >{copy}"), [])
    .line(
        format!("libraries load={copy} call unload shell=\"cat {LARGE} >{copy}\" load={copy} call"),
        vec![through_plugin(); 2],
    )
    .check_marks()
}

/// More files than any cache is likely to hold, and neighbours have different rules.
fn one_stack_through_many_libraries() -> Outcome {
    const LIBRARIES: usize = 150;
    let _deep = sysctl::allow_deep_stacks()?;
    let mut line = "libraries".to_owned();
    for number in 0..LIBRARIES {
        let name = ["plugin-small.so", "plugin-large.so"][number % 2];
        std::fs::create_dir(number.to_string())?;
        std::fs::copy(programs::path(name)?, format!("{number}/{name}"))?;
        line += &format!(" add={number}/{name}");
    }
    let frames = format!(
        "callback enter_next {}call_all",
        "plugin_call enter_next ".repeat(LIBRARIES)
    );
    script(
        line + " call_all call_all",
        vec![Chain::from_main(&frames); 2],
    )
    .check_marks()
}

fn deleted_and_replaced_files() -> Outcome {
    let replace = "shell='cp $USTACK_PROGRAMS/calls-clang new && mv new calls'";
    script("cp $USTACK_PROGRAMS/calls .", [])
        .line("./calls shell='rm calls' plain", [plain()])
        .line("cp $USTACK_PROGRAMS/calls .", [])
        .line(format!("./calls {replace} plain"), [plain()])
        .check_marks()
}

/// Outside the namespaces, the same paths lead to another program.
fn overlayfs_and_mount_namespace() -> Outcome {
    programs::shell(
        "mkdir lower upper work merged private
        cp $USTACK_PROGRAMS/calls lower
        cp $USTACK_PROGRAMS/calls-clang merged/calls
        cp merged/calls private",
    )?;
    let overlay = "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged";
    let private = "mount -t tmpfs none private; cp lower/calls private";
    // `touch` copies the file up, under the running program and then for the next.
    let in_overlay = "merged/calls shell=\"touch merged/calls\" plain; merged/calls plain";
    script(
        format!("unshare -m sh -ec '{overlay}; {in_overlay}'"),
        [plain(), plain()],
    )
    .line(
        format!("unshare -m sh -ec '{private}; private/calls plain'"),
        [plain()],
    )
    .check_marks()?;
    ensure!(
        std::fs::exists("upper/calls")?,
        "overlayfs copied nothing up"
    );
    Ok(())
}

/// A child rewrites its private copy of a table that its parent shares, or puts another library
/// where the parent has one. The parent has been walked before, or has not.
fn processes_keep_their_own_rules() -> Outcome {
    let mut script = Script::default();
    for change in ["edit_tables", "load"] {
        for warm in [false, true] {
            let mut chains = vec![through_plugin(); 1 + usize::from(warm)];
            chains.push(Chain::from_main("callback plugin_call split"));
            let first = if warm { "call" } else { "" };
            let line = format!("libraries load={SMALL} {first} split {change}={LARGE} call");
            script = script.line(line, chains);
        }
    }
    script.check_marks()
}
