//! Time off the CPU, summed by sleeper's and waker's stack: offwake's view, from scheduler events.
//!
//! Memory grows with the number of distinct stacks, not with the length of the trace.

use holdup_model::{
    Event, Nanos, Profile, Sink, StackId, Stacks, Unit, WaitEnd, Waker, WeightedStack,
};
use rustc_hash::FxHashMap;

use super::Span;
use super::roster::{ThreadId, Wake, WakeId};
use super::tracker::{State, Tracker};
use crate::waker;

/// The sleeper, where it slept, and what woke it unless it was preempted.
type Key = (ThreadId, StackId, Option<WakeId>);

pub struct BlockedTime {
    tracker: Tracker,
    window: Span,
    /// What woke each thread that has not run since. Its wait for a CPU counts with that wait.
    woken: FxHashMap<ThreadId, WakeId>,
    sums: FxHashMap<Key, (Nanos, u64)>,
    unpaired: Nanos,
}

impl BlockedTime {
    /// Waits are clipped to the window.
    pub fn new(window: Span) -> Self {
        let (tracker, woken, sums) = Default::default();
        Self { tracker, window, woken, sums, unpaired: Nanos::ZERO }
    }

    /// The profile, smallest first, and the waiting that is left out because events are missing.
    pub fn finish(mut self, stacks: &mut Stacks) -> (Profile, Nanos) {
        self.tracker.finish();
        self.collect();
        let roster = &self.tracker.roster;
        let comm = |id| roster.name(roster.thread(id).last_name()).clone();
        let label = |comm: &str| Waker { comm: comm.into(), tid: None, stack: StackId::EMPTY };
        let mut waker = |wake: Option<WakeId>| match wake.map(|wake| roster.wake(wake)) {
            None => label(WaitEnd::PREEMPTED),
            Some(Wake::Pending) => label(WaitEnd::OPEN),
            Some(Wake::Unseen) => label(WaitEnd::UNSEEN),
            Some(&Wake::By { thread, ref context, stack, .. }) => {
                let on_cpu =
                    Waker { comm: comm(thread), tid: Some(roster.thread(thread).tid), stack };
                waker::attribute(stacks, on_cpu, context)
            }
        };
        let mut sums: Vec<_> = self.sums.into_iter().collect();
        sums.sort_unstable();
        let mut merged = indexmap::IndexMap::<_, (Nanos, u64)>::new();
        for ((thread, stack, wake), (time, count)) in sums {
            let sum = merged.entry((thread, stack, waker(wake))).or_default();
            *sum = (sum.0 + time, sum.1 + count);
        }
        let row = |((thread, stack, waker), (time, count)): (_, (Nanos, u64))| WeightedStack {
            value: time.0,
            count: Some(count),
            comm: comm(thread),
            tid: Some(roster.thread(thread).tid),
            stack,
            waker: Some(waker),
        };
        let mut rows: Vec<_> = merged.into_iter().map(row).collect();
        rows.sort_by_key(|row| row.value);
        (Profile { unit: Unit::Nanoseconds, rows }, self.unpaired)
    }

    fn collect(&mut self) {
        for (thread, stretch) in self.tracker.ended.drain(..) {
            let (wake, starts_a_wait) = match stretch.state {
                State::Running => {
                    self.woken.remove(&thread);
                    continue;
                }
                State::Blocked(_, wake) => {
                    self.woken.insert(thread, wake);
                    (Some(wake), true)
                }
                State::Runnable(_) => {
                    let wake = self.woken.remove(&thread);
                    (wake, wake.is_none())
                }
            };
            let Some(span) = stretch.span.overlap(self.window) else { continue };
            let born = self.tracker.roster.thread(thread).birth.map(|birth| birth.1);
            if stretch.suspect {
                self.unpaired += span.length();
            } else if born != Some(stretch.span.start) || wake.is_some() {
                let sum = self.sums.entry((thread, stretch.stack, wake)).or_default();
                *sum = (sum.0 + span.length(), sum.1 + u64::from(starts_a_wait));
            }
        }
    }
}

impl Sink for BlockedTime {
    fn event(&mut self, event: &Event, _: &Stacks) {
        self.tracker.event(event);
        self.collect();
    }
}
