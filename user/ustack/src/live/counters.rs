// SPDX-License-Identifier: MIT
//! Opens perf events for each thread and CPU, and directs them to ring buffers.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{anyhow, bail, ensure, Error, Result};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr as Attr};
use perf_event_open_sys::ioctls;
use rustc_hash::FxHashMap;

use super::events::{self, EventSpec, Rate};
use super::ring::Ring;
use super::tracefs::Tracefs;
use super::{procfs, Plan, Target};
use crate::perf::bytes::Bytes;
use crate::perf::record::Layout;
use crate::session::Event;
use crate::{Mode, Session};

pub const NO_DEFERRAL: &str =
    "this kernel does not defer user stacks; using frame pointers at each sample";
pub const BASE_LAYOUT: Layout = Layout {
    sample_type: (sys::PERF_SAMPLE_IDENTIFIER
        | sys::PERF_SAMPLE_IP
        | sys::PERF_SAMPLE_TID
        | sys::PERF_SAMPLE_TIME
        | sys::PERF_SAMPLE_CPU) as u64,
    read_format: 0,
    branch_sample_type: 0,
    user_registers: 0,
    interrupt_registers: 0,
    sample_id_all: true,
};

/// Pages a CPU, for samples and for task records. The second pair fits an ordinary user's limit.
const BUFFER_SIZES: [(usize, usize); 3] = [(1024, 128), (64, 32), (8, 4)];
const OWN_THREAD: i32 = 0;
const ANY_THREAD: i32 = -1;

/// For each event id, the index of the session's event and the layout of its records.
pub type Directory = FxHashMap<u64, (usize, Layout)>;

#[derive(Default)]
pub struct Counters {
    sampling: Vec<OwnedFd>,
    /// Those that report tasks, mappings and stacks.
    following: Vec<OwnedFd>,
    /// One for each CPU; it reports cgroups that unwatched tasks make.
    cgroup_watchers: Vec<OwnedFd>,
}

/// The optional parts of the ABI that this kernel accepts.
struct Abilities {
    defers: bool,
    counts_losses: bool,
    reports_build_ids: bool,
    reports_cgroups: bool,
}

struct Opener<'a> {
    plan: &'a Plan,
    abilities: Abilities,
    threads: Vec<i32>,
    /// A CPU, its ring for samples and its ring for task records.
    cpus: Vec<(i32, Ring, Ring)>,
    directory: Directory,
}

impl Counters {
    /// Also describes the events to `session`.
    pub fn open(plan: &Plan, session: &mut Session) -> Result<(Self, Vec<Ring>, Directory)> {
        let mut opener = Opener::new(plan)?;
        if !opener.abilities.defers {
            session.notices.push(NO_DEFERRAL.into());
        }
        let mut counters = Self::default();
        for spec in &plan.events {
            counters
                .sampling
                .extend(opener.open_sampling(spec, session)?);
        }
        counters.following.extend(opener.open_following(session)?);
        counters.cgroup_watchers = opener.open_cgroup_watchers();
        let rings = opener
            .cpus
            .into_iter()
            .flat_map(|(_, samples, tasks)| [tasks, samples]);
        Ok((counters, rings.collect(), opener.directory))
    }

    /// A command's own events start by themselves, at its `exec`.
    pub fn start_following(&self, target: &Target) {
        set_enabled(&self.cgroup_watchers, true);
        if *target != Target::Command {
            set_enabled(&self.following, true);
        }
    }

    pub fn start_sampling(&self) {
        set_enabled(&self.sampling, true);
    }

    pub fn stop_sampling(&self) {
        set_enabled(&self.sampling, false);
    }

    /// Returns the number of records lost, if the kernel counts them.
    pub fn stop(&self) -> u64 {
        set_enabled(&self.following, false);
        let lost = |event: &OwnedFd| {
            let mut values = [0; 16];
            let length = rustix::io::read(event, &mut values).ok()?;
            Bytes(&values[..length]).at(8).u64()
        };
        self.sampling
            .iter()
            .chain(&self.following)
            .filter_map(lost)
            .sum()
    }
}

