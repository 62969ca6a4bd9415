// SPDX-License-Identifier: MIT
//! The files that were mapped as code.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::elf::Elf;
use super::files::{self, Identity};
use crate::intern::Interner;
use crate::text::printable;

pub type ModuleId = u32;

const VDSO: &str = "[vdso]";

#[derive(Clone, PartialEq, Eq, Hash)]
struct Module {
    path: PathBuf,
    identity: Identity,
    /// It was deleted while mapped, so whatever is at its path now is another file.
    deleted: bool,
    /// Tells the two vDSOs apart.
    is_64_bit_vdso: bool,
}

enum State {
    Unread(Option<File>),
    Read(Rc<Elf>),
    NotFound,
}

#[derive(Default)]
pub struct Modules {
    /// Build IDs by path, from the header of a `perf.data`.
    pub(crate) build_ids: FxHashMap<Vec<u8>, Identity>,
    /// The recording is from another kernel, whose vDSO is not ours.
    pub(crate) foreign_kernel: bool,
    modules: Interner<Module>,
    states: Vec<RefCell<State>>,
}

impl Modules {
    /// Returns `None` for memory that no file backs.
    pub fn add(
        &mut self,
        path: &[u8],
        identity: Identity,
        is_64_bit: bool,
        file: Option<File>,
    ) -> Option<ModuleId> {
        let anonymous = [
            &b"//anon"[..],
            b"/dev/zero",
            b"/anon_hugepage",
            b"/SYSV",
            b"/memfd:",
        ];
        let is_memory =
            !path.starts_with(b"/") || anonymous.iter().any(|name| path.starts_with(name));
        let is_file =
            !is_memory || path == VDSO.as_bytes() || matches!(identity, Identity::BuildId(_));
        is_file.then(|| self.add_file(path, identity, is_64_bit, file))
    }

    pub fn add_file(
        &mut self,
        path: &[u8],
        identity: Identity,
        is_64_bit: bool,
        file: Option<File>,
    ) -> ModuleId {
        let is_vdso = path == VDSO.as_bytes();
        let identity = match self.build_ids.get(path) {
            Some(listed)
                if !matches!(identity, Identity::BuildId(_)) && (is_64_bit || !is_vdso) =>
            {
                listed.clone()
            }
            _ => identity,
        };
        let live_path = path.strip_suffix(b" (deleted)");
        let id = self.modules.intern(Module {
            path: OsStr::from_bytes(live_path.unwrap_or(path)).into(),
            deleted: live_path.is_some() && identity == Identity::Unknown,
            identity,
            is_64_bit_vdso: is_vdso && is_64_bit,
        });
        match self.states.get_mut(id as usize).map(RefCell::get_mut) {
            None => self.states.push(State::Unread(file).into()),
            Some(state @ (State::Unread(_) | State::NotFound)) if file.is_some() => {
                *state = State::Unread(file)
            }
            Some(_) => {}
        }
        id
    }

    pub fn name(&self, id: ModuleId) -> String {
        let path = &self.modules[id].path;
        printable(path.file_name().unwrap_or(path.as_os_str()).as_bytes())
    }

    /// Reads the file on first use. `None` if no file with the right identity can be found.
    pub fn elf(&self, id: ModuleId) -> Option<Rc<Elf>> {
        let mut state = self.states[id as usize].borrow_mut();
        if let State::Unread(file) = &mut *state {
            let elf = self.find(&self.modules[id], file.take());
            *state = elf.map_or(State::NotFound, |elf| State::Read(elf.into()));
        }
        match &*state {
            State::Read(elf) => Some(elf.clone()),
            _ => None,
        }
    }

    /// Has the files that could not be found looked for again.
    pub fn retry(&self) {
        for mut state in self.states.iter().map(RefCell::borrow_mut) {
            if matches!(*state, State::NotFound) {
                *state = State::Unread(None);
            }
        }
    }

    /// The paths of the files that were needed and not found.
    pub fn not_found(&self) -> impl Iterator<Item = String> + '_ {
        let all = self.modules.values().iter().zip(&self.states);
        all.filter(|(_, state)| matches!(*state.borrow(), State::NotFound))
            .map(|(module, _)| printable(module.path.as_os_str().as_bytes()))
    }

    fn find(&self, module: &Module, opened: Option<File>) -> Option<Elf> {
        let read = |file: File| {
            module.identity.matches(&file).then_some(())?;
            Elf::read_with_debug_file(&file, &module.path)
        };
        let is_vdso = module.path == Path::new(VDSO);
        let in_place = || match is_vdso {
            true if self.foreign_kernel && module.identity == Identity::Unknown => None,
            true => files::running_vdso(module.is_64_bit_vdso),
            false => files::open_regular(&module.path)
                .ok()
                .filter(|_| !module.deleted),
        };
        let cached = || {
            let Identity::BuildId(id) = &module.identity else {
                return None;
            };
            files::open_regular(files::in_perf_cache(
                id,
                if is_vdso { "vdso" } else { "elf" },
            )?)
            .ok()
        };
        opened
            .and_then(read)
            .or_else(|| read(in_place()?))
            .or_else(|| read(cached()?))
    }
}
