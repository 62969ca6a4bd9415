// SPDX-License-Identifier: MIT
//! Opens perf events for each thread and CPU, and directs them to ring buffers.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;

use anyhow::{anyhow, bail, ensure, Result};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr as Attr};
use rustc_hash::FxHashMap;
use rustix::process::{getrlimit, Resource};

use super::encoding::{Encoding, CLOCKS};
use super::events::{self, EventSpec, Rate, DEFAULT_HERTZ};
use super::plan::{Plan, Target};
use super::pmu::Pmus;
use super::ring::Ring;
use super::syscall::{
    self, accepts, explain, online_cpus, open, quiet_event, walks_at_once, ANY_THREAD, OWN_THREAD,
};
use super::tracefs::Tracefs;
use crate::perf::record::Layout;
use crate::session::Event;
use crate::text::printable;
use crate::{procfs, Session};

/// The pages for samples that all CPUs share, and the least and most that one of them gets.
const SHARED_PAGES: usize = 8192;
const PAGES_A_CPU: (usize, usize) = (128, 1024);
/// Pages a CPU, for samples and for task records. The first pair fits an ordinary user's limit.
const SMALL_BUFFERS: [(usize, usize); 2] = [(64, 32), (8, 4)];
/// With more threads than this, one event a CPU follows them all, if that is allowed.
const FEW_THREADS: usize = 16;
/// Descriptors to leave for mapped files.
const SPARE_DESCRIPTORS: usize = 256;

/// For each event id, the index of the session's event and the layout of its records.
pub type Directory = FxHashMap<u64, (usize, Layout)>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Samples {
        any_core: bool,
    },
    Stacks,
    /// These records go to the ring that wakes the reader at once.
    Tasks,
}

/// The optional parts of the ABI that this kernel accepts.
pub struct Abilities {
    pub defers: bool,
    /// A stack that is not deferred is walked by unwind tables too.
    pub walks_at_once: bool,
    counts_losses: bool,
    reports_build_ids: bool,
    reports_cgroups: bool,
}

