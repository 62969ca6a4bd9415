// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The order of a walk's steps: the warm loop as far as it goes, then one careful step, and again.

mod fallback;
mod follow;
mod untabled;

use super::{
    super::{
        cache::{Cache, Code, Rule, Storage},
        end::End,
        methods::Methods,
        table::{Error, Row},
    },
    chain,
    module::{budget_of, Context, Module},
    process::Process,
    recover::Failure,
    registers::{Frame, Registers, Top},
    resolve::Resolved,
    switches::Switches,
    warm, Walk,
};
use fallback::Framed;

/// What a careful step costs besides its lookups, in budget units.
const STEP_COST: u32 = 400;
/// What it costs to cache a rule for all the blocks around an address.
const BLOCKS_COST: u32 = 900;

/// How the walk came to the frame that it is at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    /// It is the top frame, or a signal interrupted it.
    Interrupted,
    /// By a table, or by what the code before it proved.
    ByTable,
    /// By the frame pointer, with no table.
    ByGuess,
    /// By a guess that needs more proof: it led to another stack, or to a broken chain.
    ByDoubtfulGuess,
    /// By the cached rule of the frame before.
    ByWarmLoop,
}

struct Walker<'a, P: Process, S: Storage, T> {
    process: &'a P,
    context: Context<'a, S>,
    /// The mapping last opened; neighbouring frames are mostly in the same one.
    module: Option<Module<P::File, S>>,
    top: &'a T,
    frames: &'a mut [u64],
    depth: usize,
    frame: Frame,
    arrival: Arrival,
    /// More than `frame` knows, after a step that applied a whole row.
    registers: Option<Registers>,
    /// Frames before this depth apply whole rows, so that every register is tracked.
    tracked_depth: usize,
    switches: Option<Switches>,
    /// The first failure of a table that the frame pointer stood in for.
    table_failure: Option<Error>,
    /// The budget has run out, and only cached rules and frame pointers are followed.
    on_reserve: bool,
    /// Frames by frame pointer cost no more of the budget.
    is_chain_paid: bool,
    framed: Framed,
    wanted: Option<Code>,
    /// The cache has just been asked for this, in vain.
    uncached: Option<Code>,
    /// The last return addresses whose code proved nothing. An interpreter calls from a few, with
    /// frames of many sizes, so the size that is cached seldom fits.
    unproven: [u64; 4],
    hits: usize,
    misses: usize,
    guessed: usize,
}

/// Walks on from where the cached rules ended, or from the top.
#[inline(never)]
pub(super) fn finish<P: Process, S: Storage>(
    process: &P,
    cache: Option<Cache<'_, S>>,
    methods: Methods,
    top: &impl Top,
    frames: &mut [u64],
    warm: Option<warm::Run>,
) -> Walk {
    let mut walker = Walker {
        process,
        context: Context::new(process, cache, top.arch(), methods),
        module: None,
        top,
        frames,
        depth: 0,
        frame: top.frame(),
        arrival: Arrival::Interrupted,
        registers: None,
        tracked_depth: 0,
        switches: None,
        table_failure: None,
        on_reserve: false,
        is_chain_paid: process.may_wait(),
        framed: Framed::default(),
        wanted: None,
        uncached: warm.is_none().then(|| Code::Interrupted(top.frame().ip)),
        unproven: [0; 4],
        hits: 0,
        misses: 0,
        guessed: 0,
    };
    if !walker.is_chain_paid && chain::starts_at(process, top.arch(), top.frame()) {
        walker.is_chain_paid = walker.context.budget.spend(chain::ADVANCE).is_ok();
        walker.context.advance = chain::ADVANCE;
    }
    let outcome = walker.take(warm);
    walker.run(outcome)
}

