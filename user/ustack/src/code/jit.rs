// SPDX-License-Identifier: MIT
//! Names for generated code, from the maps and dumps that runtimes write for perf.

use std::cell::RefCell;
use std::fs::File;

use rustc_hash::{FxHashMap, FxHashSet};

use super::jit_dump::Dump;
use super::modules::ModuleId;
use super::perf_map::PerfMap;
use crate::address::{FileOffset, RuntimeAddress};

/// Ids are reused, so a line of parents can be a circle.
const MAX_GENERATIONS: usize = 16;

#[derive(Default)]
pub struct JitMaps {
    maps: RefCell<FxHashMap<u32, PerfMap>>,
    /// The processes whose files were checked since the last [`JitMaps::retry`].
    current: RefCell<FxHashSet<u32>>,
    dumps: RefCell<FxHashMap<ModuleId, Dump>>,
    dump_of: FxHashMap<u32, ModuleId>,
    /// A child has its parent's code until it runs another program.
    parents: FxHashMap<u32, u32>,
    /// Samples are stamped by the clock that dumps use.
    pub(crate) shares_clock: bool,
}

impl JitMaps {
    /// Notes where a running process keeps its map.
    pub fn watch(&mut self, pid: u32) {
        for pid in self.lineage(pid) {
            self.maps
                .borrow_mut()
                .entry(pid)
                .or_insert_with(|| PerfMap::of_process(pid));
        }
    }

    /// The start and name of the newest function at `address`.
    pub fn find(&self, pid: u32, address: RuntimeAddress) -> Option<(RuntimeAddress, String)> {
        let (mut maps, mut dumps) = (self.maps.borrow_mut(), self.dumps.borrow_mut());
        self.lineage(pid).find_map(|pid| {
            let map = maps.entry(pid).or_insert_with(|| {
                Some(PerfMap::on_host(pid))
                    .filter(PerfMap::exists)
                    .unwrap_or_else(|| PerfMap::of_process(pid))
            });
            let mut dump = self.dump_of.get(&pid).and_then(|id| dumps.get_mut(id));
            if self.current.borrow_mut().insert(pid) {
                map.update();
                dump.iter_mut().for_each(|dump| dump.update());
            }
            dump.and_then(|dump| dump.newest(address))
                .or_else(|| map.find(address))
        })
    }

    /// Has each map checked for new lines when it is next used.
    pub fn retry(&self) {
        self.current.borrow_mut().clear();
    }

    /// `None` is an exec.
    pub(crate) fn set_parent(&mut self, pid: u32, parent: Option<u32>) {
        match parent {
            Some(parent) => self.parents.insert(pid, parent),
            None => self.parents.remove(&pid),
        };
        self.dump_of.remove(&pid);
    }

    /// A runtime announces its dump by mapping it.
    pub(crate) fn is_dump_path(path: &[u8]) -> bool {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        name.starts_with(b"jit-")
            && name
                .strip_suffix(b" (deleted)")
                .unwrap_or(name)
                .ends_with(b".dump")
    }

    pub(crate) fn add_dump(&mut self, pid: u32, module: ModuleId, file: Option<File>) {
        if let Some(file) = file {
            self.dumps
                .get_mut()
                .entry(module)
                .or_insert_with(|| Dump::new(file));
        }
        self.dump_of.insert(pid, module);
    }

    pub(crate) fn is_dump(&self, module: ModuleId) -> bool {
        self.dumps.borrow().contains_key(&module)
    }

    /// The dump that tells what `pid` has at an address at a given time, brought up to date.
    pub(crate) fn timed_dump(&mut self, pid: u32) -> Option<ModuleId> {
        (self.shares_clock && !self.dump_of.is_empty()).then_some(())?;
        let module = *self.lineage(pid).find_map(|pid| self.dump_of.get(&pid))?;
        self.dumps.get_mut().get_mut(&module)?.update();
        Some(module)
    }

    pub(crate) fn offset_at(
        &mut self,
        dump: ModuleId,
        address: RuntimeAddress,
        time: u64,
    ) -> Option<FileOffset> {
        self.dumps
            .get_mut()
            .get_mut(&dump)?
            .offset_at(address, time)
    }

    /// The start, the distance from it and the name of the function at `offset`.
    pub(crate) fn in_dump(
        &self,
        dump: ModuleId,
        offset: FileOffset,
    ) -> Option<(RuntimeAddress, u64, String)> {
        let dumps = self.dumps.borrow();
        let (start, distance, name) = dumps.get(&dump)?.function(offset)?;
        Some((start, distance, name.into()))
    }

    fn lineage(&self, pid: u32) -> impl Iterator<Item = u32> + '_ {
        std::iter::successors(Some(pid), |pid| self.parents.get(pid).copied()).take(MAX_GENERATIONS)
    }
}
