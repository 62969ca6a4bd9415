// SPDX-License-Identifier: GPL-2.0
//! What a second tracer costs, with tracers of the C API that do nothing with their stack.

use ustack_ktap::{ensure, ensure_eq, Outcome};
use ustack_selftest::api::module::Module;
use ustack_selftest::ladder::{Ladder, CALLS, ROUNDS};

use crate::figures::{emit, Figures};
use crate::table::{Table, Target};

const RUNGS: [usize; 2] = [8, 100];

pub fn measure() -> Outcome {
    let mut ladder = Ladder::start("ladder-fp")?;
    for tracers in [1, 2] {
        let module = Module::load("ustack_bench", &format!("tracers={tracers}"))?;
        for rungs in RUNGS {
            let before = module.parameter("callbacks")?;
            emit(format_args!("{tracers} at {rungs}"), ladder.cost(rungs)?);
            ensure_eq!(
                module.parameter("callbacks")? - before,
                (tracers * CALLS * ROUNDS) as u64
            );
            ensure!(module.parameter("frames")? > rungs as u64);
        }
        module.unload()?;
    }
    Ok(())
}

pub fn report(rust: &Figures, c: &Figures) -> Outcome<Vec<Table>> {
    let second = |kernel: &Figures, rungs: usize| -> Outcome<f64> {
        Ok(kernel.get(format_args!("2 at {rungs}"))? - kernel.get(format_args!("1 at {rungs}"))?)
    };
    let mut table = Table::comparing("Instructions for a second tracer", "rust", "c");
    for rungs in RUNGS {
        let label = format_args!("{rungs} functions deep");
        table.compare(
            label,
            second(rust, rungs)?,
            Some(second(c, rungs)?),
            Target::None,
        );
    }
    let growth = |kernel| -> Outcome<f64> {
        Ok((second(kernel, RUNGS[1])? - second(kernel, RUNGS[0])?).round())
    };
    table.compare(
        "growth with depth",
        growth(rust)?,
        Some(growth(c)?),
        Target::AtMost(0.0),
    );
    Ok(vec![table])
}
