//! Waits for children that run side by side, as in a parallel build.
//!
//! `make` wakes whenever any job ends. But if a job that was already running ends later, and `make`
//! waits for that too, then the earlier job held up nothing: its wait belongs to the later one.
//!
//! That holds only for a job that went its own way. One that was killed, or that waited for a
//! thread outside its own family, may have been waiting for the others all along.

use holdup_model::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::sched::{Origin, Schedule, Span, ThreadId, WakeId};

/// Families are followed through this many generations.
const GENERATIONS: usize = 64;

/// For each parent, latest first: each such wait, and the wakeup by the job that it belongs to.
#[derive(Default)]
pub(super) struct Outlasted(FxHashMap<ThreadId, Vec<(Span, WakeId)>>);

impl Outlasted {
    /// For the parent's wait that `time` lies in.
    pub fn later_job(&self, parent: ThreadId, time: Timestamp) -> Option<WakeId> {
        let waits = self.0.get(&parent)?;
        let (span, wake) = waits.get(waits.partition_point(|wait| wait.0.start > time))?;
        (time < span.end).then_some(*wake)
    }
}

pub(super) fn outlasted(schedule: &Schedule, origins: &[Origin]) -> Outlasted {
    let job = |&(span, wake): &(Span, WakeId)| match origins[wake.0 as usize] {
        Origin::Thread { thread, .. } => {
            Some((span, wake, thread, schedule.roster.thread(thread).birth?.1))
        }
        _ => None,
    };
    let mut outlasted = Outlasted::default();
    let dependent = dependent(schedule, origins);
    for (&parent, waits) in &schedule.families.child_exits {
        let mut later: Option<(WakeId, Timestamp)> = None;
        for (span, wake, child, born) in waits.iter().rev().filter_map(job) {
            match later {
                Some((wake, born)) if born <= span.start => {
                    outlasted.0.entry(parent).or_default().push((span, wake))
                }
                _ => later = (!dependent.contains(&child)).then_some((wake, born)),
            }
        }
    }
    outlasted
}

/// The threads in whose families somebody waited for a traced thread outside the family.
fn dependent(schedule: &Schedule, origins: &[Origin]) -> FxHashSet<ThreadId> {
    let pair = |&(waiter, wake): &(ThreadId, WakeId)| match origins[wake.0 as usize] {
        Origin::Thread { thread, .. } => schedule.life(thread).map(|_| (waiter, thread)),
        _ => None,
    };
    let pairs: FxHashSet<_> = schedule.families.sleeps.iter().filter_map(pair).collect();
    let line = |id| {
        let parent = |&id: &ThreadId| Some(schedule.roster.thread(id).birth?.0);
        std::iter::successors(Some(id), parent).take(GENERATIONS)
    };
    let outside =
        |(waiter, waker)| line(waiter).take_while(move |&head| line(waker).all(|id| id != head));
    pairs.into_iter().flat_map(outside).collect()
}