fn set_enabled(events: &[OwnedFd], enabled: bool) {
    let request = if enabled {
        ioctls::ENABLE
    } else {
        ioctls::DISABLE
    };
    for event in events {
        // SAFETY: the descriptor is an open perf event, and the argument is not a pointer.
        unsafe { request(event.as_raw_fd(), 0) };
    }
}

fn open(mut attr: Attr, thread: i32, cpu: i32) -> io::Result<OwnedFd> {
    let flags = sys::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is valid for its stated size, and holds no pointers.
    match unsafe { perf_event_open_sys::perf_event_open(&mut attr, thread, cpu, -1, flags) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and has no other owner.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd) }),
    }
}

/// An event that never fires, and that needs no privileges.
fn quiet_event() -> Attr {
    let mut attr = Attr::default();
    (attr.type_, attr.config) = events::DUMMY;
    attr.size = size_of::<Attr>() as u32;
    attr.sample_period = 1;
    attr.sample_type = BASE_LAYOUT.sample_type;
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_disabled(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

fn accepts(change: impl Fn(&mut Attr)) -> bool {
    let mut attr = quiet_event();
    change(&mut attr);
    open(attr, OWN_THREAD, -1).is_ok()
}

fn online_cpus() -> Result<Vec<i32>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online");
    let list =
        list.map_err(|error| anyhow!("cannot list the CPUs: {error}; mount sysfs at /sys"))?;
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<i32>().ok()?..=last.parse().ok()?)
    };
    Ok(list.trim().split(',').filter_map(range).flatten().collect())
}

/// Rings belong to idle events on our own thread, so that they outlive every watched task.
fn map_rings(
    cpus: &[i32],
    (sample_pages, task_pages): (usize, usize),
) -> io::Result<Vec<(i32, Ring, Ring)>> {
    let ring = |cpu, pages, wake_bytes: usize| {
        let mut attr = quiet_event();
        attr.set_watermark(1);
        attr.wakeup_watermark = u32::try_from(wake_bytes).unwrap_or(u32::MAX);
        io::Result::Ok(Ring::map(open(attr, OWN_THREAD, cpu)?, pages)?)
    };
    let quarter = sample_pages.saturating_mul(rustix::param::page_size() / 4);
    cpus.iter()
        .map(|&cpu| {
            Ok((
                cpu,
                ring(cpu, sample_pages, quarter)?,
                ring(cpu, task_pages, 1)?,
            ))
        })
        .collect()
}

impl<'a> Opener<'a> {
    fn new(plan: &'a Plan) -> Result<Self> {
        open(quiet_event(), OWN_THREAD, -1).map_err(|error| explain(&error, "perf events"))?;
        let mut threads = Vec::new();
        match &plan.target {
            // The command inherits from us. Our own copies stay off, since we never exec.
            Target::Command => threads.push(OWN_THREAD),
            Target::Everything => threads.push(ANY_THREAD),
            Target::Processes(pids) => {
                for &pid in pids {
                    let before = threads.len();
                    threads.extend(procfs::threads_of(pid).map(|tid| tid as i32));
                    ensure!(
                        threads.len() > before,
                        "there is no process {pid}; find its id with ps"
                    );
                }
                threads.sort_unstable();
                threads.dedup();
            }
        }
        let online = online_cpus()?;
        let mut attempts = BUFFER_SIZES
            .iter()
            .map(|&(samples, tasks)| (plan.buffer_pages.unwrap_or(samples), tasks));
        let Some(cpus) = attempts.find_map(|pages| map_rings(&online, pages).ok()) else {
            bail!("cannot lock memory for buffers; lower -m, or raise the sysctl kernel.perf_event_mlock_kb");
        };
        let abilities = Abilities {
            defers: accepts(|attr| attr.set_defer_output(1)),
            counts_losses: accepts(|attr| attr.read_format = sys::PERF_FORMAT_LOST.into()),
            reports_build_ids: accepts(|attr| attr.set_build_id(1)),
            reports_cgroups: accepts(|attr| attr.sample_type |= u64::from(sys::PERF_SAMPLE_CGROUP)),
        };
        ensure!(
            abilities.reports_cgroups || !plan.wants_cgroups,
            "this kernel cannot report cgroups; use Linux 5.7 or later with CONFIG_CGROUP_PERF"
        );
        Ok(Self {
            plan,
            abilities,
            threads,
            cpus,
            directory: Directory::default(),
        })
    }

