//! Sums of waits as weighted stacks, each with the waker that really ended it.

use holdup_model::{
    Location, Nanos, Profile, Space, StackId, Stacks, Unit, WaitEnd, Waits, Waker, WeightedStack,
};
use rustc_hash::FxHashMap;

use crate::waker;

/// Whose stacks the waits are told apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sides {
    Both,
    Sleeper,
    Waker,
}

/// The time off the CPU, by whether the thread could have run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub blocked: Nanos,
    pub preempted: Nanos,
    pub waits: u64,
}

impl Totals {
    pub fn of(waits: &[Waits]) -> Self {
        let mut totals = Self::default();
        for sum in waits {
            *if sum.end == WaitEnd::Preempted {
                &mut totals.preempted
            } else {
                &mut totals.blocked
            } += sum.time;
            totals.waits += sum.count;
        }
        totals
    }
}

/// A waker's kernel frames are always taken, to tell an interrupt by. `kernel_frames` keeps them.
pub fn profile(
    waits: Vec<Waits>,
    sides: Sides,
    kernel_frames: bool,
    stacks: &mut Stacks,
) -> Profile {
    let mut sums = FxHashMap::<_, (u64, u64)>::default();
    for sum in waits {
        let mut waker = (sides != Sides::Sleeper).then(|| waker_of(sum.end, stacks));
        if let Some(waker) = waker.as_mut().filter(|_| !kernel_frames) {
            waker.stack = user_part(stacks, waker.stack);
        }
        let stack = if sides == Sides::Waker { StackId::EMPTY } else { sum.stack };
        let stack = if sum.began_before { marked(stacks, stack) } else { stack };
        let (time, count) = sums.entry((sum.comm, sum.tid, stack, waker)).or_default();
        (*time, *count) = (*time + sum.time.0, *count + sum.count);
    }
    let row = |((comm, tid, stack, waker), (value, count))| WeightedStack {
        value,
        count: Some(count),
        comm,
        tid,
        stack,
        waker,
    };
    Profile { unit: Unit::Nanoseconds, rows: sums.into_iter().map(row).collect() }
}

/// The mark is a frame, so that it reaches every output. An empty stack has none to stand on.
fn marked(stacks: &mut Stacks, stack: StackId) -> StackId {
    let Some((_, innermost)) = stacks.split(stack) else { return stack };
    let mark = Location::named(stacks.location(innermost).space, Waits::BEGAN_BEFORE.into());
    let mark = stacks.add_location(mark);
    stacks.push(stack, mark)
}

fn waker_of(end: WaitEnd, stacks: &mut Stacks) -> Waker {
    let label = match end {
        WaitEnd::Woken(on_cpu, context) => return waker::attribute(stacks, on_cpu, &context),
        WaitEnd::Preempted => WaitEnd::PREEMPTED,
        WaitEnd::Open => WaitEnd::OPEN,
        WaitEnd::Unseen => WaitEnd::UNSEEN,
    };
    Waker { comm: label.into(), tid: None, stack: StackId::EMPTY }
}

fn user_part(stacks: &Stacks, mut stack: StackId) -> StackId {
    while let Some((callers, _)) =
        stacks.split(stack).filter(|&(_, at)| stacks.location(at).space == Space::Kernel)
    {
        stack = callers;
    }
    stack
}

#[cfg(test)]
mod tests {
    use holdup_model::{Tid, WakeContext};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_view_has_all_the_time(rows in prop::collection::vec((0..1000u64, 0..3u32, 0..3usize, 0..5usize), 0..40)) {
            let mut stacks = Stacks::default();
            let ids = ["f", "asm_sysvec_x", "g"].map(|name| stacks.add([Location::named(Space::Kernel, name.into())]));
            let waits: Vec<_> = rows.iter().map(|&(ns, tid, stack, end)| {
                let end = match ids.get(end) {
                    Some(&stack) => WaitEnd::Woken(Waker { comm: "w".into(), tid: Some(Tid(tid)), stack }, WakeContext::Task),
                    None if end == 3 => WaitEnd::Preempted,
                    None => WaitEnd::Open,
                };
                Waits { time: Nanos(ns), count: 1, comm: "s".into(), tid: Some(Tid(tid)), stack: ids[stack], end, began_before: ns % 2 == 0 }
            }).collect();
            let (totals, truth) = (Totals::of(&waits), rows.iter().map(|row| row.0).sum::<u64>());
            prop_assert_eq!((totals.blocked + totals.preempted).0, truth);
            for sides in [Sides::Both, Sides::Sleeper, Sides::Waker] {
                prop_assert_eq!(profile(waits.clone(), sides, false, &mut stacks).total(), truth);
            }
        }
    }
}
