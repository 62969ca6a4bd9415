// SPDX-License-Identifier: MIT
//! The kernel modules that a recording lists, for when `kallsyms` no longer has them there.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rangemap::RangeMap;

use super::demangle::demangle;
use super::elf::Elf;
use super::files::{in_perf_cache, open_regular, Identity};
use super::unpack::unpacked;
use crate::address::{ElfAddress, Mapping, RuntimeAddress};
use crate::text::printable;

pub struct KernelModule {
    /// In brackets, as `kallsyms` has it.
    pub name: String,
    pub start: RuntimeAddress,
    path: PathBuf,
    identity: Identity,
    elf: OnceCell<Option<Elf>>,
}

#[derive(Default)]
pub struct KernelModules {
    places: RangeMap<RuntimeAddress, usize>,
    modules: Vec<KernelModule>,
}

impl KernelModules {
    /// `path` is that of a `.ko` file, packed or not, or a name in brackets.
    pub fn add(&mut self, path: &[u8], mapping: Mapping, identity: Identity) {
        let file = printable(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        let name = match file.split_once(".ko") {
            _ if mapping.start >= mapping.end => return,
            Some((stem, _)) => format!("[{}]", stem.replace('-', "_")),
            None if file.starts_with('[') => file,
            None => return,
        };
        self.places
            .insert(mapping.start..mapping.end, self.modules.len());
        let (start, path) = (mapping.start, OsStr::from_bytes(path).into());
        self.modules.push(KernelModule {
            name,
            start,
            path,
            identity,
            elf: OnceCell::new(),
        });
    }

    pub fn at(&self, address: RuntimeAddress) -> Option<&KernelModule> {
        Some(&self.modules[*self.places.get(&address)?])
    }
}

impl KernelModule {
    /// The start and name of the function at `address`, from the module's file.
    pub fn find(&self, address: RuntimeAddress) -> Option<(RuntimeAddress, String)> {
        let elf = self.elf.get_or_init(|| self.read()).as_ref()?;
        let symbol = elf.symbol(ElfAddress(address.0.checked_sub(self.start.0)?))?;
        Some((
            RuntimeAddress(self.start.0 + symbol.start.0),
            demangle(elf.name(symbol)),
        ))
    }

    fn read(&self) -> Option<Elf> {
        let cached = match &self.identity {
            Identity::BuildId(id) => in_perf_cache(id, "elf"),
            _ => None,
        };
        let mut files = [Some(&self.path), cached.as_ref()]
            .into_iter()
            .flatten()
            .flat_map(open_regular);
        files.find_map(|mut file| {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).ok()?;
            let file = unpacked(&bytes).unwrap_or(file);
            self.identity.matches(&file).then(|| Elf::read(&file))?
        })
    }
}
