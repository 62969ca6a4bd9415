// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Gets ready, where waiting is allowed, what a walk that may not wait could not get.

use super::{
    super::{
        arch::Arch,
        cache::{Cache, Code, Storage},
        methods::Methods,
        table::Row,
    },
    module::{Context, Module},
    process::Process,
};

type Opened<'a, F, S> = (Context<'a, S>, Module<F, S>);

fn open<'a, P: Process, S: Storage>(
    process: &P,
    storage: &'a S,
    (arch, methods): (Arch, Methods),
    address: u64,
) -> Option<Opened<'a, P::File, S>> {
    let cache = Cache::open(storage, methods, || process.layout_version());
    let mut context = Context::new(process, cache, arch, methods);
    let mut module = None;
    Module::open(&mut module, process, &mut context, address).ok()?;
    Some((context, module?))
}

/// Looks `code` up, which reads its part of the table and builds an index if one is needed, and
/// caches its rule. Says whether there is one now.
pub fn prepare(
    process: &impl Process,
    storage: &impl Storage,
    setting: (Arch, Methods),
    code: Code,
) -> bool {
    let Some((mut context, mut module)) = open(process, storage, setting, code.instruction())
    else {
        return false;
    };
    let mut row = Row::EMPTY;
    let Ok(resolved) = module.resolve(process, &mut context, code, &mut row) else {
        return false;
    };
    let rule = resolved.rule(&row, context.arch);
    let rule = rule.filter(|_| !module.may_be_rewritten());
    rule.is_some_and(|rule| module.keep_rule(&context, code, rule, resolved.row(&row), 0))
}

/// Gives `visit` the file of the code at `address`, and the offset and length of each table in it.
pub fn visit_tables<P: Process>(
    process: &P,
    storage: &impl Storage,
    setting: (Arch, Methods),
    address: u64,
    visit: impl FnOnce(&P::File, [(u64, u64); 3]),
) {
    let Some((mut context, mut module)) = open(process, storage, setting, address) else {
        return;
    };
    let found = module.has_tables(process, &mut context, address) == Ok(true);
    if let Some((file, extents)) = module.extents().filter(|_| found) {
        visit(file, extents);
    }
}
