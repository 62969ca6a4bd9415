// SPDX-License-Identifier: GPL-2.0
//! Which unwinder the running kernel has.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

/// Hands the runner's finding to its children, which saves a `gzip` for each test.
pub(crate) const KERNEL_VARIABLE: &str = "USTACK_KTAP_KERNEL";

/// The implementation of the deferred unwinder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// `CONFIG_UNWIND_USER_RUST=y`, or `ustack.ko`.
    Rust,
    /// Upstream's.
    C,
}

impl Kernel {
    /// The kernel that this process runs on.
    pub fn running() -> Self {
        static RUNNING: OnceLock<Kernel> = OnceLock::new();
        *RUNNING.get_or_init(|| {
            if has_rust_unwinder() {
                Self::Rust
            } else {
                Self::C
            }
        })
    }

    /// Whether the walk is that of `ustack.ko`, under upstream's deferral.
    pub fn is_module() -> bool {
        Path::new("/sys/module/ustack/initstate").exists()
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::C => "c",
        }
    }
}

/// The configuration comes first, so that a kernel which loses its sysctl fails the tests
/// instead of skipping them.
fn has_rust_unwinder() -> bool {
    if let Ok(name) = std::env::var(KERNEL_VARIABLE) {
        return name == Kernel::Rust.name();
    }
    if Kernel::is_module() {
        return true;
    }
    match Command::new("gzip")
        .args(["-dc", "/proc/config.gz"])
        .output()
    {
        Ok(config) if config.status.success() => String::from_utf8_lossy(&config.stdout)
            .lines()
            .any(|line| line == "CONFIG_UNWIND_USER_RUST=y"),
        _ => Path::new("/proc/sys/kernel/unwind_user_methods").exists(),
    }
}
