//! Where a function without unwind tables keeps its return address, read from its instructions.
//!
//! The stack is equally high on every path through an instruction, so any one path tells: from the
//! instruction to a return or, in a function that never returns, from its start to the instruction.
//! What can mislead is a call that does not come back, since the next function's code follows it.
//! Every search visits an instruction once, and all of them share one budget.

use std::collections::VecDeque;

use gimli::RegisterRule;
use holdup_model::Processor::X86_64;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use rustc_hash::FxHashSet;

use super::Register;
use super::code::Instructions;
use super::state::{State, Sum, Value};
use crate::cfi::Rule;
use crate::elf::Elf;

const MAX_STEPS: usize = 20_000;
/// How many of those steps one search may take.
const MAX_SEARCH: usize = 4000;
/// How far back a function's start is looked for. Most are near, and decoding is what takes the time.
const REACHES: [u64; 4] = [192, 512, 1536, 4096];
/// Decoding from any byte falls into step with the true instructions within a few.
const OUT_OF_STEP: u64 = 64;

pub(crate) enum Layout {
    /// The frame pointer points to this function's own frame record.
    FramePointer,
    Rule(Rule),
}

pub(crate) fn frame_layout(elf: &Elf, address: u64, is_return_address: bool) -> Option<Layout> {
    let details = InstructionInfoFactory::new();
    let mut search = Search { code: Instructions::new(elf), details, steps: 0 };
    let (exit, doubtful_exit) = search.run_to_return(address, is_return_address);
    let may_keep_frame_pointer =
        |rule: &Rule| rule.saved.contains(&(Register::BP, RegisterRule::Offset(-16)));
    match exit {
        // An epilogue that only pops does not show whether the frame pointer was set.
        Some(Layout::Rule(rule)) if may_keep_frame_pointer(&rule) => {
            let entry = search.run_from_start(elf, address);
            entry.filter(|it| matches!(it, Layout::FramePointer)).or(Some(Layout::Rule(rule)))
        }
        Some(layout) => Some(layout),
        None => search.run_from_start(elf, address).or(doubtful_exit),
    }
}

#[derive(Clone)]
struct Path {
    address: u64,
    state: State,
    /// The highest that the stack pointer was at a call, above where it started.
    highest_call: Option<i64>,
}

/// What a search does after it has seen an instruction.
enum Next {
    Follow,
    OtherPath,
    Stop,
}

struct Search<'a> {
    code: Instructions<'a>,
    details: InstructionInfoFactory,
    steps: usize,
}

