//! The findings of several traces as one.

use std::cmp::Reverse;

use holdup_model::Stacks;
use indexmap::IndexMap;
use indexmap::map::Entry;

use super::{Cause, CauseKind, Hang, WaitedOn, Why, frames};

impl Why {
    /// Both must use these stacks. The result has no timeline, and keeps this one's times.
    pub fn merge(&mut self, other: Self, stacks: &Stacks) {
        self.traces += other.traces;
        self.guessed |= other.guessed;
        self.shortened |= other.shortened;
        self.lacks_details |= other.lacks_details;
        self.sleepers += other.sleepers;
        self.uncounted += other.uncounted;
        self.stall_count += other.stall_count;
        self.longest = self.longest.max(other.longest);
        self.subjects.clear();
        self.profile.rows.extend(other.profile.rows);
        self.threads.extend(other.threads);
        self.threads.sort_by_key(|thread| (!thread.is_subject, Reverse(thread.wall())));
        self.hangs.extend(other.hangs);
        self.hangs.sort_by_key(Hang::rank);
        self.deadlocks.extend(other.deadlocks);
        self.stalls.extend(other.stalls);
        self.stalls.sort_by_key(|stall| Reverse(stall.span.length()));
        self.stalls.truncate(self.query.stalls);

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
    let object = cause.end().on.as_ref().map(|on| {
        let stands_alone = on.part.is_none() && on.has_lasting_name();
        (on.kind, stands_alone.then(|| on.name.clone()))
    });
    (
        via,
        (cause.kind, cause.detail, cause.idle),
        cause.by.as_ref().map(|by| by.comm.clone()),
        place,
        object,
    )
}

fn absorb(cause: &mut Cause, other: Cause) {
    for (link, other_link) in cause.chain.iter_mut().zip(other.chain) {
        link.tid = None;
        link.command.take_if(|command| Some(&*command) != other_link.command.as_ref());
        let with_part = |on: WaitedOn, all| WaitedOn { part: on.part.or(Some(all)), ..on };
        let sides = [
            link.on.take().map(|on| with_part(on, cause.time)),
            other_link.on.map(|on| with_part(on, other.time)),
        ];
        link.on = sides.into_iter().flatten().reduce(both_objects);
        if let Some(on) = &mut link.on {
            on.part.take_if(|part| *part == cause.time + other.time);
        }
    }
    cause.time += other.time;
    cause.inferred |= other.inferred;
    cause.timeouts += other.timeouts;
    cause.runs = cause.runs.zip(other.runs).map(|(one, other)| one + other);
    for (function, time) in other.hottest {
        match cause.hottest.iter_mut().find(|known| known.0 == function) {
            Some(known) => known.1 += time,
            None => cause.hottest.push((function, time)),
        }
    }
    cause.hottest.sort_by_key(|hot| Reverse(hot.1));
}

/// Each side knows only its own heaviest object, so the result's counts are the least that is certain.
fn both_objects(one: WaitedOn, other: WaitedOn) -> WaitedOn {
    let others = one.others.max(other.others);
    if (one.kind, &one.name) == (other.kind, &other.name) {
        WaitedOn { part: one.part.zip(other.part).map(|(a, b)| a + b), others, ..one }
    } else {
        WaitedOn { others: others.max(1), ..std::cmp::max_by_key(one, other, |on| on.part) }
    }
}
