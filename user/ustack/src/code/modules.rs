// SPDX-License-Identifier: MIT
//! The files that were mapped as code.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::debug_info::{DebugInfo, Source};
use super::elf::Elf;
use super::embedded::Embedded;
use super::files::{self, Identity};
use super::variables::Variables;
use crate::address::{ElfAddress, FileOffset, Mapping, RuntimeAddress};
use crate::intern::Interner;
use crate::text::{hex, printable};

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
    /// Its names come from elsewhere.
    NotElf,
}

/// A module's debug information.
enum Lines {
    /// The identity shows whether the file has been rewritten since.
    Unread(File, Identity),
    Read(Option<DebugInfo>),
}

#[derive(Default)]
pub struct Modules {
    /// Build IDs by path, from the header of a `perf.data`.
    pub(crate) build_ids: FxHashMap<Vec<u8>, Identity>,
    /// The recording is from another kernel, whose vDSO is not ours.
    pub(crate) foreign_kernel: bool,
    /// The name of each futex, by process and address, if it is a static variable.
    pub(crate) futexes: FxHashMap<(u32, RuntimeAddress), Option<String>>,
    modules: Interner<Module>,
    states: Vec<RefCell<State>>,
    /// The last process that mapped each.
    users: FxHashMap<ModuleId, u32>,
    /// Frames that came with their names, each with the calls inlined into it.
    named: Interner<(ModuleId, Vec<Source>)>,
    lines: RefCell<FxHashMap<ModuleId, Lines>>,
    embedded: RefCell<FxHashMap<ModuleId, Embedded>>,
    variables: FxHashMap<ModuleId, Option<Variables>>,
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
            let elf = self.find(id, file.take());
            *state = elf.map_or(State::NotFound, |elf| State::Read(elf.into()));
        }
        match &*state {
            State::Read(elf) => Some(elf.clone()),
            _ => None,
        }
    }

    /// The image that has the code at `offset`, which need not start the file, and its address there.
    pub(crate) fn code(&self, id: ModuleId, offset: FileOffset) -> Option<(Rc<Elf>, ElfAddress)> {
        let place = |elf: Rc<Elf>| {
            elf.segments
                .elf_address(offset)
                .map(|address| (elf, address))
        };
        self.elf(id).and_then(place).or_else(|| {
            let mut all = self.embedded.borrow_mut();
            let found = place(all.entry(id).or_default().image(offset, || self.open(id))?)?;
            let mut state = self.states[id as usize].borrow_mut();
            if matches!(*state, State::NotFound) {
                *state = State::NotElf;
            }
            Some(found)
        })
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

    /// Makes up a place for a frame that is known only by name. `sources` is innermost first.
    pub(crate) fn add_named(
        &mut self,
        module: &str,
        sources: Vec<Source>,
    ) -> (ModuleId, FileOffset) {
        let module = self.add_file(module.as_bytes(), Identity::Unknown, true, None);
        self.states[module as usize] = State::NotElf.into();
        (
            module,
            FileOffset(self.named.intern((module, sources)).into()),
        )
    }

    pub(crate) fn named(&self, id: ModuleId, offset: FileOffset) -> Option<&[Source]> {
        let (module, sources) = self.named.values().get(usize::try_from(offset.0).ok()?)?;
        (*module == id).then_some(sources)
    }

    pub(crate) fn note_user(&mut self, id: ModuleId, pid: u32) {
        self.users.insert(id, pid);
    }

    pub(crate) fn path(&self, id: ModuleId) -> String {
        printable(self.raw_path(id))
    }

    pub(crate) fn raw_path(&self, id: ModuleId) -> &[u8] {
        self.modules[id].path.as_os_str().as_bytes()
    }

    /// Keeps a copy where perf does, so that a recording has its names after the file is rebuilt.
    pub fn keep_in_perf_cache(&self, id: ModuleId) -> std::io::Result<()> {
        let build_id = self.elf(id).and_then(|elf| elf.build_id.clone());
        let Some((build_id, file)) = build_id.and_then(|build_id| Some((build_id, self.open(id)?)))
        else {
            return Ok(());
        };
        let path = &self.modules[id].path;
        let name = if path == Path::new(VDSO) {
            "vdso"
        } else {
            "elf"
        };
        files::add_to_perf_cache(file, path, &build_id, name)
    }

    /// The file itself, for one that is not an ELF file.
    pub(crate) fn take_file(&mut self, id: ModuleId) -> Option<File> {
        let opened = match self.states[id as usize].replace(State::NotElf) {
            State::Unread(file) => file,
            _ => None,
        };
        self.candidates(id, opened).next()
    }

    pub(crate) fn open(&self, id: ModuleId) -> Option<File> {
        self.candidates(id, None).next()
    }

    /// The functions and lines at `address`, innermost first; all but the last were inlined.
    pub(crate) fn sources(&self, id: ModuleId, address: ElfAddress) -> Vec<Source> {
        if let Some(sources) = self.named(id, FileOffset(address.0)) {
            return sources.to_vec();
        }
        let mut all = self.lines.borrow_mut();
        let Some(lines) = all.get_mut(&id) else {
            return Vec::new();
        };
        if let Lines::Unread(file, identity) = lines {
            *lines = Lines::Read(
                identity
                    .matches(file)
                    .then(|| files::debug_info(file))
                    .flatten(),
            );
        }
        match lines {
            Lines::Read(Some(info)) => info.at(address),
            _ => Vec::new(),
        }
    }

    /// The static variable at `address`, in a process that has the module's code at `mapping`.
    pub(crate) fn variable(
        &mut self,
        id: ModuleId,
        mapping: Mapping,
        address: RuntimeAddress,
    ) -> Option<String> {
        if !self.variables.contains_key(&id) {
            let read = || {
                let (elf, user) = (self.elf(id)?, self.users.get(&id).copied());
                let debug = (!elf.has_symtab)
                    .then(|| files::debug_file(&elf, &self.modules[id].path, user));
                Variables::read(&self.open(id)?, debug.flatten())
            };
            self.variables.insert(id, read());
        }
        self.variables[&id].as_ref()?.name(mapping, address)
    }

    /// Has `debuginfod-find` fetch the debug file of a module that lacks one, or its program.
    pub fn fetch(&self, id: ModuleId) -> std::io::Result<()> {
        let elf = self.elf(id);
        let (kind, build_id) = match (&elf, &self.modules[id].identity) {
            _ if self.lines.borrow().contains_key(&id) => return Ok(()),
            (Some(elf), _) => (&["debuginfo"][..], elf.build_id.as_ref()),
            (None, Identity::BuildId(id)) => (&["executable", "debuginfo"][..], Some(id)),
            (None, _) => return Ok(()),
        };
        let Some(build_id) = build_id else {
            return Ok(());
        };
        let mut is_fetched = false;
        for kind in kind {
            let mut find = Command::new("debuginfod-find");
            is_fetched |= find
                .args([kind, &hex(build_id)[..]])
                .stdin(Stdio::null())
                .output()?
                .status
                .success();
        }
        if !is_fetched {
            return Ok(());
        }
        let debug = files::in_debuginfod_cache(build_id, "debuginfo")
            .and_then(|path| files::open_regular(path).ok());
        let debug = debug.filter(|file| Identity::BuildId(build_id.clone()).matches(file));
        drop(elf);
        match (&mut *self.states[id as usize].borrow_mut(), debug) {
            (State::Read(elf), Some(debug)) => {
                if let (Some(elf), Some(symbols)) = (Rc::get_mut(elf), Elf::read(&debug)) {
                    elf.add_symbols_of(&symbols);
                }
                self.keep_lines(id, debug);
            }
            (state @ State::NotFound, _) => *state = State::Unread(None),
            _ => {}
        }
        Ok(())
    }

    fn keep_lines(&self, id: ModuleId, file: File) {
        let identity = Identity::of(&file);
        self.lines
            .borrow_mut()
            .insert(id, Lines::Unread(file, identity));
    }

    fn find(&self, id: ModuleId, opened: Option<File>) -> Option<Elf> {
        let read = |file: File| {
            Elf::read_with_lines(&file, &self.modules[id].path, self.users.get(&id).copied())
        };
        let (elf, lines) = self.candidates(id, opened).find_map(read)?;
        lines.into_iter().for_each(|file| self.keep_lines(id, file));
        Some(elf)
    }

    /// The files that have the module's identity.
    fn candidates(&self, id: ModuleId, opened: Option<File>) -> impl Iterator<Item = File> + '_ {
        let module = &self.modules[id];
        let (is_vdso, is_known) = (
            module.path == Path::new(VDSO),
            module.identity != Identity::Unknown,
        );
        let mut paths = Vec::new();
        if !is_vdso && !module.deleted {
            paths.push(module.path.clone());
            // By now the id may be another process's, so the file has to prove itself.
            paths.extend(
                self.users
                    .get(&id)
                    .filter(|_| is_known)
                    .map(|&pid| files::seen_by(pid, &module.path)),
            );
        }
        if let Identity::BuildId(id) = &module.identity {
            paths.extend(files::in_perf_cache(
                id,
                if is_vdso { "vdso" } else { "elf" },
            ));
            paths.extend(files::in_debuginfod_cache(id, "executable"));
        }
        let vdso = (is_vdso && (is_known || !self.foreign_kernel)).then_some(module.is_64_bit_vdso);
        opened
            .into_iter()
            .chain(vdso.into_iter().filter_map(files::running_vdso))
            .chain(paths.into_iter().flat_map(files::open_regular))
            .filter(|file| module.identity.matches(file))
    }
}
