//! Time off the CPU, summed by sleeper's and waker's stack: offwake's view, from scheduler events.
//!
//! Memory grows with the number of distinct stacks, not with the length of the trace.

use holdup_model::{
    Event, Nanos, ObjectKind, Profile, Sink, StackId, Stacks, Unit, WaitEnd, Waker, WeightedStack,
};
use rustc_hash::FxHashMap;

use super::roster::{NameId, ThreadId, Wake, WakeId};
use super::{Span, State, Tracker};
use crate::waker;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    thread: ThreadId,
    /// What it was called then.
    name: NameId,
    stack: StackId,
    /// A thread that was preempted has none.
    wake: Option<WakeId>,
}

pub struct OffCpu {
    /// Smallest first.
    pub profile: Profile,
    /// The waiting that is left out because events are missing.
    pub unpaired: Nanos,
    /// How many of those events the trace does not count itself.
    pub uncounted: u64,
}

pub struct BlockedTime {
    tracker: Tracker,
    window: Span,
    /// What woke each thread that has not run since. Its wait for a CPU counts with that wait.
    woken: Vec<Option<WakeId>>,
    sums: FxHashMap<Key, (Nanos, u64)>,
    unpaired: Nanos,
}

impl BlockedTime {
    /// Waits are clipped to the window.
    pub fn new(window: Span) -> Self {
        Self {
            tracker: Tracker::default(),
            window,
            woken: Vec::new(),
            sums: FxHashMap::default(),
            unpaired: Nanos::ZERO,
        }
    }

    pub fn finish(mut self, stacks: &mut Stacks) -> OffCpu {
        self.tracker.finish();
        self.collect();
        let roster = &self.tracker.roster;
        let comm = |name| roster.name(name).clone();
        let label = |comm: &str| Waker { comm: comm.into(), tid: None, stack: StackId::EMPTY };
        let mut waker = |wake: Option<WakeId>| match wake.map(|wake| roster.wake(wake)) {
            None => label(WaitEnd::PREEMPTED),
            Some(Wake::Pending) => label(WaitEnd::OPEN),
            Some(Wake::Unseen) => label(WaitEnd::UNSEEN),
            Some(&Wake::By { thread, name, ref context, stack, .. }) => {
                let on_cpu =
                    Waker { comm: comm(name), tid: Some(roster.thread(thread).tid), stack };
                waker::attribute(stacks, on_cpu, context)
            }
        };
        let mut sums: Vec<_> = self.sums.into_iter().collect();
        sums.sort_unstable();
        let mut merged = indexmap::IndexMap::<_, (Nanos, u64)>::new();
        for (Key { thread, name, stack, wake }, (time, count)) in sums {
            let sum = merged.entry((thread, name, stack, waker(wake))).or_default();
            *sum = (sum.0 + time, sum.1 + count);
        }
        let row =
            |((thread, name, stack, waker), (time, count)): (_, (Nanos, u64))| WeightedStack {
                value: time.0,
                count: Some(count),
                comm: comm(name),
                tid: Some(roster.thread(thread).tid),
                stack,
                waker: Some(waker),
            };
        let mut rows: Vec<_> = merged.into_iter().map(row).collect();
        rows.sort_by_key(|row| row.value);
        let profile = Profile { unit: Unit::Nanoseconds, rows };
        OffCpu { profile, unpaired: self.unpaired, uncounted: self.tracker.uncounted }
    }

    fn collect(&mut self) {
        self.woken.resize(self.tracker.open.len(), None);
        for &(thread, ref stretch) in &self.tracker.ended {
            let (roster, segment) = (&self.tracker.roster, stretch.segment);
            let kind = segment.object.map(|id| roster.object(id).object.kind);
            let (wake, starts_a_wait) = match segment.state {
                // The thread has exited, and only stands for its process.
                _ if kind == Some(ObjectKind::OtherThreads) => continue,
                State::Running => {
                    self.woken[thread.index()] = None;
                    continue;
                }
                State::Blocked(_, wake) => {
                    self.woken[thread.index()] = Some(wake);
                    (Some(wake), true)
                }
                State::Runnable(_) => {
                    let wake = self.woken[thread.index()].take();
                    (wake, wake.is_none())
                }
            };
            let Some(span) = stretch.span.overlap(self.window) else { continue };
            let born = roster.thread(thread).birth.map(|birth| birth.1);
            if segment.suspect {
                self.unpaired += span.length();
            } else if born != Some(stretch.span.start) || wake.is_some() {
                let name = roster.thread(thread).last_name();
                let key = Key { thread, name, stack: segment.stack, wake };
                let sum = match self.sums.get_mut(&key) {
                    Some(sum) => sum,
                    None => self.sums.entry(key).or_default(),
                };
                *sum = (sum.0 + span.length(), sum.1 + u64::from(starts_a_wait));
            }
        }
        self.tracker.ended.clear();
    }
}

impl Sink for BlockedTime {
    fn event(&mut self, event: &Event, _: &Stacks) {
        self.tracker.event(event);
        self.collect();
    }
}
