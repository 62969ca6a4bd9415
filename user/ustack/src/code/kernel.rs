// SPDX-License-Identifier: MIT
//! Kernel symbols, from `kallsyms`.

use std::cell::{OnceCell, RefCell};
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use object::{elf::FileHeader64, read::elf::NoteIterator, LittleEndian};
use rangemap::RangeMap;

use super::files::{in_perf_cache, same_build, Identity};
use super::kernel_modules::KernelModules;
use crate::address::{Mapping, RuntimeAddress};
use crate::text::printable;

const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub start: RuntimeAddress,
    pub name: &'a str,
    /// In brackets; empty for the kernel itself.
    pub module: &'a str,
    pub is_code: bool,
}

impl Symbol<'_> {
    /// The linker's labels for the ends of sections own no bytes.
    fn is_boundary(&self) -> bool {
        let labels = [
            "_text",
            "_stext",
            "_etext",
            "_sinittext",
            "_einittext",
            "_edata",
            "_end",
            "__brk_limit",
        ];
        let suffixes = [
            "_text_start",
            "_text_end",
            "__bss_stop",
            "__per_cpu_end",
            "__init_end",
        ];
        labels.contains(&self.name) || suffixes.iter().any(|suffix| self.name.ends_with(suffix))
    }
}

#[derive(Default)]
pub struct Kallsyms {
    text: String,
    /// Each symbol's address, and where the rest of its line is. Sorted by address.
    index: Vec<(RuntimeAddress, Range<usize>)>,
    lock_code: OnceCell<Vec<Range<RuntimeAddress>>>,
}

impl Kallsyms {
    pub fn parse(text: String) -> Self {
        let mut index = Vec::new();
        let mut end = 0;
        for line in text.split_inclusive('\n') {
            end += line.len();
            let Some((address, rest)) = line.split_once(' ') else {
                continue;
            };
            if let Ok(address) = u64::from_str_radix(address, 16) {
                index.push((RuntimeAddress(address), end - rest.len()..end));
            }
        }
        index.sort_by_key(|(address, _)| *address);
        Self {
            text,
            index,
            lock_code: OnceCell::new(),
        }
    }

    /// Without the right to see addresses, all of them read as zero.
    pub fn has_addresses(&self) -> bool {
        self.index.last().is_some_and(|(address, _)| address.0 != 0)
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..self.index.len()).map(|index| self.symbol(index))
    }

    pub fn address_of(&self, name: &str) -> Option<RuntimeAddress> {
        self.symbols()
            .find(|symbol| symbol.name == name)
            .map(|symbol| symbol.start)
    }

    /// Whether `address` is in one of the two sections that hold the locking functions.
    pub fn is_lock_code(&self, address: RuntimeAddress) -> bool {
        let section = |name| {
            Some(
                self.address_of(&format!("__{name}_text_start"))?
                    ..self.address_of(&format!("__{name}_text_end"))?,
            )
        };
        let sections = self
            .lock_code
            .get_or_init(|| ["lock", "sched"].into_iter().filter_map(section).collect());
        sections.iter().any(|section| section.contains(&address))
    }

    /// kallsyms has no sizes. A symbol ends at the next one or, if it is the last of its module,
    /// with its page.
    pub fn find(&self, address: RuntimeAddress) -> Option<Symbol<'_>> {
        let after = self.index.partition_point(|(start, _)| *start <= address);
        let start = self.index[after.checked_sub(1)?].0;
        let mut aliases = (0..after)
            .rev()
            .map(|index| self.symbol(index))
            .take_while(|s| s.start == start);
        let symbol = aliases.find(|symbol| !symbol.is_boundary())?;
        let next = (after < self.index.len()).then(|| self.symbol(after));
        // Per-CPU symbols may be offsets from zero, far below everything else.
        let is_bounded = next
            .is_some_and(|next| next.module == symbol.module && next.start.0 - start.0 < 1 << 30);
        (is_bounded || address.0 / PAGE_BYTES == start.0 / PAGE_BYTES).then_some(symbol)
    }

    fn symbol(&self, index: usize) -> Symbol<'_> {
        let (start, line) = &self.index[index];
        let mut words = self.text[line.clone()].split_ascii_whitespace();
        let mut word = || words.next().unwrap_or_default();
        let is_code = matches!(word(), "t" | "T" | "w" | "W");
        Symbol {
            start: *start,
            is_code,
            name: word(),
            module: word(),
        }
    }

    /// Moves the symbols to where another boot of the same kernel had them.
    fn relocate(&mut self, anchor: &str, recorded: RuntimeAddress) {
        let Some(current) = self
            .address_of(anchor)
            .filter(|&at| at != recorded && at.0 != 0)
        else {
            return;
        };
        // Modules are placed anew on each boot.
        self.index
            .retain(|(_, line)| !self.text[line.clone()].contains('['));
        for (address, _) in &mut self.index {
            address.0 = address.0.wrapping_sub(current.0).wrapping_add(recorded.0);
        }
        self.index.sort_by_key(|(address, _)| *address);
    }
}

