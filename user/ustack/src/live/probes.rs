// SPDX-License-Identifier: MIT
//! Installs probes, and sees to it that they are removed.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{anyhow, bail, Result};

use super::events::EventSpec;
use super::sites::{Place, Site};
use super::tracefs::Tracefs;

/// Removes our probes once its input closes, which happens however we end, even by SIGKILL.
/// The kernel may hold a probe for a moment after that.
const JANITOR: &str = r#"
trap '' INT TERM HUP QUIT
while read -r file probe; do probes="$probes $file/$probe"; done
for entry in $probes; do
    for try in 1 2 3 4 5 6 7 8 9 10; do
        [ -d "$1/events/${entry#*/}" ] || break
        echo "-:${entry#*/}" >>"$1/${entry%%/*}" || sleep 0.5
    done
done
"#;

/// Installed probes. They are removed on drop, which must follow the closing of their events.
pub struct Probes {
    tracefs: Tracefs,
    group: String,
    janitor: Child,
    installed: usize,
    /// How many of a function's arguments to record, up to 6.
    pub arguments: usize,
}

impl Probes {
    pub fn new() -> Result<Self> {
        let tracefs = Tracefs::find()?;
        let janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR, "remove-probes"])
            .arg(&tracefs.root)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| {
                anyhow!("cannot run /bin/sh, which removes probes afterwards: {error}")
            })?;
        // Process ids repeat across namespaces, but tracefs is one for all.
        let nanoseconds = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_nsec;
        let group = format!("ustack_{}_{nanoseconds:x}", std::process::id());
        Ok(Self {
            tracefs,
            group,
            janitor,
            installed: 0,
            arguments: 0,
        })
    }

    pub fn install(&mut self, site: &Site) -> Result<EventSpec> {
        self.add(site, false)
    }

    /// Probes the function's return, with its value in the field `ret`.
    pub fn install_return(&mut self, site: &Site) -> Result<EventSpec> {
        self.add(site, true)
    }

    fn add(&mut self, site: &Site, at_return: bool) -> Result<EventSpec> {
        let (kind, fields, suffix) = if at_return {
            // A function that sleeps has more calls open than the kernel makes room for by default.
            let is_kernel = matches!(site.place, Place::Kernel { .. });
            (
                if is_kernel { "r1024" } else { "r" },
                " ret=$retval:s64".into(),
                "__return",
            )
        } else {
            ("p", argument_fields(site, self.arguments), "")
        };
        let name = &site.name;
        let (list, location) = match &site.place {
            Place::Kernel {
                name_is_unique: true,
                ..
            } => ("kprobe_events", name.clone()),
            Place::Kernel { address, .. } => ("kprobe_events", format!("{:#x}", address.0)),
            Place::User {
                is_resolver: true, ..
            } => {
                bail!("{name} only picks an implementation at load time; probe one of those that --list shows for '*{name}*'")
            }
            // This path has no spaces, and is the file whose symbols were read.
            Place::User { file, offset, .. } => (
                "uprobe_events",
                format!("/proc/self/fd/{}:{:#x}", file.as_raw_fd(), offset.0),
            ),
        };
        let (group, event) = (&self.group, format!("p{}", self.installed));
        self.installed += 1;
        if let Some(janitor) = &mut self.janitor.stdin {
            writeln!(janitor, "{list} {group}/{event}")?;
        }
        File::options()
            .append(true)
            .open(self.tracefs.root.join(list))
            .map_err(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    anyhow!("no permission to add probes; run as root")
                }
                _ => anyhow!(
                    "this kernel has no {list}; use one with CONFIG_{}",
                    list.to_uppercase()
                ),
            })?
            .write_all(format!("{kind}:{group}/{event} {location}{fields}\n").as_bytes())
            .map_err(|error| {
                anyhow!("the kernel refuses to probe {name}: {error}; try one of its callers")
            })?;
        let spec = self
            .tracefs
            .tracepoints(&format!("{group}:{event}"))?
            .swap_remove(0);
        let name = match site.place {
            Place::Kernel { .. } => format!("probe:{name}{suffix}"),
            Place::User { .. } => format!(
                "probe_{}:{name}{suffix}",
                site.path.rsplit('/').next().unwrap_or_default()
            ),
        };
        Ok(EventSpec { name, ..spec })
    }
}

fn argument_fields(site: &Site, count: usize) -> String {
    let mut class = [0];
    if let Place::User { file, .. } = &site.place {
        _ = file.read_exact_at(&mut class, 4);
    }
    let field = |(number, register): (usize, &str)| match class {
        // A 32-bit program passes them on its stack.
        [1] => format!(" arg{number}=+{}(%sp):u32", 4 * number),
        _ => format!(" arg{number}=%{register}:u64"),
    };
    (1..)
        .zip(["di", "si", "dx", "cx", "r8", "r9"])
        .take(count)
        .map(field)
        .collect()
}

impl Drop for Probes {
    fn drop(&mut self) {
        // Waiting closes the janitor's input first.
        _ = self.janitor.wait();
    }
}
