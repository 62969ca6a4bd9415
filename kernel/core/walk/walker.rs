// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The order of a walk's steps: the warm loop as far as it goes, then one careful step, and again.

use super::{
    super::{
        cache::{Cache, Code, Rule, Storage},
        end::End,
        methods::Methods,
        table::{Budget, Row},
    },
    module::{Context, Module},
    process::Process,
    recover::{self, Failure},
    registers::{Frame, Registers, Top},
    resolve::Resolved,
    switches::Switches,
    warm, Walk, WALK_BUDGET,
};

/// What a careful step costs besides its lookups, and a check of a stack switch, in budget units.
const STEP_COST: u32 = 4;
const SWITCH_COST: u32 = 16;

impl<E: Into<End>> From<E> for Failure {
    fn from(end: E) -> Self {
        Self::End(end.into())
    }
}

/// How the walk came to the frame that it is at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Arrival {
    /// It is the top frame, or a signal interrupted it.
    Interrupted,
    ByTable,
    ByGuess,
    /// By a guess that led to another stack, which needs more proof.
    ByGuessedSwitch,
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
    hits: usize,
    misses: usize,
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
    let context = Context {
        arch: top.arch(),
        methods,
        cache,
        budget: Budget::new(WALK_BUDGET),
        may_build_index: true,
        prefer_eh_frame: false,
    };
    let mut walker = Walker {
        process,
        context,
        module: None,
        top,
        frames,
        depth: 0,
        frame: top.frame(),
        arrival: Arrival::Interrupted,
        registers: None,
        tracked_depth: 0,
        switches: None,
        hits: 0,
        misses: 0,
    };
    let outcome = walker.take(warm);
    walker.run(outcome)
}

