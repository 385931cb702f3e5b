//! Which frames of a section's stack matter.
//!
//! A stack is taken inside the tracer, often inside a lock function or a timer interrupt. None of
//! those is what held the CPU.

use holdup_model::{FrameRole, Hold, Name, Nanos, Sampled, Section, StackId, Stacks, Tid};

use crate::waker::{is, kernel_functions};

/// They turn things off and on, or switch threads, on their caller's behalf.
const HELPERS: &[&str] = &[
    "_raw_",
    "__raw_",
    "raw_spin_",
    "rt_spin_",
    "preempt_count_",
    "preempt_latency_",
    "class_preempt_",
    "class_irq",
    "preempt_schedule",
    "__schedule",
    "__cond_resched",
    "migrate_enable",
    "__local_bh_",
    "native_irq_",
    "native_restore_fl",
    "irqentry_exit",
    "asm_fred_",
    "fred_entry_",
    "arch_local_irq_",
];
/// They read a clock or wait on one. What they call differs from build to build, and is a helper too.
const CLOCKS: &[&str] = &[
    "ktime_get",
    "sched_clock",
    "local_clock",
    "trace_clock",
    "__delay",
    "__udelay",
    "__const_udelay",
];
/// A tail call or a missing frame pointer can leave these in a stack without one of `CLOCKS`.
const PARTS_OF_CLOCKS: &[&str] = &[
    "tk_clock_read",
    "timekeeping_get_ns",
    "timekeeping_cycles_to_ns",
    "read_tsc",
    "read_hpet",
    "acpi_pm_read",
    "kvm_clock_",
    "pvclock_",
    "native_sched_clock",
    "delay_",
    "arch_counter_",
    "arch_timer_read",
];
/// On the way out of an interrupt, where interrupts come back on before the code beneath resumes.
const IRQ_EXITS: &[&str] = &[
    "preempt_schedule_irq",
    "irqentry_exit",
    "raw_irqentry_exit",
    "exit_to_user_mode",
    "handle_softirqs",
    "__do_softirq",
    "irq_exit",
    "__irq_exit",
    "sysvec_",
    "common_interrupt",
    "arm64_preempt_schedule_irq",
    "do_softirq",
    "____do_softirq",
    "call_on_irq_stack",
];

/// On arm64 these lie between an interrupt's entry and the code that it interrupted.
const VECTORS: &[&str] = &["el1h_64_", "el0t_", "__el0_irq_handler"];

/// The latency tracers' own hooks, besides those that are in every tracer's stacks.
const HOOKS: &[&str] = &[
    "time_hardirqs_",
    "__trace_hardirqs_",
    "lockdep_hardirqs_",
    "start_critical_timing",
    "stop_critical_timing",
    "check_critical_timing",
    "irqsoff_tracer_call",
    "wakeup_tracer_call",
];

/// Whether an entry under this name marks a moment, and says nothing of what ran after it.
pub(super) fn is_tracers_hook(function: &Name) -> bool {
    FrameRole::Tracer.has(function.as_str()) || is(function, HOOKS)
}

/// A section can end inside a helper that one of our hooks called.
fn is_tracer(function: &Name) -> bool {
    is_tracers_hook(function) || FrameRole::Bpf.has(function.as_str())
}

fn is_irq_entry(function: &Name) -> bool {
    FrameRole::IrqEntry.has(function.as_str())
}

pub(super) fn is_helper(function: &Name) -> bool {
    [HELPERS, CLOCKS, PARTS_OF_CLOCKS].iter().any(|prefixes| is(function, prefixes))
        || is_tracer(function)
        || function.as_str() == "schedule"
}

fn without_innermost(stacks: &Stacks, stack: StackId, count: usize) -> StackId {
    (0..count).fold(stack, |stack, _| stacks.split(stack).map_or(StackId::EMPTY, |node| node.0))
}

pub(super) fn without_tracer(stacks: &Stacks, stack: StackId) -> StackId {
    let functions = kernel_functions(stacks, stack);
    let is_own = |function: &&Name| function.as_str().is_empty() || is_tracer(function);
    without_innermost(stacks, stack, functions.iter().take_while(is_own).count())
}

