// SPDX-License-Identifier: GPL-2.0
//! Loading the modules of `tests/modules`.

use std::ffi::CString;
use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::system::{delete_module, finit_module};
use ustack_ktap::{Context, Outcome};

/// A loaded module, which is unloaded on drop.
pub struct Module(&'static str);

impl Module {
    /// Loads `$USTACK_MODULES/NAME.ko`, in place of a copy that a killed test left.
    pub fn load(name: &'static str, parameters: &str) -> Outcome<Self> {
        let directory = std::env::var_os("USTACK_MODULES").context("$USTACK_MODULES")?;
        let path = Path::new(&directory).join(name).with_extension("ko");
        let file = File::open(&path).context(path.display())?;
        remove(name)?;
        finit_module(file, &CString::new(parameters)?, 0)
            .context(format_args!("loading {name}"))?;
        Ok(Self(name))
    }

    /// Unloads it now.
    pub fn unload(self) -> Outcome {
        remove(self.0)
    }

    /// The path of one of its files in debugfs.
    pub fn file(&self, name: &str) -> PathBuf {
        ["/sys/kernel/debug", self.0, name].iter().collect()
    }

    /// The value of one of its numeric parameters.
    pub fn parameter(&self, name: &str) -> Outcome<u64> {
        let path = format!("/sys/module/{}/parameters/{name}", self.0);
        Ok(std::fs::read_to_string(&path)
            .context(path)?
            .trim()
            .parse()?)
    }
}

fn remove(name: &str) -> Outcome {
    match delete_module(&CString::new(name)?, 0) {
        Err(Errno::NOENT) => Ok(()),
        result => result.context(format_args!("unloading {name}")),
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Err(failure) = remove(self.0) {
            eprintln!("{failure}");
        }
    }
}
