//! The findings of several traces as one.

use std::cmp::Reverse;

use holdup_model::Stacks;
use indexmap::IndexMap;
use indexmap::map::Entry;

use super::{Cause, CauseKind, STALLS_EXPLAINED, Why, frames};

impl Why {
    /// Both must use these stacks. The result has no timeline, and keeps this one's times.
    pub fn merge(&mut self, other: Self, stacks: &Stacks) {
        self.traces += other.traces;
        self.guessed |= other.guessed;
        self.shortened |= other.shortened;
        self.stall_count += other.stall_count;
        self.longest = self.longest.max(other.longest);
        self.subjects.clear();
        self.profile.rows.extend(other.profile.rows);
        self.threads.extend(other.threads);
        self.threads.sort_by_key(|thread| (!thread.is_subject, Reverse(thread.wall())));
        self.hangs.extend(other.hangs);
        self.hangs.sort_by_key(|hang| Reverse(hang.length));
        self.stalls.extend(other.stalls);
        self.stalls.sort_by_key(|stall| Reverse(stall.span.length()));
        self.stalls.truncate(STALLS_EXPLAINED);

        let mut causes = IndexMap::new();
        for cause in self.causes.drain(..).chain(other.causes) {
            match causes.entry(identity(&cause, stacks)) {
                Entry::Vacant(entry) => drop(entry.insert(cause)),
                Entry::Occupied(mut entry) => absorb(entry.get_mut(), cause),
            }
        }
        self.causes = causes.into_values().collect();
        self.causes.sort_by_key(|cause| Reverse(cause.time));
    }
}

/// By names alone, since the traces may be of different builds.
fn identity(cause: &Cause, stacks: &Stacks) -> impl Eq + std::hash::Hash + use<> {
    let via: Vec<_> = cause.chain.iter().map(|link| link.comm.clone()).collect();
    let frames = stacks.frames(frames::own_part(stacks, cause.end().stack));
    let place: Option<Vec<_>> = (cause.kind != CauseKind::Runnable)
        .then(|| frames.map(|frame| frame.function().into_owned()).collect());
    (via, cause.kind, cause.by.as_ref().map(|by| by.comm.clone()), place)
}

fn absorb(cause: &mut Cause, other: Cause) {
    cause.time += other.time;
    for link in &mut cause.chain {
        (link.tid, link.command) = (None, None);
    }
    for (function, time) in other.hottest {
        match cause.hottest.iter_mut().find(|known| known.0 == function) {
            Some(known) => known.1 += time,
            None => cause.hottest.push((function, time)),
        }
    }
    cause.hottest.sort_by_key(|hot| Reverse(hot.1));
}