/// An interrupt that landed in a clock is no part of it.
fn without_inside_of_clock(stacks: &Stacks, stack: StackId) -> StackId {
    let functions = kernel_functions(stacks, stack);
    let context = functions.split(is_irq_entry).next().unwrap_or_default();
    without_innermost(stacks, stack, context.iter().rposition(|it| is(it, CLOCKS)).unwrap_or(0))
}

/// The innermost function that acted for itself.
pub(crate) fn culprit(stacks: &Stacks, stack: StackId) -> Option<Name> {
    // An interrupt that lands just as preemption comes back on makes the switch on its way out.
    let functions = kernel_functions(stacks, stack);
    let mut innermost = functions.iter().take_while(|it| is_helper(it) || is(it, IRQ_EXITS));
    let is_preempted = innermost.any(|it| it.as_str().ends_with("preempt_schedule_irq"));
    let beneath = interrupted(stacks, stack).filter(|&it| is_preempted && it != StackId::EMPTY);
    let stack = without_inside_of_clock(stacks, beneath.unwrap_or(stack));
    let frames = stacks.frames(stack).rev().filter(|frame| frame.location.gap.is_none());
    frames.map(|frame| frame.function().into_owned()).find(|function| !is_helper(function))
}

/// What a timer interrupt found beneath it: empty for user code. `None` if the stack has no interrupt.
pub(crate) fn interrupted(stacks: &Stacks, stack: StackId) -> Option<StackId> {
    let functions = kernel_functions(stacks, stack);
    let entry = |from: usize| functions[from..].iter().position(is_irq_entry);
    let beneath = |entry: usize| {
        entry + 1 + functions[entry + 1..].iter().take_while(|it| is(it, VECTORS)).count()
    };
    let mut depth = beneath(entry(0)?);
    // Another interrupt that was waiting too may have got in first.
    while let Some(next) = entry(depth)
        && functions[depth..depth + next].iter().all(|function| is(function, IRQ_EXITS))
    {
        depth = beneath(depth + next);
    }
    Some(without_innermost(stacks, stack, depth))
}

/// The callers that were on the stack for two thirds of the time. One sample alone could be anywhere.
fn prevailing(stacks: &Stacks, samples: &[(Nanos, StackId)]) -> Option<StackId> {
    let mut reached = Nanos::ZERO;
    let mut weighed = Vec::new();
    for &(at, stack) in samples {
        let weight = at - std::mem::replace(&mut reached, at);
        if let Some(stack) = interrupted(stacks, stack) {
            let mut path = kernel_functions(stacks, stack);
            path.reverse();
            weighed.push((weight, path, stack));
        }
    }
    let total: Nanos = weighed.iter().map(|sample| sample.0).sum();
    let prevails = |callers: &[Name]| {
        let agreeing = weighed.iter().filter(|sample| sample.1.starts_with(callers));
        agreeing.map(|sample| sample.0).sum::<Nanos>().0 >= total.0 - total.0 / 3
    };
    let candidates = weighed.iter().map(|(_, path, stack)| {
        let depth = (1..=path.len()).take_while(|&depth| prevails(&path[..depth])).count();
        (depth, without_innermost(stacks, *stack, path.len() - depth))
    });
    candidates.max_by_key(|candidate| candidate.0).map(|candidate| candidate.1)
}

/// Gives a section that the timer saw the stack of the interrupted code, and sets it apart if that
/// was user code or the idle loop.
pub fn place_tick(stacks: &Stacks, sampled: Sampled) -> Section {
    let tick = sampled.section;
    let usual = prevailing(stacks, &sampled.samples).filter(|&stack| stack != StackId::EMPTY);
    let Some(stack) = usual.or_else(|| interrupted(stacks, tick.stack)) else { return tick };
    let in_handler = || kernel_functions(stacks, stack).iter().any(is_irq_entry);
    let hold = match tick.hold {
        // The collector timed an interrupt handler that accounts for the delay.
        known if tick.ended_at.is_some() => known,
        _ if stack == StackId::EMPTY => Hold::Stolen,
        _ if tick.tid == Tid::IDLE && !in_handler() => Hold::Idle,
        known => known,
    };
    Section { hold, stack, ..tick }
}