pub struct Opener<'a> {
    plan: &'a Plan,
    pub abilities: Abilities,
    /// Whether the events ask for deferred stacks.
    defers: bool,
    pmus: Pmus,
    /// Whose events are sampled, and whose mappings and stacks are followed.
    sampled: Vec<i32>,
    followed: Vec<i32>,
    /// A CPU, its ring for samples and its ring for task records.
    pub cpus: Vec<(i32, Ring, Ring)>,
    pub directory: Directory,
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
    pub fn new(plan: &'a Plan, session: &mut Session) -> Result<Self> {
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
        let mut followed = threads.clone();
        if let Target::Processes(pids) = &plan.target {
            let limit = getrlimit(Resource::Nofile)
                .current
                .map_or(usize::MAX, |limit| {
                    usize::try_from(limit).unwrap_or(usize::MAX)
                });
            // Following takes up to three events.
            let needed = |following| {
                (threads.len() * online.len())
                    .saturating_mul(plan.events.len() + following)
                    .saturating_add(SPARE_DESCRIPTORS)
            };
            let may_watch_all = || {
                online
                    .first()
                    .is_some_and(|&cpu| open(quiet_event(), ANY_THREAD, cpu).is_ok())
            };
            if (threads.len() > FEW_THREADS || needed(3) > limit) && may_watch_all() {
                followed = vec![ANY_THREAD];
                if needed(0) > limit {
                    threads = vec![ANY_THREAD];
                    session.pid_filter =
                        Some(pids.iter().map(|&id| procfs::process_of(id)).collect());
                }
            }
        }
        let pages =
            (SHARED_PAGES / online.len().next_power_of_two()).clamp(PAGES_A_CPU.0, PAGES_A_CPU.1);
        let mut attempts = [(pages, (pages / 8).max(32))]
            .into_iter()
            .chain(SMALL_BUFFERS)
            .map(|(samples, tasks)| (plan.buffer_pages.unwrap_or(samples), tasks));
        let Some(cpus) = attempts.find_map(|pages| map_rings(&online, pages).ok()) else {
            bail!("cannot lock memory for buffers; lower -m, or raise the sysctl kernel.perf_event_mlock_kb");
        };
        let abilities = Abilities {
            defers: accepts(|attr| attr.set_defer_output(1)),
            walks_at_once: walks_at_once(),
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
            // A deferred stack comes only when its task leaves the kernel.
            defers: abilities.defers && !(abilities.walks_at_once && session.needs_blocked_stacks),
            abilities,
            pmus: Pmus::default(),
            sampled: threads,
            followed,
            cpus,
            directory: Directory::default(),
        })
    }

    fn base(&self) -> Attr {
        let mut attr = quiet_event();
        attr.set_enable_on_exec((self.plan.target == Target::Command).into());
        attr.read_format = sys::PERF_FORMAT_TOTAL_TIME_ENABLED.into();
        if self.abilities.counts_losses {
            attr.read_format |= u64::from(sys::PERF_FORMAT_LOST);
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
        attr.set_defer_callchain((spec.wants_stacks && self.defers).into());
        let optional = [
            (sys::PERF_SAMPLE_CALLCHAIN, spec.wants_stacks),
            (
                sys::PERF_SAMPLE_CGROUP,
                spec.wants_stacks && self.plan.wants_cgroups,
            ),
            // It makes a software event sample each hit, which only a period of 1 asks for.
            (
                sys::PERF_SAMPLE_PERIOD,
                matches!(spec.rate, Rate::Frequency(_) | Rate::Period(1))
                    || CLOCKS.contains(&spec.id),
            ),
            (sys::PERF_SAMPLE_RAW, spec.format.is_some()),
        ];
        for (field, _) in optional.into_iter().filter(|(_, wanted)| *wanted) {
            attr.sample_type |= u64::from(field);
        }
        attr
    }

    pub fn open_sampling(
        &mut self,
        spec: &EventSpec,
        session: &mut Session,
    ) -> Result<Vec<OwnedFd>> {
        let mut opened = self.open_best(spec, session.events.len());
        let is_denied = opened
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        if is_denied && spec.in_user && spec.in_kernel && !spec.needs_kernel() {
            opened = self.open_best(
                &EventSpec {
                    in_kernel: false,
                    ..spec.clone()
                },
                session.events.len(),
            );
            let name = &spec.name;
            session.notices.push(format!(
                "{name} covers user mode only; run as root to include the kernel"
            ));
        }
        let (attr, opened) = opened.map_err(|error| match explain(&error, &spec.name) {
            refusal
                if is_denied && self.plan.target == Target::Everything && !spec.needs_kernel() =>
            {
                anyhow!("{refusal}, or name your own process or command")
            }
            refusal => refusal,
        })?;
        ensure!(
            !opened.is_empty(),
            "the processes have exited; name a running one with -p"
        );
        if let Some(filter) = session
            .event_filter
            .as_ref()
            .filter(|_| spec.format.is_some() && spec.wants_stacks)
        {
            let text = CString::new(&filter[..])?;
            opened.iter().try_for_each(|event| syscall::set_filter(event, &text)).map_err(|_| {
                anyhow!("the kernel refuses the filter {} for {}; use the event's fields, as in 'fd == 1 && count > 9'", printable(filter.as_bytes()), spec.name)
            })?;
        }
        if matches!(spec.rate, Rate::Frequency(hertz) if hertz < DEFAULT_HERTZ && hertz == events::max_hertz())
        {
            session.notices.push(format!(
                "the sysctl kernel.perf_event_max_sample_rate limits {} to {} samples a second",
                spec.name, attr.sample_freq
            ));
        }
        let event = describe(spec, &attr);
        let with_switches = session.follows_switches();
        if let Some(journal) = &mut session.journal {
            journal
                .events
                .push((as_in_file(attr, &event, with_switches), Vec::new()));
        }
        session.events.push(event);
        Ok(opened)
    }

    /// Only the PMU knows how precise it can be, and whether it can leave guests out.
    fn open_best(&mut self, spec: &EventSpec, index: usize) -> io::Result<(Attr, Vec<OwnedFd>)> {
        let mut attr = self.attributes(spec);
        let encoding = Encoding::parse(&spec.name, &self.pmus).ok().flatten();
        let Some(encoding) = encoding.filter(|encoding| encoding.id == spec.id) else {
            return Ok((
                attr,
                self.open_everywhere(attr, index, Use::Samples { any_core: true })?,
            ));
        };
        [attr.config1, attr.config2, attr.config3] = encoding.configs;
        attr.set_exclude_host((!encoding.in_host).into());
        let mut outcome = Err(io::ErrorKind::InvalidInput.into());
        for &precision in &encoding.precisions {
            for without_guests in [!encoding.in_guest, false] {
                attr.set_precise_ip(precision);
                attr.set_exclude_guest(without_guests.into());
                outcome = self.open_everywhere(
                    attr,
                    index,
                    Use::Samples {
                        any_core: encoding.is_raw,
                    },
                );
                if !outcome.as_ref().is_err_and(|error| {
                    matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP))
                }) {
                    return Ok((attr, outcome?));
                }
            }
        }
        Ok((attr, outcome?))
    }

    pub fn samples_every_thread(&self) -> bool {
        self.sampled == [ANY_THREAD]
    }

    pub fn open_following(&mut self, session: &mut Session) -> Result<Vec<OwnedFd>> {
        let mut tasks = self.base();
        report_tasks(&mut tasks);
        tasks.set_ksymbol(1);
        tasks.set_build_id(self.abilities.reports_build_ids.into());
        tasks.set_cgroup(self.plan.wants_cgroups.into());
        // Every event with `defer_output` gets a copy of each stack, so only this one has it.
        let mut stacks = self.base();
        stacks.set_defer_output(self.defers.into());
        // Before Linux 7.3 a CPU's event gets none without a side-band flag. This one adds no record.
        stacks.set_comm_exec(1);
        stacks.set_context_switch(session.follows_switches().into());

        let mut opened = Vec::new();
        for (attr, purpose) in [(tasks, Use::Tasks), (stacks, Use::Stacks)] {
            opened.extend(
                self.open_everywhere(attr, 0, purpose)
                    .map_err(|error| explain(&error, "task events"))?,
            );
        }
        if !self.defers {
            return Ok(opened);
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
            if let Ok(events) = self.open_everywhere(attr, session.events.len(), Use::Stacks) {
                opened.extend(events);
                session.events.push(describe(&spec, &attr));
            }
        }
        Ok(opened)
    }

    /// Without the right to these, a cgroup's name is looked up when it is first sampled.
    pub fn open_cgroup_watchers(&mut self) -> Vec<OwnedFd> {
        if !self.plan.wants_cgroups || self.followed == [ANY_THREAD] {
            return Vec::new();
        }
        let mut attr = quiet_event();
        attr.set_cgroup(1);
        // `cgroup` alone does not put an event on the kernel's list of listeners.
        attr.set_ksymbol(1);
        self.followed = vec![ANY_THREAD];
        self.open_everywhere(attr, 0, Use::Tasks)
            .unwrap_or_default()
    }

    fn open_everywhere(
        &mut self,
        mut attr: Attr,
        index: usize,
        purpose: Use,
    ) -> io::Result<Vec<OwnedFd>> {
        let (threads, any_core) = match purpose {
            Use::Samples { any_core } => (&self.sampled, any_core),
            Use::Stacks | Use::Tasks => (&self.followed, false),
        };
        attr.set_inherit((threads != &[ANY_THREAD]).into());
        let (kind, mut opened) = (attr.type_, Vec::new());
        for &thread in threads {
            for (cpu, samples, tasks) in &self.cpus {
                let Some(kind) = self.pmus.type_on(*cpu as u32, kind, any_core) else {
                    continue;
                };
                attr.type_ = kind;
                let event = match open(attr, thread, *cpu) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                    result => result?,
                };
                let ring = if purpose == Use::Tasks {
                    tasks
                } else {
                    samples
                };
                self.directory.insert(
                    syscall::redirect(&event, &ring.event)?,
                    (index, events::layout(&attr)),
                );
                opened.push(event);
            }
        }
        Ok(opened)
    }
}

fn describe(spec: &EventSpec, attr: &Attr) -> Event {
    let mut event = events::describe(attr, Some(spec.name.clone()), spec.format.clone());
    event.max_stack =
        procfs::sysctl("perf_event_max_stack").map_or(event.max_stack, |frames| frames as usize);
    event
}

/// In a file, stacks are part of their samples, and the sampled events own the other records too.
fn as_in_file(mut attr: Attr, event: &Event, with_switches: bool) -> Attr {
    attr.set_defer_callchain(0);
    attr.set_context_switch(with_switches.into());
    report_tasks(&mut attr);
    attr.sample_max_stack = event.max_stack.try_into().unwrap_or(u16::MAX);
    attr
}

/// Asks for the records of tasks' lives, names and mappings.
fn report_tasks(attr: &mut Attr) {
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
}
