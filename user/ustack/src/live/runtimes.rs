// SPDX-License-Identifier: MIT
//! Gets managed runtimes to name the code that they generate.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::code::{open_regular, PerfMap};
use crate::procfs;

const NODE_FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
const JAVA_FRAMES: &str = "-XX:+PreserveFramePointer";
/// The first keeps a JVM older than 17, which cannot write a map, from refusing to start.
const JAVA_FLAGS: &str = "-XX:+IgnoreUnrecognizedVMOptions -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Runtime {
    Python,
    Node,
    Java,
}

impl Runtime {
    fn of_program(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" => Some(Self::Python),
            "node" | "nodejs" => Some(Self::Node),
            "java" => Some(Self::Java),
            _ => None,
        }
    }

    fn of_script(path: &Path) -> Option<Self> {
        let mut start = Vec::new();
        open_regular(path)
            .ok()?
            .take(256)
            .read_to_end(&mut start)
            .ok()?;
        let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
        line.lines()
            .next()?
            .split_whitespace()
            .find_map(|word| Self::of_program(word.as_ref()))
    }
}

/// The file that a shell would run for `name`.
pub(super) fn in_path(name: &Path) -> PathBuf {
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
    let search = std::env::var_os("PATH")
        .filter(|_| is_bare)
        .unwrap_or_default();
    let mut places = std::env::split_paths(&search).map(|directory| directory.join(name));
    places.find(|path| path.is_file()).unwrap_or(name.into())
}

/// Sets what the runtime of `command` needs, and says what that was. Call it before adding arguments.
pub fn prepare(command: &mut Command) -> Option<String> {
    let program = Path::new(command.get_program());
    let direct = Runtime::of_program(program);
    let (name, value) = match direct.or_else(|| Runtime::of_script(&in_path(program)))? {
        Runtime::Python if std::env::var_os("PYTHONPERFSUPPORT").is_some() => return None,
        Runtime::Python => ("PYTHONPERFSUPPORT", "1"),
        Runtime::Node if direct.is_some() => {
            // V8 then insists on a log. This puts it beside the map, but NODE_OPTIONS refuses it.
            command
                .args(NODE_FLAGS.split(' '))
                .arg("--logfile=/tmp/v8.log");
            return Some(format!("added {NODE_FLAGS}"));
        }
        Runtime::Node => ("NODE_OPTIONS", NODE_FLAGS),
        Runtime::Java => ("JAVA_TOOL_OPTIONS", JAVA_FLAGS),
    };
    // The user's own options come last, and so win.
    let parts: Vec<OsString> = [value.into()]
        .into_iter()
        .chain(std::env::var_os(name))
        .collect();
    command.env(name, parts.join(OsStr::new(" ")));
    Some(format!("set {name}"))
}

fn has_jvm(pid: u32) -> bool {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let mut mappings = procfs::executable_mappings(&maps);
    mappings.any(|(.., path)| {
        path.strip_suffix(b" (deleted)")
            .unwrap_or(path)
            .ends_with(b"/libjvm.so")
    })
}

/// What a running process would have to be restarted with, for its names or its whole stacks.
pub fn restart_advice(pid: u32) -> Option<String> {
    let was_given = |flag: &str| {
        ["cmdline", "environ"]
            .iter()
            .flat_map(|name| fs::read(format!("/proc/{pid}/{name}")))
            .any(|text| String::from_utf8_lossy(&text).contains(flag))
    };
    let runtime = || Runtime::of_program(&fs::read_link(format!("/proc/{pid}/exe")).ok()?);
    let (flags, gain) = match has_jvm(pid).then_some(Runtime::Java).or_else(runtime)? {
        Runtime::Java if was_given(JAVA_FRAMES) => return None,
        Runtime::Java => (JAVA_FRAMES, "stacks that skip no caller"),
        _ if PerfMap::of_process(pid).exists()
            || was_given("perf_jit")
            || was_given("--perf-prof") =>
        {
            return None
        }
        Runtime::Python => ("-X perf (Python 3.12 or later)", "Python's function names"),
        Runtime::Node => (NODE_FLAGS, "JavaScript's function names"),
    };
    Some(format!("restart process {pid} with {flags}, for {gain}"))
}

/// Has `pid` write its map now, if it is a JVM. Returns what went wrong.
pub fn ask_for_map(pid: u32) -> Option<String> {
    has_jvm(pid).then_some(())?;
    // The jcmd beside the process's own java would be a program that its owner chose.
    let asked = Command::new("jcmd")
        .args([&pid.to_string(), "Compiler.perfmap"])
        .stdin(Stdio::null())
        .output();
    let has_answered =
        asked.is_ok_and(|output| output.status.success()) && PerfMap::of_process(pid).exists();
    (!has_answered).then(|| format!("`jcmd {pid} Compiler.perfmap` failed, so Java's names are missing; it needs a JDK of 17 or later in PATH"))
}