#[cfg(test)]
mod tests {
    use holdup_model::{Location, Space};

    use super::*;

    const TICK: &str =
        "asm_sysvec_apic_timer_interrupt sysvec_apic_timer_interrupt hrtimer_interrupt";

    fn tick(stacks: &mut Stacks, frames: &str) -> StackId {
        let frames = format!("{frames} {TICK}");
        stacks.add(frames.split_whitespace().map(|f| Location::named(Space::Kernel, f.into())))
    }

    fn placed(tid: u32, frames: &str) -> (Hold, Option<String>) {
        let mut stacks = Stacks::default();
        let section =
            Section { tid: Tid(tid), stack: tick(&mut stacks, frames), ..Section::default() };
        let section = place_tick(&stacks, Sampled { section, samples: Vec::new() });
        (section.hold, culprit(&stacks, section.stack).map(|name| name.to_string()))
    }

    #[test]
    fn a_held_reschedule_is_blamed_on_what_ran_for_most_of_it() {
        let mut stacks = Stacks::default();
        let samples = [(40, "sys scan read"), (90, "sys scan compare"), (100, "sys exit_work")];
        let samples = samples.map(|(at, frames)| (Nanos(at), tick(&mut stacks, frames)));
        let stack = prevailing(&stacks, &samples).unwrap();
        assert_eq!(culprit(&stacks, stack), Some("scan".into()));
    }

    #[test]
    fn a_late_tick_blames_the_code_that_let_it_in() {
        let blamed = (Hold::IrqsOff, Some("flush".to_owned()));
        assert_eq!(placed(7, "vfs_write flush _raw_spin_unlock_irqrestore"), blamed);
        let second = "flush asm_sysvec_reschedule_ipi irqentry_exit preempt_schedule_irq";
        assert_eq!(placed(7, second), blamed);
        let softirq = "do_idle asm_common_interrupt irq_exit_rcu handle_softirqs flush";
        assert_eq!(placed(0, softirq), blamed);
    }

    #[test]
    fn whatever_a_clock_calls_is_blamed_on_its_reader() {
        let blamed = (Hold::IrqsOff, Some("poll_chip".to_owned()));
        assert_eq!(placed(7, "poll_chip ktime_get_mono_fast_ns tk_clock_read"), blamed);
        assert_eq!(placed(7, "poll_chip ktime_get vendor_counter readl"), blamed);
        assert_eq!(placed(7, "poll_chip __const_udelay vendor_delay sched_clock"), blamed);
        assert_eq!(placed(7, "poll_chip tk_clock_read"), blamed);
        assert_eq!(placed(7, "other ktime_get asm_common_interrupt poll_chip"), blamed);
    }

    #[test]
    fn a_switch_on_the_way_out_of_an_interrupt_is_blamed_on_the_code_beneath() {
        let mut stacks = Stacks::default();
        let frames = "flush asm_sysvec_apic_timer_interrupt sysvec_apic_timer_interrupt \
            irqentry_exit raw_irqentry_exit_cond_resched preempt_schedule_irq __schedule";
        let frames = frames.split_whitespace().map(|f| Location::named(Space::Kernel, f.into()));
        let stack = stacks.add(frames);
        assert_eq!(culprit(&stacks, stack), Some("flush".into()));
    }

    #[test]
    fn user_code_and_the_idle_loop_are_set_apart() {
        assert_eq!(placed(7, "").0, Hold::Stolen);
        assert_eq!(placed(7, "asm_common_interrupt irq_exit_rcu __do_softirq").0, Hold::Stolen);
        assert_eq!(placed(0, "do_idle default_idle native_safe_halt").0, Hold::Idle);
    }
}