impl<P: Process, S: Storage, T: Top> Walker<'_, P, S, T> {
    fn run(&mut self, mut outcome: Result<(), Failure>) -> Walk {
        // Frames that are written stay true when the walk starts again.
        let mut proven = 0;
        let end = loop {
            match outcome {
                Ok(()) => {}
                Err(Failure::Untracked) if self.depth > self.tracked_depth.max(1) => {
                    proven = self.depth;
                    self.restart_tracking_registers();
                }
                Err(Failure::Untracked) => break End::NoRule,
                Err(Failure::End(end)) => break end,
            }
            outcome = self.step().and_then(|()| self.run_warm());
        };
        Walk {
            frames: if end == End::Budget {
                self.depth.max(proven)
            } else {
                self.depth
            },
            end,
            hits: self.hits,
            misses: self.misses,
            spent: WALK_BUDGET.wrapping_sub(self.context.budget.left()),
        }
    }

    /// The first time only up to the frame that needed it, and the second time for all.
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
    }

    fn tracking(&self) -> bool {
        self.depth < self.tracked_depth
    }

    fn run_warm(&mut self) -> Result<(), Failure> {
        let needs_care = matches!(
            self.arrival,
            Arrival::Interrupted | Arrival::ByGuessedSwitch
        );
        let cache = self
            .context
            .cache
            .filter(|_| !needs_care && !self.tracking());
        let (Some(cache), Some(free)) = (cache, self.frames.get_mut(self.depth..)) else {
            return Ok(());
        };
        let run = warm::from_return(
            cache.slots(),
            self.process,
            self.context.arch,
            self.frame,
            free,
        );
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
        let slots = self.context.cache?.slots();
        // An empty slot matches address 0.
        slots
            .consistently(|| slots.find(code))?
            .filter(|_| code.address() != 0)
    }

    /// Writes the frame that the walk is at, and moves to its caller.
    fn step(&mut self) -> Result<(), Failure> {
        self.context.budget.spend(STEP_COST)?;
        let tracking = self.tracking();
        let code = if self.arrival == Arrival::Interrupted {
            // It is true wherever it points.
            self.write_frame()?;
            Code::Interrupted(self.frame.ip)
        } else {
            let slot = self.frame.sp.wrapping_sub(self.context.arch.word());
            self.frame.ip = self
                .process
                .unprobed(self.frame.ip, slot)
                .ok_or(End::NoRule)?;
            Code::Return(self.frame.ip)
        };
        match self.cached(code) {
            Some(rule) if !tracking && self.arrival != Arrival::ByGuessedSwitch => {
                self.hits = self.hits.wrapping_add(1);
                self.write_return(code)?;
                self.follow_rule(rule)
            }
            _ => self.step_by_lookup(code, tracking),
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

    /// Makes `self.module` the mapping that holds `address`.
    #[inline(never)]
    fn open(&mut self, address: u64) -> Result<(), End> {
        if !self
            .module
            .as_ref()
            .is_some_and(|module| module.holds(address))
        {
            self.module = None;
            self.module = Module::open(self.process, &mut self.context, address)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn step_by_lookup(&mut self, code: Code, tracking: bool) -> Result<(), Failure> {
        self.open(code.instruction())?;
        let Some(module) = self.module.as_mut() else {
            return Ok(self.leave_trampoline()?);
        };
        if self.arrival == Arrival::ByGuessedSwitch
            && !module.follows_call(self.process, &mut self.context, code.address())?
        {
            return Err(End::NoRule.into());
        }
        self.write_return(code)?;
        // Opening the mapping may have brought the rule back.
        let cached = self.cached(code);
        if let Some(rule) = cached.filter(|_| !tracking) {
            self.hits = self.hits.wrapping_add(1);
            return self.follow_rule(rule);
        }

        self.misses = self.misses.wrapping_add(1);
        self.context.prefer_eh_frame = tracking;
        let module = self.module.as_mut().ok_or(End::NoRule)?;
        let mut row = Row::EMPTY;
        let resolved = module.resolve(self.process, &mut self.context, code, &mut row)?;
        let rule = match resolved {
            Resolved::Row => Rule::from_row(&row, self.context.arch),
            Resolved::Rule(rule) => Some(rule),
        };
        // A guess at an interrupted address comes from its code, which a JIT compiler rewrites.
        let lasting = module.file.is_some() || matches!(code, Code::Return(_));
        // Tracking prefers the other table, and a later walk must not get that one's rule.
        if let Some(rule) = rule.filter(|_| lasting && !tracking) {
            let turn = (self.frame.sp >> 4) as usize ^ self.context.budget.left() as usize;
            // A block would keep the next system call in it from getting a slot, which is faster.
            let shared = matches!(resolved, Resolved::Row) && !self.top.in_system_call();
            let row = shared.then_some(&row);
            module.keep_rule(&self.context, code, rule, row, turn);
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
        let mut registers = self.take_registers();
        registers.set(self.context.arch.ip(), Some(frame.ip));
        registers.set(self.context.arch.sp(), Some(frame.sp));
        self.depth = self.depth.saturating_sub(1);
        self.frame = frame;
        self.registers = Some(registers);
        Ok(())
    }

    fn take_registers(&mut self) -> Registers {
        match self.registers.take() {
            Some(registers) => registers,
            None if self.depth == 1 => self.top.registers(),
            None => Registers::of(self.context.arch, self.frame),
        }
    }

    fn follow_rule(&mut self, mut rule: Rule) -> Result<(), Failure> {
        match rule {
            Rule::OUTERMOST => return Err(End::Outermost.into()),
            Rule::NONE => return Err(self.end_without_rule().into()),
            Rule::PLANTED => return Err(self.end_at_planted().into()),
            Rule::FRAME_POINTER => rule = self.check_frame_pointer()?,
            _ => {}
        }
        let arch = self.context.arch;
        let sp = rule.cfa(arch, self.frame.sp, self.frame.fp);
        if sp <= self.frame.sp && !self.is_other_stack(sp)? {
            return Err(End::NoRule.into());
        }
        let read = |address| {
            self.process
                .read(address, arch.word() as u8)
                .ok_or(End::Unreadable)
        };
        let ip = read(sp.wrapping_sub(arch.word()))?;
        let fp = rule.saved_fp(arch, sp).map_or(Ok(self.frame.fp), read)?;
        let arrival = match (rule.is_guess(), sp > self.frame.sp) {
            (false, _) => Arrival::ByTable,
            (true, true) => Arrival::ByGuess,
            (true, false) => Arrival::ByGuessedSwitch,
        };
        self.move_to(Frame { ip, sp, fp }, arrival)
    }

    #[inline(never)]
    fn follow_row(&mut self, row: &Row) -> Result<(), Failure> {
        let registers = self.take_registers();
        let all_tracked = self.depth <= self.tracked_depth.max(1);
        let file = self
            .module
            .as_mut()
            .and_then(|module| module.file.as_mut())
            .ok_or(End::NoRule)?;
        let budget = &mut self.context.budget;
        let caller = recover::caller(self.process, file, budget, row, &registers, all_tracked)?;
        let frame = caller.frame();
        // Only a stopped function can have taken its return address off the stack, as vfork does.
        let in_place = frame.sp == self.frame.sp && self.arrival == Arrival::Interrupted;
        if frame.sp <= self.frame.sp
            && !in_place
            && !row.signal_frame
            && !self.is_other_stack(frame.sp)?
        {
            return Err(End::NoRule.into());
        }
        let arrival = if row.signal_frame {
            Arrival::Interrupted
        } else {
            Arrival::ByTable
        };
        self.move_to(frame, arrival)?;
        self.registers = Some(caller);
        Ok(())
    }

    fn move_to(&mut self, caller: Frame, arrival: Arrival) -> Result<(), Failure> {
        match (caller.ip, arrival) {
            // Coroutine libraries mark the end of a stack like this.
            (0, Arrival::ByTable) => return Err(End::Outermost.into()),
            (0, Arrival::ByGuess | Arrival::ByGuessedSwitch) => return Err(End::NoRule.into()),
            _ => {}
        }
        if caller.sp <= self.frame.sp {
            self.note_switch(caller.sp)?;
        }
        self.arrive(caller, arrival);
        Ok(())
    }

    #[cold]
    fn note_switch(&mut self, sp: u64) -> Result<(), End> {
        let noted = self
            .switches
            .get_or_insert_with(Switches::default)
            .note(sp, self.depth);
        noted.map_err(|depth| {
            self.depth = depth;
            End::NoRule
        })
    }

    #[cold]
    fn is_other_stack(&mut self, sp: u64) -> Result<bool, End> {
        self.context.budget.spend(SWITCH_COST)?;
        Ok(self.process.mapped_apart(self.frame.sp, sp.wrapping_sub(1)))
    }

    /// Whether the step that led to the frame just written was a guess.
    fn arrived_by_guess(&self) -> bool {
        match self.arrival {
            Arrival::ByGuess | Arrival::ByGuessedSwitch => true,
            Arrival::ByTable | Arrival::Interrupted => false,
            Arrival::ByWarmLoop => {
                let callee = self.frames.get(self.depth.wrapping_sub(2));
                callee
                    .and_then(|ip| self.cached(Code::Return(*ip)))
                    .is_some_and(Rule::is_guess)
            }
        }
    }

    /// The dynamic loader's entry code has no table, but nothing is above the first stack pointer.
    fn end_without_rule(&self) -> End {
        if self.frame.sp == self.process.initial_sp() {
            return End::Outermost;
        }
        End::NoRule
    }

    #[cold]
    fn end_at_planted(&mut self) -> End {
        if !self.arrived_by_guess() {
            return End::Outermost;
        }
        // The "frame pointer" led to data, and this is a function pointer in it.
        self.depth = self.depth.saturating_sub(1);
        End::NoRule
    }

    /// The rule to follow for code that no table covers, unless the walk ends here.
    #[inline(never)]
    fn check_frame_pointer(&mut self) -> Result<Rule, End> {
        let Frame { ip, sp, fp } = self.frame;
        let word = self.context.arch.word();
        // Code that never touches the register passes on a zero too, so that alone proves nothing.
        if self.end_without_rule() == End::Outermost || fp == 0 && self.arrived_by_guess() {
            return Err(End::Outermost);
        }
        if self.arrival == Arrival::Interrupted {
            self.open(ip)?;
            let top = self.process.read(sp, word as u8).ok_or(End::Unreadable)?;
            let module = self.module.as_mut().ok_or(End::NoRule)?;
            if module.is_frameless_leaf(self.process, &mut self.context, ip, top)? {
                return Ok(Rule::guess(0, false));
            }
        }
        if fp == 0 || fp & word.wrapping_sub(1) != 0 {
            return Err(End::NoRule);
        }
        Ok(Rule::FRAME_POINTER)
    }
}
