// SPDX-License-Identifier: MIT
//! Where in a function its samples fell: by line of its source, or else by instruction.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, Instruction};

use crate::address::ElfAddress;
use crate::code::{demangle, open_regular, ModuleId};
use crate::profile::{Frame, Tables};
use crate::selection::{Selection, Selector};
use crate::symbols::Label;
use crate::text::{matches, percent, printable};
use crate::{Namer, Session};

/// The lines that are shown around each sampled one.
const CONTEXT_LINES: u32 = 3;

/// One function's samples of one event.
#[derive(Default)]
struct Samples {
    module: Option<ModuleId>,
    by_address: BTreeMap<u64, u64>,
    total: u64,
}

/// Writes each function that `pattern` matches. False if none of them has samples of its own.
pub fn write(
    session: &Session,
    pattern: &str,
    instructions: bool,
    out: &mut dyn Write,
) -> io::Result<bool> {
    let is_wanted = |_: &str, label: &Label| matches(pattern, &label.name);
    write_selected(
        session,
        &Selection::default(),
        &is_wanted,
        instructions,
        out,
    )
}

/// The same of the selected samples. `is_wanted` is given the name of an event, and a function.
pub fn write_selected(
    session: &Session,
    selection: &Selection,
    is_wanted: &dyn Fn(&str, &Label) -> bool,
    instructions: bool,
    out: &mut dyn Write,
) -> io::Result<bool> {
    let mut selector = Selector::new(selection);
    let (tables, mut namer) = (&session.tables, Namer::default());
    let mut functions = BTreeMap::<_, Samples>::new();
    let mut totals = BTreeMap::<_, u64>::new();
    for (context, stat) in session.counts() {
        if !selector.keeps(context, tables, &mut namer) {
            continue;
        }
        let event = &session.events[context.event as usize].name;
        let total = totals.entry(event).or_default();
        *total = total.saturating_add(stat.total);
        let Some(leaf) = namer.leaf(tables, context) else {
            continue;
        };
        let label = &namer[leaf.label];
        let Some((address, offset)) = leaf.place.filter(|_| is_wanted(event, label)) else {
            continue;
        };
        let samples = functions
            .entry((event, label.clone(), address.wrapping_sub(offset)))
            .or_default();
        let frame = tables.stacks[context.kernel]
            .iter()
            .chain(&*tables.stacks[context.user])
            .next();
        if let Some(&Frame::File { module, .. }) = frame.map(|&frame| &tables.frames[frame]) {
            samples.module = Some(module).filter(|&module| !tables.jit.is_dump(module));
        }
        let weight = samples.by_address.entry(address).or_default();
        *weight = weight.saturating_add(stat.total);
        samples.total = samples.total.saturating_add(stat.total);
    }
    let mut functions: Vec<_> = functions.into_iter().collect();
    functions.sort_by_key(|(_, samples)| std::cmp::Reverse(samples.total));
    for ((event, label, start), samples) in &functions {
        let share = percent(samples.total, totals[event]);
        writeln!(
            out,
            "# {} ({}): {share:.2}% of {event}",
            label.name, label.module
        )?;
        let lines = (!instructions)
            .then(|| source(samples, tables))
            .flatten()
            .or_else(|| disassembly(*start, samples, tables))
            .unwrap_or_else(|| {
                let line = |(address, &weight): (&u64, _)| {
                    (
                        weight,
                        format!("{address:#x}  +{:#x}", address.wrapping_sub(*start)),
                    )
                };
                samples.by_address.iter().map(line).collect()
            });
        for (weight, text) in lines {
            let share = if weight == 0 {
                String::new()
            } else {
                format!("{:.2}%", percent(weight, samples.total))
            };
            writeln!(out, "{}", format!("{share:>8}  {text}").trim_end())?;
        }
    }
    Ok(!functions.is_empty())
}

fn plain(line: &[u8]) -> String {
    printable(
        &line
            .trim_ascii_end()
            .split(|&byte| byte == b'\t')
            .collect::<Vec<_>>()
            .join(&b"    "[..]),
    )
}

/// Inlined code is shown in the file that it was written in.
fn source(samples: &Samples, tables: &Tables) -> Option<Vec<(u64, String)>> {
    let mut files = BTreeMap::<String, BTreeMap<u32, u64>>::new();
    for (&address, &weight) in &samples.by_address {
        let innermost = tables
            .modules
            .sources(samples.module?, ElfAddress(address))
            .into_iter()
            .next()
            .unwrap_or_default();
        let sum = files
            .entry(innermost.file)
            .or_default()
            .entry(innermost.line)
            .or_default();
        *sum = sum.saturating_add(weight);
    }
    let (mut lines, mut has_text) = (Vec::new(), false);
    for (path, weights) in files {
        let mut text = Vec::new();
        has_text |= open_regular(&path)
            .and_then(|mut file| file.read_to_end(&mut text))
            .is_ok();
        let text: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
        lines.push((
            0,
            if path.is_empty() {
                "[no source]".into()
            } else {
                format!("{path}:")
            },
        ));
        let mut next = 0;
        for &sampled in weights.keys() {
            for number in next.max(sampled.saturating_sub(CONTEXT_LINES))
                ..=sampled.saturating_add(CONTEXT_LINES)
            {
                let line = text.get((number as usize).wrapping_sub(1));
                if line.is_some() || weights.contains_key(&number) {
                    lines.push((
                        weights.get(&number).copied().unwrap_or(0),
                        format!("{number:5}  {}", plain(line.unwrap_or(&&[][..]))),
                    ));
                }
                next = number.saturating_add(1);
            }
        }
    }
    has_text.then_some(lines)
}

/// In AT&T syntax, as perf shows it.
fn disassembly(start: u64, samples: &Samples, tables: &Tables) -> Option<Vec<(u64, String)>> {
    let elf = tables.modules.elf(samples.module?)?;
    let unnamed = || Some(elf.unwind_table.function(ElfAddress(start))?.end);
    let end = elf
        .symbol(ElfAddress(start))
        .map(|symbol| symbol.end)
        .or_else(unnamed)?;
    let file = tables.modules.open(samples.module?)?;
    let length = end.0.checked_sub(start)?.min(file.metadata().ok()?.len());
    let mut code = vec![0; length.try_into().ok()?];
    let offset = elf.segments.file_offset(ElfAddress(start))?;
    file.read_exact_at(&mut code, offset.0).ok()?;

    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_first_operand_char_index(7);
    let line = |instruction: Instruction| {
        let mut text = format!("{:x}:  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        let target = instruction.near_branch_target();
        if let Some(symbol) = elf.symbol(ElfAddress(target)).filter(|_| target != 0) {
            let name = demangle(elf.name(symbol));
            text += &match target - symbol.start.0 {
                0 => format!(" <{name}>"),
                offset => format!(" <{name}+{offset:#x}>"),
            };
        }
        let (from, to) = (instruction.ip(), instruction.next_ip());
        let weights = samples.by_address.range(from..to.max(from));
        (
            weights.fold(0u64, |sum, (_, weight)| sum.saturating_add(*weight)),
            text,
        )
    };
    let bits = if elf.is_64_bit { 64 } else { 32 };
    let decoder = Decoder::with_ip(bits, &code, start, DecoderOptions::NONE);
    Some(decoder.into_iter().map(line).collect())
}