/// The kernel that made a recording. By default that is the running one.
#[derive(Default)]
pub struct Kernel {
    /// Read symbols from this file instead.
    pub kallsyms_path: Option<PathBuf>,
    pub(crate) build_id: Option<Vec<u8>>,
    pub(crate) release: Option<Vec<u8>>,
    pub(crate) modules: KernelModules,
    /// BPF programs and trampolines, as of the record being read.
    generated: RangeMap<RuntimeAddress, Rc<str>>,
    /// A symbol whose address was recorded.
    anchor: Option<(String, RuntimeAddress)>,
    /// The symbols, and the modules that were loaded when they were read.
    loaded: RefCell<Option<(Rc<Kallsyms>, Vec<String>)>>,
}

pub fn running_build_id() -> Option<Vec<u8>> {
    let notes = fs::read("/sys/kernel/notes").ok()?;
    super::elf::build_id_in(NoteIterator::<FileHeader64<_>>::new(LittleEndian, 4, &notes).ok()?)
}

fn loaded_modules() -> Vec<String> {
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines()
        .filter_map(|line| Some(line.split_once(' ')?.0.to_owned()))
        .collect()
}

impl Kernel {
    pub(crate) fn note_mapping(&mut self, path: &[u8], mapping: Mapping, identity: Identity) {
        let Some(anchor) = path.strip_prefix(b"[kernel.kallsyms]") else {
            return self.modules.add(path, mapping, identity);
        };
        if let Identity::BuildId(id) = identity {
            self.build_id = Some(id);
        }
        // In this one record, the offset field holds the anchor's address.
        let address = RuntimeAddress(mapping.offset.0);
        self.anchor =
            (address.0 != 0).then(|| (String::from_utf8_lossy(anchor).into_owned(), address));
    }

    pub(crate) fn note_generated(&mut self, range: Range<RuntimeAddress>, name: Option<&[u8]>) {
        match name {
            _ if range.is_empty() => {}
            Some(name) => self.generated.insert(range, printable(name).into()),
            None => self.generated.remove(range),
        }
    }

    pub(crate) fn generated(&self, address: RuntimeAddress) -> Option<Rc<str>> {
        self.generated.get(&address).cloned()
    }

    /// True unless the recording shows that it is from another kernel.
    pub fn is_running(&self) -> bool {
        if let (Some(recorded), Some(running)) = (&self.build_id, running_build_id()) {
            return same_build(recorded, &running);
        }
        let running = rustix::system::uname();
        self.release
            .as_ref()
            .is_none_or(|release| release == running.release().to_bytes())
    }

    pub fn symbols(&self) -> Rc<Kallsyms> {
        let mut loaded = self.loaded.borrow_mut();
        loaded
            .get_or_insert_with(|| (self.read().into(), loaded_modules()))
            .0
            .clone()
    }

    /// True if symbols were needed and there are none to be had.
    pub fn lacks_symbols(&self) -> bool {
        self.loaded
            .borrow()
            .as_ref()
            .is_some_and(|(symbols, _)| !symbols.has_addresses())
    }

    /// Has the symbols read again if a module was loaded since.
    pub fn retry(&self) {
        self.loaded
            .borrow_mut()
            .take_if(|(_, known)| loaded_modules().iter().any(|name| !known.contains(name)));
    }

    fn read(&self) -> Kallsyms {
        let path = self
            .kallsyms_path
            .clone()
            .or_else(|| match self.is_running() {
                true => Some("/proc/kallsyms".into()),
                false => in_perf_cache(self.build_id.as_ref()?, "kallsyms"),
            });
        let text = path.and_then(|path| fs::read_to_string(path).ok());
        let mut symbols = Kallsyms::parse(text.unwrap_or_default());
        if let Some((anchor, address)) = &self.anchor {
            symbols.relocate(anchor, *address);
        }
        symbols
    }
}
