// SPDX-License-Identifier: MIT
//! The doctor's finding and next step, on machines made of files.

use tempfile::TempDir;
use ustack::doctor::{Machine, Proof};

use crate::support::shell;

#[test]
fn each_machine_gets_its_next_step() {
    let root = TempDir::new().unwrap();
    let mut cut = Proof::default();
    cut.samples = 9;
    // Each row adds to the machine of the row before.
    for (change, defers, unwinder, step) in [
        (
            "echo 6.9.12 >proc/sys/kernel/osrelease",
            Some(false),
            "none",
            "boot Linux 6.12",
        ),
        (
            "echo 6.12.1+deb13 >proc/sys/kernel/osrelease",
            Some(false),
            "none",
            "package ustack-dkms",
        ),
        (
            "echo 7.3 >proc/sys/kernel/osrelease",
            None,
            "none",
            "package ustack-dkms",
        ),
        (
            "echo CONFIG_UNWIND_USER=y >boot/config-7.3",
            None,
            "stock deferral",
            "package ustack-dkms",
        ),
        (
            "mkdir -p usr/src/ustack-0.1",
            Some(true),
            "stock deferral",
            "linux-headers-7.3",
        ),
        (
            "echo updates/ustack.ko.xz: >lib/modules/7.3/modules.dep",
            Some(true),
            "stock deferral",
            "modprobe ustack",
        ),
        (
            "echo fp >proc/sys/kernel/unwind_user_methods",
            Some(true),
            "in tree",
            "unwind_user_methods=",
        ),
        (
            "echo eh_frame >proc/sys/kernel/unwind_user_methods",
            Some(true),
            "in tree",
            "stats",
        ),
        (
            ": >sys/module/ustack/initstate",
            Some(true),
            "module",
            "stats",
        ),
        (
            "echo 0 >proc/sys/kernel/unwind_user_immediate",
            Some(false),
            "module",
            "unwind_user_immediate=1",
        ),
    ] {
        shell(
            root.path(),
            &format!("mkdir -p proc/sys/kernel boot lib/modules/7.3 sys/module/ustack; {change}"),
        );
        let machine = Machine::read(root.path(), defers);
        let next = machine.next_step(Some(&cut));
        assert_eq!(machine.unwinder.name(), unwinder, "{change}");
        assert!(next.contains(step), "{change}: {next}");
        assert_eq!(next.starts_with("modprobe"), step.starts_with("modprobe"));
    }
}
