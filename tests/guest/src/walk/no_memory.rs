// SPDX-License-Identifier: GPL-2.0
//! Memory runs out at each allocation of a process's first walk in turn. It stays out, because
//! `kvmalloc` and the page cache each have a second way when one attempt fails.

use ustack_ktap::{ensure, Context, Outcome, Test};
use ustack_selftest::api::let_any_allocation_fail;
use ustack_selftest::chain::Chain;
use ustack_selftest::perf::Record;
use ustack_selftest::stack::Stack;
use ustack_selftest::tracefs::Event;

use crate::expect::test;

pub fn tests() -> Vec<Test> {
    vec![
        test!("walk", no_memory_for_cache_or_index)
            .rust_only()
            .limit_seconds(300),
        test!("walk", no_memory_for_tables)
            .rust_only()
            .limit_seconds(300),
    ]
}

/// The stacks of the walks that ran out. The one after them, which did not, must be `whole`.
fn sweep(scenario: &str, whole: &Chain) -> Outcome<Vec<Stack>> {
    let_any_allocation_fail()?;
    let script = format!(
        "export PLUGIN=$USTACK_PROGRAMS/plugin-small.so; nth=0 said=failed
        while [ $said ]; do nth=$((nth + 1)); said=$(absent-no-header {scenario}=$nth); done"
    );
    let record = Record::new(&[Event::mark()]).without_ends();
    let mut stacks = record.shell(&script)?.stacks()?;
    whole.check_frames(&stacks.pop().context("a stack")?)?;
    let depths: Vec<_> = stacks.iter().map(|stack| stack.frames.len()).collect();
    println!("frames when memory runs out at allocation 1, 2...: {depths:?}");
    ensure!(depths.first() == Some(&0), "a stack without a buffer");
    stacks.retain(|stack| !stack.frames.is_empty());
    Ok(stacks)
}

fn no_memory_for_cache_or_index() -> Outcome {
    // The rule cache; the room to build the index in; the index.
    const SITES: usize = 3;
    let whole = Chain::from_main("leaf out_of_memory");
    let stacks = sweep("out_of_memory", &whole)?;
    ensure!(stacks.len() >= SITES, "not every site was reached");
    stacks.iter().try_for_each(|it| whole.check_frames(it))
}

fn no_memory_for_tables() -> Outcome {
    let whole = Chain::from_main("leaf starving plugin_call out_of_memory_for_tables");
    let cut = Chain::ending("leaf starving plugin_call", &[]);
    let mut stacks = sweep("out_of_memory_for_tables", &whole)?;
    stacks.retain(|stack| whole.check_frames(stack).is_err());
    ensure!(!stacks.is_empty(), "the tables were always read");
    stacks.iter().try_for_each(|it| cut.check_frames(it))
}
