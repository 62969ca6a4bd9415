// SPDX-License-Identifier: MIT
//! What the kernel and the installed packages say about the unwinder.

use std::fs::{self, File};
use std::io::read_to_string;
use std::path::Path;

use super::proof::Proof;
use crate::text::printable;

/// The oldest kernel that the module fits.
const OLDEST_LINUX: [u32; 2] = [6, 12];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unwinder {
    InTree,
    Module,
    /// Linux's own, which follows frame pointers.
    StockDeferral,
    None,
}

impl Unwinder {
    pub fn name(self) -> &'static str {
        match self {
            Self::InTree => "in tree",
            Self::Module => "module",
            Self::StockDeferral => "stock deferral",
            Self::None => "none",
        }
    }
}

pub struct Machine {
    pub release: String,
    pub unwinder: Unwinder,
    /// The sysctl `kernel.unwind_user_methods`.
    pub methods: Option<String>,
    /// Neither deferred walks nor immediate ones are to be had.
    is_turned_off: bool,
    has_module: bool,
    has_module_source: bool,
}

impl Machine {
    /// `root` holds `proc`, `sys` and the rest. `defers` is `None` if the kernel could not be asked.
    pub fn read(root: &Path, defers: Option<bool>) -> Self {
        let text = |path: &str| fs::read_to_string(root.join(path)).ok();
        let line = |path| text(path).map(|text| printable(text.trim().as_bytes()));
        let release = line("proc/sys/kernel/osrelease").unwrap_or_default();
        let methods = line("proc/sys/kernel/unwind_user_methods");
        let is_configured = || {
            let packed = File::open(root.join("proc/config.gz")).ok();
            packed
                .and_then(|file| read_to_string(flate2::read::GzDecoder::new(file)).ok())
                .or_else(|| text(&format!("boot/config-{release}")))
                .is_some_and(|config| config.lines().any(|line| line == "CONFIG_UNWIND_USER=y"))
        };
        let unwinder = if root.join("sys/module/ustack/initstate").exists() {
            Unwinder::Module
        } else if methods.is_some() {
            Unwinder::InTree
        } else if defers.unwrap_or_else(is_configured) {
            Unwinder::StockDeferral
        } else {
            Unwinder::None
        };
        let modules = text(&format!("lib/modules/{release}/modules.dep")).unwrap_or_default();
        let mut sources = fs::read_dir(root.join("usr/src"))
            .into_iter()
            .flatten()
            .flatten();
        Self {
            is_turned_off: defers == Some(false)
                && line("proc/sys/kernel/unwind_user_immediate").is_some_and(|on| on == "0"),
            has_module: modules.contains("/ustack.ko"),
            has_module_source: sources
                .any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"ustack-")),
            release,
            unwinder,
            methods,
        }
    }

    /// `proof` is `None` if no sample could be taken.
    pub fn next_step(&self, proof: Option<&Proof>) -> String {
        let release = &self.release;
        let reads_tables = self
            .methods
            .as_ref()
            .is_some_and(|methods| methods.contains("eh_frame"));
        let version = release
            .split(['.', '-'])
            .map_while(|part| part.parse::<u32>().ok());
        let is_too_old = version.lt(OLDEST_LINUX);
        match (self.unwinder, proof) {
            (_, Some(proof)) if proof.is_whole() => "ustack record -g -- COMMAND".into(),
            (Unwinder::InTree | Unwinder::Module, _) if !reads_tables => {
                "sysctl kernel.unwind_user_methods='sframe eh_frame fp'".into()
            }
            _ if self.is_turned_off => "sysctl kernel.unwind_user_immediate=1".into(),
            (Unwinder::InTree | Unwinder::Module, None) => {
                "remove the cause above, and run `ustack doctor` again".into()
            }
            (Unwinder::InTree | Unwinder::Module, Some(_)) => {
                "see why walks end in /sys/kernel/debug/unwind_user/stats, and report it".into()
            }
            _ if self.has_module => "modprobe ustack".into(),
            _ if is_too_old => "boot Linux 6.12 or later, and install ustack-dkms".into(),
            _ if self.has_module_source => {
                format!("install linux-headers-{release}, which builds and loads the module")
            }
            _ => "install the package ustack-dkms".into(),
        }
    }
}
