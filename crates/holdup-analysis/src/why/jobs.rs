//! Waits for children that run side by side, as in a parallel build.
//!
//! `make` wakes whenever any job ends. But if a job that was already running ends later, and `make`
//! waits for that too, then the earlier job held up nothing: its wait belongs to the later one.
//!
//! That holds only for a job that went its own way. One that was killed, or that waited for a
//! thread outside its own family, may have been waiting for the others all along.

use holdup_model::{Stacks, TaskState, Timestamp};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::{self, Marked};
use crate::sched::{Origin, Schedule, Span, State, ThreadId, WakeId};

/// Families are followed through this many generations.
const GENERATIONS: usize = 64;

/// For each such wait, by its thread and start: the wakeup by the job that it belongs to.
pub(super) type Outlasted = FxHashMap<(ThreadId, Timestamp), WakeId>;

pub(super) fn outlasted(schedule: &Schedule, origins: &[Origin], stacks: &Stacks) -> Outlasted {
    let exits = Marked::new(stacks, frames::exits);
    let job = |wake: WakeId| match origins[wake.0 as usize] {
        Origin::Thread { thread, stack } if exits.has(stack) => {
            schedule.roster.thread(thread).birth.map(|(parent, born)| (thread, parent, born))
        }
        _ => None,
    };
    let jobs = (0..origins.len() as u32).filter_map(|wake| job(WakeId(wake)));
    let parents: FxHashSet<_> = jobs.map(|(_, parent, _)| parent).collect();
    let mut outlasted = Outlasted::default();
    if parents.is_empty() {
        return outlasted;
    }
    let dependent = dependent(schedule, origins);
    for parent in parents {
        let waits = schedule.life(parent).during(Span::ALL).filter_map(|(span, segment)| {
            let State::Blocked(_, wake) = segment.state else { return None };
            let (child, _, born) = job(wake).filter(|job| job.1 == parent && !segment.suspect)?;
            Some((span.start, wake, child, born))
        });
        let mut later: Option<(WakeId, Timestamp)> = None;
        for (start, wake, child, born) in waits.collect::<Vec<_>>().into_iter().rev() {
            match later {
                Some((wake, born)) if born <= start => _ = outlasted.insert((parent, start), wake),
                _ => later = (!dependent.contains(&child)).then_some((wake, born)),
            }
        }
    }
    outlasted
}

/// The threads in whose families somebody waited for a traced thread outside the family.
fn dependent(schedule: &Schedule, origins: &[Origin]) -> FxHashSet<ThreadId> {
    let mut pairs = FxHashSet::default();
    for id in schedule.roster.ids() {
        for (_, segment) in schedule.life(id).during(Span::ALL) {
            // The other waits are for the kernel's own locks, which any two jobs may share.
            if let State::Blocked(TaskState::Sleeping, wake) = segment.state
                && let Origin::Thread { thread, .. } = origins[wake.0 as usize]
                && schedule.life(thread).span().is_some()
            {
                pairs.insert((id, thread));
            }
        }
    }
    let line = |id| {
        let parent = |&id: &ThreadId| Some(schedule.roster.thread(id).birth?.0);
        std::iter::successors(Some(id), parent).take(GENERATIONS)
    };
    let outside =
        |(waiter, waker)| line(waiter).take_while(move |&head| line(waker).all(|id| id != head));
    pairs.into_iter().flat_map(outside).collect()
}