impl<P: Process, S: Storage, T: Top> Walker<'_, P, S, T> {
    fn run(&mut self, mut outcome: Result<(), Failure>) -> Walk {
        // Where the walk was when it last started again. The frames before that are written.
        let mut furthest = None;
        let mut depth = self.depth;
        let end = loop {
            outcome = match outcome {
                Ok(()) => {
                    depth = self.depth;
                    self.step().and_then(|()| self.run_warm())
                }
                Err(Failure::Untracked) if self.depth > self.tracked_depth.max(1) => {
                    furthest = Some((depth, self.frame, self.arrival));
                    self.restart_tracking_registers();
                    Ok(())
                }
                Err(Failure::Untracked) => break End::NoRule,
                Err(Failure::Table(error)) => {
                    if let Some(position) = furthest.take().filter(|(far, ..)| *far > depth) {
                        (depth, self.frame, self.arrival) = position;
                    }
                    self.depth = depth;
                    match self.step_without_table(error) {
                        Err(Failure::Table(Error::Budget)) if !self.on_reserve => {
                            Err(Error::Budget.into())
                        }
                        outcome => outcome.map_err(|_| Failure::End(error.into())),
                    }
                }
                Err(Failure::End(end)) => break end,
            };
        };
        Walk {
            frames: self.depth,
            // A frame may be missing where the frame pointer stood in, so the stack is not whole.
            end: self.table_failure.map_or(end, End::from),
            hits: self.hits,
            misses: self.misses,
            guessed: self.guessed,
            spent: match self.on_reserve {
                true => budget_of(self.process),
                false => budget_of(self.process).wrapping_sub(self.context.budget.left()),
            },
            wanted: self.wanted,
        }
    }

    /// Starts again from the top, for a row that needs a register which packed rules do not keep.
    /// The first time all are tracked as far as that row, and the second time to the end.
    #[cold]
    fn restart_tracking_registers(&mut self) {
        self.tracked_depth = if self.tracked_depth == 0 {
            self.depth
        } else {
            usize::MAX
        };
        self.depth = 0;
        self.frame = self.top.frame();
        self.arrival = Arrival::Interrupted;
        self.registers = None;
        self.switches = None;
        self.guessed = 0;
    }

    fn tracking(&self) -> bool {
        self.depth < self.tracked_depth
    }

    fn run_warm(&mut self) -> Result<(), Failure> {
        let needs_care = matches!(
            self.arrival,
            Arrival::Interrupted | Arrival::ByDoubtfulGuess
        );
        let cache = self
            .context
            .cache
            .filter(|_| !needs_care && !self.tracking());
        let (Some(cache), Some(free)) = (cache, self.frames.get_mut(self.depth..)) else {
            return Ok(());
        };
        let run = warm::from_return(cache, self.process, self.context.arch, self.frame, free);
        self.uncached = run.is_none().then_some(Code::Return(self.frame.ip));
        self.take(run)
    }

    fn take(&mut self, run: Option<warm::Run>) -> Result<(), Failure> {
        let Some(run) = run.filter(|run| run.count != 0) else {
            return Ok(());
        };
        self.depth = self.depth.wrapping_add(run.count);
        self.hits = self.hits.wrapping_add(run.count);
        self.arrive(run.next.ok_or(End::Outermost)?, Arrival::ByWarmLoop);
        Ok(())
    }

    fn arrive(&mut self, frame: Frame, arrival: Arrival) {
        self.frame = frame;
        self.arrival = arrival;
        self.registers = None;
    }

    fn cached(&self, code: Code) -> Option<Rule> {
        // An empty slot matches address 0.
        let cache = self.context.cache.filter(|_| code.address() != 0)?;
        cache.reading(|slots| slots.find(code))
    }

    /// The code of the frame that the walk is at. An interrupted address is written at once, as it
    /// is true wherever it points.
    #[inline(always)]
    fn begin_step(&mut self) -> Result<Code, Failure> {
        // This frame is one fewer for the chain, so its share of the advance pays for a part.
        let share = self.context.advance.min(chain::ADVANCE_OF_A_FRAME);
        self.context.advance = self.context.advance.wrapping_sub(share);
        self.context.budget.spend(STEP_COST.wrapping_sub(share))?;
        if self.arrival == Arrival::Interrupted {
            self.write_frame()?;
            return Ok(Code::Interrupted(self.frame.ip));
        }
        let place = self.context.arch.return_address_at(self.frame.sp);
        let ip = self.process.unprobed(self.frame.ip, place);
        self.frame.ip = ip.ok_or(End::NoRule)?;
        Ok(Code::Return(self.frame.ip))
    }

    /// Writes the frame that the walk is at, and moves to its caller.
    fn step(&mut self) -> Result<(), Failure> {
        let tracking = self.tracking();
        let code = self.begin_step()?;
        let Frame { sp, fp, .. } = self.frame;
        let is_uncached = self.uncached.take() == Some(code);
        let holds = |rule: &Rule| {
            !rule.is_guess()
                || rule.is_witnessed(self.context.arch, sp, fp)
                || rule.is_unproven() && self.unproven.map(Code::Return).contains(&code)
        };
        match if is_uncached { None } else { self.cached(code) } {
            Some(rule) if holds(&rule) && !tracking && self.arrival != Arrival::ByDoubtfulGuess => {
                self.hits = self.hits.wrapping_add(1);
                self.write_return(code)?;
                self.follow_rule(rule)
            }
            cached => self.step_by_lookup(code, cached, tracking),
        }
    }

    fn write_frame(&mut self) -> Result<(), End> {
        *self.frames.get_mut(self.depth).ok_or(End::TooDeep)? = self.frame.ip;
        self.depth = self.depth.wrapping_add(1);
        Ok(())
    }

    fn write_return(&mut self, code: Code) -> Result<(), End> {
        match code {
            Code::Return(_) => self.write_frame(),
            Code::Interrupted(_) => Ok(()),
        }
    }

    #[inline(always)]
    fn is_open(&self, address: u64) -> bool {
        self.module.as_ref().is_some_and(|it| it.holds(address))
    }

    /// Makes `self.module` the mapping that holds `address`.
    #[inline(never)]
    fn open(&mut self, address: u64) -> Result<(), Error> {
        if !self.is_open(address) {
            Module::open(&mut self.module, self.process, &mut self.context, address)?;
        }
        Ok(())
    }

    /// Whether a doubtful guess led to code that nothing returns to.
    #[inline(always)]
    fn is_disproved(&mut self, code: Code) -> Result<bool, Error> {
        match (&mut self.module, self.arrival) {
            (Some(module), Arrival::ByDoubtfulGuess) => {
                Ok(!module.is_return_target(self.process, &mut self.context, code.address())?)
            }
            _ => Ok(false),
        }
    }

    #[inline(never)]
    fn step_by_lookup(
        &mut self,
        code: Code,
        mut cached: Option<Rule>,
        tracking: bool,
    ) -> Result<(), Failure> {
        if !self.is_open(code.instruction()) {
            self.open(code.instruction())?;
            if cached.is_some() || self.module.as_ref().is_some_and(Module::has_rules_back) {
                cached = self.cached(code);
            }
        }
        if self.module.is_none() {
            return Ok(self.leave_trampoline()?);
        }
        if self.is_disproved(code)? {
            return Err(End::NoRule.into());
        }
        self.write_return(code)?;
        let (arch, Frame { sp, fp, .. }) = (self.context.arch, self.frame);
        let stays = self
            .module
            .as_ref()
            .is_some_and(|it| !it.may_be_rewritten());
        let holds = |rule: &Rule| stays || !rule.is_guess() || rule.is_witnessed(arch, sp, fp);
        if let Some(rule) = cached.filter(|rule| !tracking && holds(rule)) {
            self.hits = self.hits.wrapping_add(1);
            return self.follow_rule(rule);
        }

        if self.on_reserve {
            return Err(Error::Budget.into());
        }
        self.misses = self.misses.wrapping_add(1);
        self.context.prefer_eh_frame = tracking;
        let module = self.module.as_mut().ok_or(End::NoRule)?;
        let mut row = Row::EMPTY;
        let resolved = module.resolve(self.process, &mut self.context, code, &mut row);
        let is_provisional = self.context.lacked_work && !module.may_be_rewritten();
        if self.context.lacked_index || is_provisional {
            self.wanted.get_or_insert(code);
        }
        let resolved = resolved?;
        let rule = resolved.rule(&row, arch);
        if let (Resolved::Rule(Rule::UNPROVEN), Code::Return(address)) = (resolved, code) {
            let [first, second, third, _] = self.unproven;
            self.unproven = [address, first, second, third];
        }
        let lasting = match (resolved, code) {
            (Resolved::Rule(Rule::NONE), _) => rule,
            (Resolved::Rule(rule), Code::Return(_)) if module.may_be_rewritten() => {
                rule.witnessed(arch, sp, fp)
            }
            (Resolved::Rule(_), _) if module.may_be_rewritten() => None,
            _ => rule,
        };
        // Tracking prefers the other table, and a later walk must not get that one's rule.
        if let Some(rule) = lasting.filter(|_| !tracking && !is_provisional) {
            let turn = (sp >> 4) as usize ^ self.context.budget.left() as usize;
            // System calls come back to the same addresses, and those are found faster in slots of
            // their own than in a block's. A cached block would keep them from getting one.
            let row = resolved.row(&row).filter(|_| !self.top.in_system_call());
            module.keep_rule(&self.context, code, rule, row, turn);
            if matches!((code, row), (Code::Interrupted(_), Some(_))) {
                // The rule is known, so only the next step need fail.
                let _ = self.context.budget.spend(BLOCKS_COST);
            }
        }
        match (rule, resolved) {
            (Some(rule), Resolved::Rule(_)) => self.follow_rule(rule),
            (Some(rule), Resolved::Row) if !tracking => self.follow_rule(rule),
            _ => self.follow_row(&row),
        }
    }

    /// Takes back the frame just written, and goes to the place that it stands for.
    #[cold]
    fn leave_trampoline(&mut self) -> Result<(), End> {
        if self.arrival != Arrival::Interrupted {
            return Err(End::NoRule);
        }
        let frame = self
            .process
            .outside_trampoline(self.frame)
            .ok_or(End::NoRule)?;
        self.resume_at(frame);
        self.depth = self.depth.saturating_sub(1);
        Ok(())
    }
}
