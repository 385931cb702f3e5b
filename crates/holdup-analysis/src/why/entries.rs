//! A ledger's sums, each with its kind and one exact stack.

use holdup_model::{Name, Nanos, Pid, StackId, Stacks, Waker};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::ledger::{ChainId, Ledger, Reason};
use super::walk::Walker;
use super::{CauseKind, Detail, Unknown, details};
use crate::sched::{NameId, Origin, ThreadId, WakeId};
use crate::waker::Source;

pub(super) struct Entry {
    pub chain: ChainId,
    pub time: Nanos,
    pub kind: CauseKind,
    pub detail: Option<Detail>,
    pub stack: StackId,
    pub by: Option<Waker>,
    pub by_pid: Option<Pid>,
    /// It is of the requests that the slow ones are compared with.
    pub is_typical: bool,
}

/// For each chain, a number that it shares with the chains through threads of the same names. Those
/// that start with a wait for new work, or with another request, have other numbers than the rest.
pub(super) fn routes(ledger: &Ledger) -> Vec<usize> {
    let (mut routes, mut known) = (Vec::new(), IndexSet::new());
    for hop in ledger.hops() {
        let parent = hop.parent.map(|parent| routes[parent.0 as usize]);
        routes.push(known.insert_full((parent, hop.name, hop.idle, hop.for_other)).0);
    }
    routes
}

pub(super) fn of(
    walker: &Walker<'_>,
    ledger: &Ledger,
    routes: &[usize],
    stacks: &Stacks,
) -> Vec<Entry> {
    let route = |chain: ChainId| routes[chain.0 as usize];
    let mut samples = FxHashMap::<usize, Vec<_>>::default();
    for (&(chain, stack), &count) in &ledger.samples {
        samples.entry(route(chain)).or_default().push((chain, stack, count));
    }
    let mut times: Vec<_> = ledger.times.iter().map(|(&key, &time)| (key, time)).collect();
    times.sort_unstable();
    let (mut entries, mut sampled) = (Vec::new(), IndexMap::<usize, Nanos>::new());
    for ((chain, reason), time) in times {
        if reason == Reason::Running && samples.contains_key(&route(chain)) {
            *sampled.entry(route(chain)).or_default() += time;
        } else {
            entries.push(
                Entry::running(chain, time, ledger.hop(chain).0.stack)
                    .because(reason, walker, stacks),
            );
        }
    }
    // The time is measured, and the samples only say how to share it out.
    for (route, time) in sampled {
        let mut samples = samples.remove(&route).unwrap_or_default();
        samples.sort_unstable();
        let all: u64 = samples.iter().map(|sample| sample.2).sum();
        let (mut seen, mut given) = (0, Nanos::ZERO);
        for (chain, stack, count) in samples {
            seen += count;
            let due = Nanos((u128::from(time.0) * u128::from(seen) / u128::from(all)) as u64);
            entries.push(Entry {
                detail: walker.details.of_running(stack),
                ..Entry::running(chain, due - given, stack)
            });
            given = due;
        }
    }
    entries.retain(|entry| entry.time > Nanos::ZERO);
    entries
}

fn called(comm: Name) -> Option<Waker> {
    Some(Waker { comm, tid: None, stack: StackId::EMPTY })
}

impl Entry {
    fn running(chain: ChainId, time: Nanos, stack: StackId) -> Self {
        Self {
            chain,
            time,
            kind: CauseKind::Running,
            detail: None,
            stack,
            by: None,
            by_pid: None,
            is_typical: false,
        }
    }

    fn because(self, reason: Reason, walker: &Walker<'_>, stacks: &Stacks) -> Self {
        let roster = &walker.schedule.roster;
        match reason {
            Reason::Running => self,
            Reason::Collecting => Self { detail: Some(Detail::Gc), ..self },
            Reason::Lost => Self { kind: CauseKind::Unknown(Unknown::Lost), ..self },
            Reason::Ambiguous => Self { kind: CauseKind::Unknown(Unknown::Ambiguous), ..self },
            Reason::Throttled => {
                Self { kind: CauseKind::Runnable, detail: Some(Detail::Throttled), ..self }
            }
            Reason::TimedOut => {
                Self { kind: CauseKind::Timer, detail: Some(Detail::Timeout), ..self }
            }
            Reason::Late(wake) => {
                let by = Some(details::delayer(walker.schedule, wake, stacks));
                Self { kind: CauseKind::Timer, detail: Some(Detail::Late), by, ..self }
            }
            Reason::Runnable(by) => {
                let comm = by.map_or_else(|| "[unknown]".into(), |by| roster.name(by).clone());
                Self { kind: CauseKind::Runnable, by: called(comm), ..self }
            }
            Reason::Network => Self { kind: CauseKind::Net, ..self },
            Reason::Untraced(thread) => {
                self.outside(walker, thread, roster.thread(thread).last_name(), StackId::EMPTY)
            }
            Reason::Woken(wake) => {
                Self { detail: walker.details.of_wait(self.stack), ..self }.woken(walker, wake)
            }
        }
    }

    fn woken(self, walker: &Walker<'_>, wake: WakeId) -> Self {
        let sleeps = walker.sleeps.has(self.stack) || walker.frames.java.sleeps(self.stack);
        let kind = match *walker.origin(wake) {
            _ if walker.disk_waits.has(self.stack) || self.detail == Some(Detail::DirtyPages) => {
                CauseKind::Disk
            }
            Origin::Pending | Origin::Unseen if sleeps => CauseKind::Timer,
            Origin::Pending => CauseKind::Unknown(Unknown::StillBlocked),
            Origin::Unseen => CauseKind::Unknown(Unknown::NoWakeup),
            Origin::Thread { thread, name, stack } => {
                return self.outside(walker, thread, name, stack);
            }
            Origin::Interrupt { ref source, ref label } => match source {
                Source::Timer => CauseKind::Timer,
                Source::Disk => CauseKind::Disk,
                Source::Net => CauseKind::Net,
                _ if sleeps => CauseKind::Timer,
                _ => return Self { kind: CauseKind::Irq, by: called(label.clone()), ..self },
            },
        };
        Self { kind, ..self }
    }

    fn outside(self, walker: &Walker<'_>, id: ThreadId, name: NameId, stack: StackId) -> Self {
        let (roster, thread) = (&walker.schedule.roster, walker.schedule.roster.thread(id));
        let by = Some(Waker { comm: roster.name(name).clone(), tid: Some(thread.tid), stack });
        Self { kind: CauseKind::Outside, by, by_pid: thread.pid, ..self }
    }
}
