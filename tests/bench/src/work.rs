// SPDX-License-Identifier: GPL-2.0
//! Real programs that do the same work each time, and the instructions of recording them.

use ustack_ktap::Outcome;
use ustack_selftest::perf::{Record, Recording};
use ustack_selftest::sysctl::{self, Guard};
use ustack_selftest::{programs, workloads};

use crate::cgroup::Cgroup;

/// Ten small files, each through `make`, `gcc`, `cc1` and `as`, and a link.
const BUILD: &str = r#"
    for i in $(seq 10); do
        printf '#include <stddef.h>\nsize_t f%s(size_t n) { return n * n + %s; }\n' $i $i >part$i.c
    done
    printf 'all.so: $(patsubst %%.c,%%.o,$(wildcard part*.c))\n\tgcc -shared $^ -o $@\n' >Makefile
"#;

/// Key stretching, a cipher and big numbers. `openssl speed` would run for a fixed time instead.
const OPENSSL: &str = "
    head -c 2M /dev/zero >plain
    echo 'openssl enc -aes-128-cbc -iter 15000 -nosalt -k key -in plain -out /dev/null
          openssl dgst -sha512 plain
          exec openssl prime -hex 7'$(printf 'f%.0s' $(seq 151)) >openssl.sh
";

/// Makes runs repeatable, and keeps perf out of their way.
pub fn steady_the_guest() -> Outcome<Vec<Guard>> {
    std::env::set_var("PYTHONHASHSEED", "0");
    let mut guards = Vec::from(sysctl::allow_fast_sampling()?);
    guards.push(sysctl::allow_deep_stacks()?);
    // Or perf reads the kernel's symbols, which takes longer than the workloads.
    guards.push(Guard::set("kernel.kptr_restrict", "2")?);
    Ok(guards)
}

pub struct Work {
    words: Vec<String>,
    /// This process and perf.
    own: Cgroup,
    workload: Cgroup,
}

/// In instructions.
pub struct Spent {
    pub by_workload: f64,
    pub by_perf: f64,
}

impl Work {
    /// Writes the input into the current directory, and runs once to fill the page cache.
    pub fn prepare(name: &str, scale: u32) -> Outcome<Self> {
        let own_script = |script, command: &str| -> Outcome<Vec<String>> {
            programs::shell(script)?;
            Ok(command.split(' ').map(String::from).collect())
        };
        let words = match name {
            "build" => own_script(BUILD, "make --silent --always-make CC=gcc CFLAGS=-O2")?,
            "openssl" => own_script(OPENSSL, "sh -e openssl.sh")?,
            "nothing" => own_script("", "true")?,
            _ => workloads::prepare(name, scale)?,
        };
        let workload = Cgroup::open("workload")?;
        let work = Self {
            words: workload.wrap(&words),
            own: Cgroup::join("bench")?,
            workload,
        };
        work.untraced()?;
        Ok(work)
    }

    pub fn untraced(&self) -> Outcome<f64> {
        let before = self.workload.instructions()?;
        programs::output(programs::command(&self.words[0]).args(&self.words[1..]))?;
        Ok(self.workload.instructions()? - before)
    }

    pub fn record(&self, record: &Record) -> Outcome<(Recording, Spent)> {
        let before = self.workload.instructions()?;
        let (recording, by_perf) = self.own.spent_by_children(|| record.run(&self.words))?;
        let by_workload = self.workload.instructions()? - before;
        Ok((
            recording,
            Spent {
                by_workload,
                by_perf,
            },
        ))
    }

    /// Runs `decode`, and also returns the instructions of the perf that it runs.
    pub fn decode<T>(&self, decode: impl FnOnce() -> Outcome<T>) -> Outcome<(T, f64)> {
        self.own.spent_by_children(decode)
    }
}
