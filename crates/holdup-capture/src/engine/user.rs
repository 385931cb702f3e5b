//! User stacks: unwinding a hook's copy, and turning what the unwinder read into a memo.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use holdup_model::{Gap, Location, Pid, Processor, Space, StackId, Stacks, Timestamp};
use holdup_symbols::{Input, Memory, Register, ReturnProbes, Snapshot, UnwindOptions};

use super::memo::{self, Check, REGISTER_STEP, WITHIN_STACK};
use super::processes::Processes;
use super::wire::{self, UserStack};
use crate::processor::{ADDRESS_BITS, PtRegs, RED_ZONE};

const PAGE: u64 = 4096;

/// What arrived ahead of a stack's record.
#[derive(Default)]
pub struct Copy {
    pub pieces: Vec<(u64, Rc<[u8]>)>,
    pub probes: ReturnProbes,
    pub python: Option<super::python::Sent>,
}

/// The stack, and its memo if it can have one. `None` if the stack is lost.
pub fn unwind(
    record: &UserStack,
    mut copy: Copy,
    processes: &mut Processes,
    options: UnwindOptions,
    stacks: &mut Stacks,
) -> Option<(StackId, Option<Vec<Check>>)> {
    let pid = Some(Pid(record.pid)).filter(|pid| pid.0 != 0)?;
    let remote = record.flags & wire::COPY_REMOTE != 0;
    if remote {
        copy.pieces = read_sleeper(record)?;
    }
    processes.advance(Timestamp(record.header.time));
    processes.seed(pid);
    if record.registers.is_32_bit() {
        let innermost =
            processes.spaces.locate(pid, record.registers.get(Register::IP), false, stacks);
        return Some((stacks.add([Location::gap(Space::User, Gap::Broken), innermost]), None));
    }
    let pieces = copy.pieces.iter().map(|(address, bytes)| (*address, &bytes[..])).collect();
    let snapshot = Snapshot {
        processor: Processor::NATIVE,
        registers: record.registers.all(),
        memory: Memory { pieces, cut: record.flags & wire::COPY_CUT != 0 },
        probes: copy.probes,
        initial_sp: Some(record.initial_sp),
    };
    let unwound = processes.spaces.unwind(pid, &snapshot, options, stacks);
    // Without its mappings, a stack might come out better next time.
    let repeatable = !remote && processes.spaces.needs_seed(pid).is_none();
    Some((unwound.stack, repeatable.then(|| checks(record, &unwound.inputs)).flatten()))
}

fn checks(record: &UserStack, inputs: &[Input]) -> Option<Vec<Check>> {
    let base = record.registers.get(Register::SP).wrapping_sub(RED_ZONE);
    let mut checks = Vec::with_capacity(inputs.len());
    for input in inputs {
        match *input {
            Input::Register(register, value) => {
                checks.push(Check {
                    step: REGISTER_STEP + 1 + PtRegs::index(register) as u32,
                    value,
                });
            }
            Input::Slot(address, Some(value)) => {
                let distance = address.checked_sub(base).filter(|distance| distance % 8 == 0)?;
                checks.push(Check {
                    step: u32::try_from(distance / 8)
                        .ok()
                        .filter(|&step| step < memo::HIGH_STEP)?,
                    value,
                });
            }
            // What lies beyond the copy always will. A page that was absent may come back.
            Input::Slot(address, None)
                if record.extents.iter().any(|&[from, to]| (from..to).contains(&address)) =>
            {
                return None;
            }
            Input::Slot(..) => {}
            Input::Word(address, value) => memo::check_word(&mut checks, address, value)?,
            Input::Unrepeatable => return None,
        }
    }
    // Frame pointers differ from thread to thread, but not their distances.
    for check in &mut checks {
        check.value = match check.value.checked_sub(base).filter(|&it| it < record.reach) {
            Some(distance) => distance | WITHIN_STACK,
            None => check.value & ADDRESS_BITS,
        };
    }
    Some(checks)
}

/// Reads the stack of a thread that was asleep when the trace began, unless it has run since.
fn read_sleeper(record: &UserStack) -> Option<Vec<(u64, Rc<[u8]>)>> {
    let folder = format!("/proc/{}/task/{}", record.pid, record.tid);
    let memory = File::open(format!("{folder}/mem")).ok()?;
    let mut pieces = Vec::new();
    for [mut from, to] in record.extents {
        while from < to {
            let mut bytes = vec![0; (to - from).min(PAGE - from % PAGE) as usize];
            let address = from;
            from += bytes.len() as u64;
            pieces.extend(
                memory.read_exact_at(&mut bytes, address).ok().map(|()| (address, bytes.into())),
            );
        }
    }
    has_not_run(record)?.then_some(pieces)
}

/// Whether the thread is still in the sleep that the record was made in.
pub fn has_not_run(record: &UserStack) -> Option<bool> {
    let status = fs::read(format!("/proc/{}/task/{}/status", record.pid, record.tid)).ok()?;
    let status = String::from_utf8_lossy(&status);
    let counts = status.lines().filter_map(|line| {
        line.split_once("voluntary_ctxt_switches:")?.1.trim().parse::<u64>().ok()
    });
    Some(counts.sum::<u64>() == record.switches && !status.contains("\nState:\tR"))
}
