// SPDX-License-Identifier: GPL-2.0
//! Runs shell commands, with the test programs on `PATH`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};

use ustack_ktap::{ensure, fail, Context, Outcome};

pub const PROGRAMS: &str = "/cache/guest/tool";
/// Runs what follows as a user without privileges.
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Sets `$C` to the v2 hierarchy. perf tells its cgroups apart only once a controller is on.
pub const CGROUP_V2: &str = "C=/sys/fs/cgroup; echo +memory >$C/cgroup.subtree_control";

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub struct Running {
    script: String,
    child: Child,
    out: BufReader<ChildStdout>,
    seen: String,
}

/// `$P` is the directory of the test programs. Start with `exec` to signal the command itself.
pub fn start(script: &str) -> Outcome<Running> {
    let mut child = Command::new("sh")
        .args(["-ec", script])
        .env("P", PROGRAMS)
        .env("PATH", format!("{PROGRAMS}:{}", std::env::var("PATH")?))
        .env("HOME", std::env::current_dir()?)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let out = BufReader::new(child.stdout.take().context("no pipe")?);
    Ok(Running {
        script: script.into(),
        child,
        out,
        seen: String::new(),
    })
}

/// Runs a script that must succeed.
pub fn run(script: &str) -> Outcome<Ran> {
    start(script)?.succeed()
}

/// Runs a script that must fail with a single line that has all of `words`, and no result.
pub fn refused(script: &str, words: &[&str]) -> Outcome {
    let ran = start(script)?.finish()?;
    ensure!(
        ran.code == Some(1) && ran.out.is_empty(),
        "`{script}` gave {:?}: {}{}",
        ran.code,
        ran.out,
        ran.err
    );
    let says_why = ran.err.lines().count() == 1 && words.iter().all(|word| ran.err.contains(word));
    ensure!(says_why, "`{script}` said {:?}, not {words:?}", ran.err);
    Ok(())
}

/// Runs `check` while the sysctl `kernel.NAME` has `value`.
pub fn with_sysctl<T>(name: &str, value: &str, check: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    let path = format!("/proc/sys/kernel/{name}");
    let before = std::fs::read(&path)?;
    std::fs::write(&path, value)?;
    let outcome = check();
    std::fs::write(&path, before)?;
    outcome
}

/// Runs `check` while only a deferred stack is walked by tables.
pub fn without_immediate_walks(check: impl FnOnce() -> Outcome) -> Outcome {
    match std::fs::exists("/proc/sys/kernel/unwind_user_immediate")? {
        true => with_sysctl("unwind_user_immediate", "0", check),
        false => check(),
    }
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Reads up to the next line that has `text`.
    pub fn await_line(&mut self, text: &str) -> Outcome {
        loop {
            let start = self.seen.len();
            if self.out.read_line(&mut self.seen)? == 0 {
                fail!(
                    "`{}` ended without printing {text:?}: {}",
                    self.script,
                    self.seen
                );
            }
            if self.seen[start..].contains(text) {
                return Ok(());
            }
        }
    }

    pub fn signal(&self, name: &str) -> Outcome {
        run(&format!("kill -{name} {}", self.id())).map(drop)
    }

    pub fn finish(mut self) -> Outcome<Ran> {
        self.out.read_to_string(&mut self.seen)?;
        let output = self.child.wait_with_output()?;
        Ok(Ran {
            code: output.status.code(),
            out: self.seen,
            err: String::from_utf8(output.stderr)?,
        })
    }

    pub fn succeed(self) -> Outcome<Ran> {
        let script = self.script.clone();
        let ran = self.finish()?;
        ensure!(
            ran.code == Some(0),
            "`{script}` gave {:?}: {}",
            ran.code,
            ran.err
        );
        Ok(ran)
    }
}

impl Ran {
    /// The closing line, without the tool's name.
    pub fn summary(&self) -> &str {
        let line = self.err.lines().rfind(|line| line.contains(" lost"));
        line.unwrap_or_default().trim_start_matches("ustack: ")
    }

    /// The number in front of `word` in the closing line, or zero if the word is not there.
    pub fn figure(&self, word: &str) -> f64 {
        let before = self
            .summary()
            .split_once(word)
            .map_or("", |(before, _)| before);
        before
            .trim_end()
            .rsplit(' ')
            .next()
            .and_then(|number| number.parse().ok())
            .unwrap_or(0.0)
    }

    pub fn taken(&self) -> Outcome<u64> {
        let number = self.summary().split(' ').next().unwrap_or_default();
        number.parse().context(&self.err)
    }
}
