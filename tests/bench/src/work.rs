// SPDX-License-Identifier: GPL-2.0
//! Real programs that do the same work each time, and the instructions of recording them.

use rustix::time::{clock_gettime, ClockId};
use ustack_ktap::Outcome;
use ustack_selftest::cgroup::Cgroup;
use ustack_selftest::perf::{Record, Recording};
use ustack_selftest::sysctl::{self, Guard};
use ustack_selftest::{programs, workloads};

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
    guards.push(Guard::set(sysctl::KERNEL_POINTERS, "2")?);
    Ok(guards)
}

/// CPU time, and not the clock, which also runs while the guest waits for the host's files.
fn instructions(cgroup: &Cgroup) -> Outcome<f64> {
    Ok(cgroup.get("cpu.stat", "usage_usec")? as f64 * 1e3)
}

/// In nanoseconds, of those that have been waited for.
fn children_time() -> f64 {
    // SAFETY: all zero is a valid `rusage`, which the call only fills.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let nanoseconds = |time: libc::timeval| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3;
    nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime)
}

/// How many words of a command only put it in its cgroup.
const ENTERING_WORDS: usize = 4;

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
            "build" => workloads::prepare(name, 1)?,
            "openssl" => own_script(OPENSSL, "sh -e openssl.sh")?,
            "nothing" => own_script("", "true")?,
            _ => workloads::prepare(name, scale)?,
        };
        let workload = Cgroup::open("workload")?;
        let enter = format!("echo 0 >{}/cgroup.procs; exec \"$@\"", workload.0.display());
        let work = Self {
            words: [&["sh", "-ec", &enter, "sh"].map(String::from), &words[..]].concat(),
            own: Cgroup::join("bench")?,
            workload,
        };
        work.untraced()?;
        Ok(work)
    }

    pub fn untraced(&self) -> Outcome<f64> {
        let before = instructions(&self.workload)?;
        programs::output(programs::command(&self.words[0]).args(&self.words[1..]))?;
        Ok(instructions(&self.workload)? - before)
    }

    /// The same without the shell that enters the cgroup, whose samples would count too.
    pub fn by_itself(&self) -> Outcome<f64> {
        let words = &self.words[ENTERING_WORDS..];
        let before = children_time();
        programs::output(programs::command(&words[0]).args(&words[1..]))?;
        Ok(children_time() - before)
    }

    pub fn record(&self, record: &Record) -> Outcome<(Recording, Spent)> {
        let before = instructions(&self.workload)?;
        let (recording, by_perf) = self.spent_by_children(|| record.run(&self.words))?;
        let by_workload = instructions(&self.workload)? - before;
        Ok((
            recording,
            Spent {
                by_workload,
                by_perf,
            },
        ))
    }

    /// Runs `action`, and also returns the instructions of the perf that it runs.
    pub fn spent_by_children<T>(&self, action: impl FnOnce() -> Outcome<T>) -> Outcome<(T, f64)> {
        let by_children = || -> Outcome<f64> {
            let own = clock_gettime(ClockId::ThreadCPUTime);
            Ok(instructions(&self.own)? - own.tv_sec as f64 * 1e9 - own.tv_nsec as f64)
        };
        let before = by_children()?;
        Ok((action()?, by_children()? - before))
    }
}