impl Search<'_> {
    /// Shows `visit` each instruction that can be reached, nearest first, before it runs.
    fn explore(&mut self, first: Path, mut visit: impl FnMut(&Path, &Instruction) -> Next) {
        let (mut paths, mut seen) = (VecDeque::from([first]), FxHashSet::default());
        while let Some(mut path) = paths.pop_front()
            && self.steps < MAX_STEPS
            && seen.len() < MAX_SEARCH
        {
            let Some(instruction) = self.code.at(path.address).filter(|it| seen.insert(it.ip()))
            else {
                continue;
            };
            self.steps += 1;
            match visit(&path, &instruction) {
                Next::Follow => {}
                Next::OtherPath => continue,
                Next::Stop => return,
            }
            if instruction.mnemonic() == Mnemonic::Call {
                path.highest_call = path.highest_call.max(height(&path.state));
            }
            path.state.run(&instruction, &mut self.details);
            if instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() {
                paths.push_back(Path { address: instruction.near_branch_target(), ..path.clone() });
            }
            if !ends_path(&instruction) {
                paths.push_back(Path { address: instruction.next_ip(), ..path });
            }
        }
    }

    /// The layout that a return shows. The second is from a return with the stack no higher than at
    /// a call, which is nearly always the next function's.
    fn run_to_return(
        &mut self,
        address: u64,
        after_call: bool,
    ) -> (Option<Layout>, Option<Layout>) {
        let (mut found, mut doubtful) = (None, None);
        let first = Path { address, state: State::new(), highest_call: after_call.then_some(0) };
        self.explore(first, |Path { state, highest_call, .. }, instruction| {
            // V8 takes its frame down before a tail call without setting the stack pointer from it.
            let is_leaving = instruction.mnemonic() == Mnemonic::Ret
                || instruction.is_jmp_near_indirect() && height(state) > Some(0);
            if state.get(Register::BP) == Value::Loaded(Sum(Register::BP, 0))
                && (is_leaving || state.get(Register::SP) == Value::Sum(Sum(Register::BP, 8)))
            {
                found = Some(Layout::FramePointer);
                return Next::Stop;
            }
            // A jump through a global pointer, as in the PLT, is a tail call.
            let is_tail_call =
                instruction.is_jmp_near_indirect() && instruction.is_ip_rel_memory_operand();
            if instruction.mnemonic() != Mnemonic::Ret && !is_tail_call {
                return Next::Follow;
            }
            let layout = rule_at_return(state).map(Layout::Rule);
            if height(state).is_some_and(|height| Some(height) <= *highest_call) {
                doubtful = doubtful.take().or(layout);
                return Next::OtherPath;
            }
            found = layout;
            if found.is_some() { Next::Stop } else { Next::OtherPath }
        });
        (found, doubtful)
    }

    /// The layout that the nearest likely start of the function shows.
    fn run_from_start(&mut self, elf: &Elf, address: u64) -> Option<Layout> {
        let first = address.saturating_sub(REACHES[3]).max(elf.code_around(address)?.start);
        let mut until = address.checked_add(1)?;
        REACHES.into_iter().find_map(|reach| {
            let from = address.saturating_sub(reach).max(first);
            let trusted = if from == first { from } else { from + OUT_OF_STEP };
            let starts = self.likely_starts(from, std::mem::replace(&mut until, trusted))?;
            let mut starts = starts.into_iter().rev().take_while(|&start| start >= trusted);
            starts.find_map(|start| self.run_between(start, address))
        })
    }

    fn likely_starts(&mut self, from: u64, until: u64) -> Option<Vec<u64>> {
        let (mut starts, mut at, mut may_start) = (Vec::new(), from, true);
        while at < until {
            let Some(instruction) = self.code.at(at) else {
                (at, may_start) = (at.checked_add(1)?, true);
                continue;
            };
            if instruction.mnemonic() != Mnemonic::Nop {
                starts.extend(may_start.then_some(at));
                may_start = ends_path(&instruction) || instruction.mnemonic() == Mnemonic::Call;
            }
            at = at.checked_add(instruction.len() as u64)?;
        }
        Some(starts)
    }

    /// `None` unless `start` leads to `address` and behaves as a function's start does: it never
    /// pops what it has not pushed, and aligns the stack for its first call.
    fn run_between(&mut self, start: u64, address: u64) -> Option<Layout> {
        let (mut reached, mut has_called, mut is_start) = (None, false, true);
        let first = Path { address: start, state: State::new(), highest_call: None };
        self.explore(first, |path, instruction| {
            let height = height(&path.state);
            if path.address == address {
                reached = Some(path.state.clone());
            }
            if instruction.mnemonic() == Mnemonic::Call && !std::mem::replace(&mut has_called, true)
            {
                is_start = has_frame_record(&path.state)
                    || height.is_some_and(|height| height.rem_euclid(16) == 8);
            }
            is_start &= height.is_none_or(|height| height <= 0);
            if !is_start || has_called && reached.is_some() { Next::Stop } else { Next::Follow }
        });
        let state = reached.filter(|_| is_start)?;
        if has_frame_record(&state) {
            return Some(Layout::FramePointer);
        }
        // Without a call, only a start that is not just after one is believed.
        (has_called || !super::follows_call(self.code.elf, start))
            .then(|| rule_in_body(&state))?
            .map(Layout::Rule)
    }
}

fn ends_path(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Interrupt, Return, UnconditionalBranch};
    instruction.mnemonic() == Mnemonic::Hlt
        || matches!(
            instruction.flow_control(),
            Return | UnconditionalBranch | IndirectBranch | Exception | Interrupt
        )
}

/// How far the stack pointer is above where it started.
fn height(state: &State) -> Option<i64> {
    state.get(Register::SP).sum().filter(|sum| sum.0 == Register::SP).map(|sum| sum.1)
}

fn has_frame_record(state: &State) -> bool {
    let record = Value::Sum(Sum(Register::SP, -8));
    state.get(Register::BP) == record && state.load(record) == Value::initial(Register::BP)
}

fn preserved() -> impl Iterator<Item = Register> {
    (0..16).map(Register).filter(|register| register.survives_calls(X86_64))
}

/// From the state at a return, in terms of the registers at the frame's address.
fn rule_at_return(state: &State) -> Option<Rule> {
    let Sum(base, top) = state.get(Register::SP).sum()?;
    let rule = |value| match value {
        Value::Loaded(Sum(from, at)) if from == base => RegisterRule::Offset(at - top - 8),
        Value::Sum(Sum(other, 0)) => RegisterRule::Register(gimli::Register(other.0.into())),
        _ => RegisterRule::Undefined,
    };
    let return_address = rule(state.load(state.get(Register::SP)));
    let saved = preserved().map(|register| (register, rule(state.get(register))));
    (return_address != RegisterRule::Undefined).then(|| {
        Rule::new(X86_64, base, top + 8, saved.chain([(Register::IP, return_address)]).collect())
    })
}

/// From the state at the frame's address, in terms of the registers at the function's start.
fn rule_in_body(state: &State) -> Option<Rule> {
    let rule = |register| {
        let initial = Value::initial(register);
        match state.stores.iter().find(|(at, value)| at.0 == Register::SP && *value == initial) {
            _ if state.get(register) == initial => RegisterRule::SameValue,
            Some((Sum(_, at), _)) => RegisterRule::Offset(at - 8),
            None => RegisterRule::Undefined,
        }
    };
    let saved = preserved().map(|register| (register, rule(register)));
    let saved = saved.chain([(Register::IP, RegisterRule::Offset(-8))]).collect();
    Some(Rule::new(X86_64, Register::SP, 8 - height(state)?, saved))
}