    fn base(&self) -> Attr {
        let mut attr = quiet_event();
        attr.set_inherit((self.plan.target != Target::Everything).into());
        attr.set_enable_on_exec((self.plan.target == Target::Command).into());
        if self.abilities.counts_losses {
            attr.read_format = sys::PERF_FORMAT_LOST.into();
        }
        attr
    }

    fn attributes(&self, spec: &EventSpec) -> Attr {
        let mut attr = self.base();
        (attr.type_, attr.config) = spec.id;
        match spec.rate {
            Rate::Period(period) => attr.sample_period = period,
            Rate::Frequency(hertz) => {
                attr.sample_freq = hertz;
                attr.set_freq(1);
            }
        }
        attr.set_exclude_kernel((!spec.in_kernel).into());
        attr.set_exclude_callchain_kernel((!spec.in_kernel).into());
        attr.set_exclude_user((!spec.in_user).into());
        attr.set_defer_callchain((spec.wants_stacks && self.abilities.defers).into());
        let optional = [
            (sys::PERF_SAMPLE_CALLCHAIN, spec.wants_stacks),
            (
                sys::PERF_SAMPLE_CGROUP,
                spec.wants_stacks && self.plan.wants_cgroups,
            ),
            (sys::PERF_SAMPLE_RAW, spec.format.is_some()),
        ];
        for (field, _) in optional.into_iter().filter(|(_, wanted)| *wanted) {
            attr.sample_type |= u64::from(field);
        }
        attr
    }

    fn open_sampling(&mut self, spec: &EventSpec, session: &mut Session) -> Result<Vec<OwnedFd>> {
        let mut attr = self.attributes(spec);
        let mut opened = self.open_everywhere(attr, session.events.len(), false);
        let is_denied = opened
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        if is_denied && spec.in_user && spec.in_kernel && !spec.needs_kernel() {
            attr = self.attributes(&EventSpec {
                in_kernel: false,
                ..spec.clone()
            });
            opened = self.open_everywhere(attr, session.events.len(), false);
            let name = &spec.name;
            session.notices.push(format!(
                "{name} covers user mode only; run as root to include the kernel"
            ));
        }
        let opened = opened.map_err(|error| explain(&error, &spec.name))?;
        ensure!(
            !opened.is_empty(),
            "the processes have exited; name a running one with -p"
        );
        session.events.push(describe(spec, &attr));
        Ok(opened)
    }

    fn open_following(&mut self, session: &mut Session) -> Result<Vec<OwnedFd>> {
        let mut tasks = self.base();
        for set in [
            Attr::set_mmap,
            Attr::set_mmap2,
            Attr::set_comm,
            Attr::set_comm_exec,
            Attr::set_task,
        ] {
            set(&mut tasks, 1);
        }
        tasks.set_build_id(self.abilities.reports_build_ids.into());
        tasks.set_cgroup(self.plan.wants_cgroups.into());
        // Every event with `defer_output` gets a copy of each stack, so only this one has it.
        let mut stacks = self.base();
        stacks.set_defer_output(self.abilities.defers.into());
        // Before Linux 7.3 a CPU's event gets none without a side-band flag. This one adds no record.
        stacks.set_comm_exec(1);
        stacks.set_context_switch((session.mode == Mode::OffCpu).into());

        let mut opened = Vec::new();
        for (attr, is_urgent) in [(tasks, true), (stacks, false)] {
            opened.extend(
                self.open_everywhere(attr, 0, is_urgent)
                    .map_err(|error| explain(&error, "task events"))?,
            );
        }
        // Without this tracepoint, or the right to it, stacks are judged by their last frame.
        let walks =
            Tracefs::find().and_then(|tracefs| tracefs.tracepoints("unwind:unwind_user_end"));
        for spec in walks.into_iter().flatten() {
            let spec = EventSpec {
                wants_stacks: false,
                ..spec
            };
            let attr = self.attributes(&spec);
            if let Ok(events) = self.open_everywhere(attr, session.events.len(), false) {
                opened.extend(events);
                session.events.push(describe(&spec, &attr));
            }
        }
        Ok(opened)
    }

    /// Without the right to these, a cgroup's name is looked up when it is first sampled.
    fn open_cgroup_watchers(&mut self) -> Vec<OwnedFd> {
        if !self.plan.wants_cgroups || self.plan.target == Target::Everything {
            return Vec::new();
        }
        let mut attr = quiet_event();
        attr.set_cgroup(1);
        // `cgroup` alone does not put an event on the kernel's list of listeners.
        attr.set_ksymbol(1);
        self.threads = vec![ANY_THREAD];
        self.open_everywhere(attr, 0, true).unwrap_or_default()
    }

    /// Urgent records go to the ring that wakes the reader at once.
    fn open_everywhere(
        &mut self,
        attr: Attr,
        index: usize,
        is_urgent: bool,
    ) -> io::Result<Vec<OwnedFd>> {
        let mut opened = Vec::new();
        for &thread in &self.threads {
            for (cpu, samples, tasks) in &self.cpus {
                let event = match open(attr, thread, *cpu) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                    result => result?,
                };
                let ring = if is_urgent { tasks } else { samples };
                let (fd, mut id) = (event.as_raw_fd(), 0);
                // SAFETY: both descriptors are open perf events, and `id` is valid to write.
                if unsafe {
                    ioctls::SET_OUTPUT(fd, ring.event.as_raw_fd()) < 0
                        || ioctls::ID(fd, &mut id) < 0
                } {
                    return Err(io::Error::last_os_error());
                }
                self.directory.insert(id, (index, layout(&attr)));
                opened.push(event);
            }
        }
        Ok(opened)
    }
}

fn layout(attr: &Attr) -> Layout {
    Layout {
        sample_type: attr.sample_type,
        ..BASE_LAYOUT
    }
}

fn describe(spec: &EventSpec, attr: &Attr) -> Event {
    Event {
        name: spec.name.clone(),
        layout: layout(attr),
        format: spec.format.clone(),
        user_stacks: spec.wants_stacks,
        defers: attr.defer_callchain() != 0,
        max_stack: procfs::sysctl("perf_event_max_stack")
            .unwrap_or(sys::PERF_MAX_STACK_DEPTH.into()) as usize,
        marks_switches: spec.id == events::CONTEXT_SWITCHES && spec.rate == Rate::Period(1),
    }
}

fn explain(error: &io::Error, what: &str) -> Error {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            let level = procfs::sysctl("perf_event_paranoid")
                .map_or("unknown".into(), |level| level.to_string());
            anyhow!("no permission to open {what}; run as root, or lower the sysctl kernel.perf_event_paranoid (now {level})")
        }
        Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => {
            anyhow!("this machine cannot sample {what}; try -e cpu-clock")
        }
        Some(libc::ENOSYS) => {
            anyhow!("this kernel has no perf events; use one with CONFIG_PERF_EVENTS")
        }
        Some(libc::EMFILE) => {
            anyhow!("too many threads and CPUs to open {what} for each; use -a, or raise ulimit -n")
        }
        _ => anyhow!("the kernel refuses {what}: {error}; check the event with `perf record -e`"),
    }
}
