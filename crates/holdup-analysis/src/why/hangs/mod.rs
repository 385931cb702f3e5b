//! The threads that are blocked at the end, who holds each of them up, and the deadlocks among them.

mod deadlocks;
mod evidence;
mod finding;
mod idleness;
mod parties;

use std::sync::Arc;

use holdup_model::{Nanos, ObjectKind, Stacks, Tid};
use rustc_hash::FxHashSet;

pub use self::finding::{Activity, Deadlock, Hang, Held, Party, Suspicion};
use self::parties::Parties;
use super::WaitedOn;
use super::frames::own_part;
use super::ledger::On;
use super::walk::Walker;
use crate::sched::{Span, State, ThreadId, Wake};

/// A convoy of thousands would otherwise be repeated for each of its members.
const LONGEST_CHAIN: usize = 16;

/// `threads` are those that count at the end of `span`. `subjects` comes with whether they are a guess.
pub(super) fn find(
    walker: &Walker<'_>,
    threads: &[ThreadId],
    (subjects, guessed): (&[ThreadId], bool),
    span: Span,
    stacks: &Stacks,
) -> (Vec<Hang>, Vec<Deadlock>) {
    let schedule = walker.schedule;
    // The look says nothing about an earlier moment.
    let is_the_end = schedule.span.is_some_and(|traced| traced.end == span.end);
    let parties = if is_the_end {
        Parties::new(walker, subjects, span.end, stacks)
    } else {
        Parties::default()
    };
    let subjects: FxHashSet<_> = subjects.iter().copied().collect();
    let with_holders = |&id: &ThreadId| {
        let mut hang = blocked(walker, id, span, stacks)?;
        hang.is_subject = subjects.contains(&id);
        if let Some(&place) = parties.places.get(&id) {
            add_holders(&mut hang, place, &parties, stacks);
        }
        Some(hang)
    };
    let mut hangs: Vec<_> = threads.iter().filter_map(with_holders).collect();
    let holders = |is_wanted: fn(&&Hang) -> bool| -> FxHashSet<Tid> {
        let chains = hangs.iter().filter(is_wanted).flat_map(|hang| hang.chain.iter().skip(1));
        chains.map(|party| party.tid).collect()
    };
    let (of_subjects, of_any) =
        (holders(|hang| hang.is_subject), holders(|hang| hang.suspicion != Suspicion::Idle));
    let processes: FxHashSet<_> =
        subjects.iter().map(|&id| schedule.roster.thread(id).pid).collect();
    for hang in &mut hangs {
        hang.is_related =
            guessed || processes.contains(&hang.pid) || of_subjects.contains(&hang.tid);
        if of_any.contains(&hang.tid) {
            hang.suspicion = hang.suspicion.min(Suspicion::Other);
        }
    }
    hangs.sort_by_key(Hang::rank);
    (hangs, parties.deadlocks)
}

/// The thread's wait as the trace has it, if it is in one at the end of `span`.
fn blocked(walker: &Walker<'_>, id: ThreadId, span: Span, stacks: &Stacks) -> Option<Hang> {
    let (schedule, last_moment) =
        (walker.schedule, Span { start: span.end - Nanos(1), end: span.end });
    let (whole, segment) = schedule.whole_during(id, last_moment).last()?;
    let State::Blocked(state, wake) = segment.state else { return None };
    let (pending, thread) =
        (*schedule.roster.wake(wake) == Wake::Pending, schedule.roster.thread(id));
    let object =
        segment.object.and_then(|id| walker.objects.describe(On::Object(id), segment.stack));
    let on = object.map(|(kind, name)| WaitedOn::whole(kind, name));
    let activity = idleness::activity(walker, state, on.as_ref(), None, segment.stack, stacks);
    (whole.end > span.end || pending && whole.end == span.end).then(|| Hang {
        comm: schedule.roster.name(thread.name_at(span.end)).clone(),
        tid: thread.tid,
        pid: thread.pid,
        state,
        length: span.end - whole.start.max(span.start),
        throughout: whole.start <= span.start
            || schedule.life(id).is_some_and(|life| life.start == whole.start),
        command: segment.command.map(|id| schedule.roster.command(id).clone()),
        suspicion: suspicion(activity, on.as_ref()),
        on,
        stack: segment.stack,
        is_subject: false,
        is_related: false,
        holders: Vec::new(),
        chain: Vec::new(),
        comes_back_to: None,
    })
}

fn suspicion(activity: Activity, on: Option<&WaitedOn>) -> Suspicion {
    match (activity, on.map(|on| on.kind)) {
        (Activity::Stopped, _) => Suspicion::Stopped,
        (Activity::Uninterruptible, _) => Suspicion::Uninterruptible,
        (Activity::Idle | Activity::Sleeping, _) => Suspicion::Idle,
        (_, Some(ObjectKind::Lock | ObjectKind::Gil)) => Suspicion::Lock,
        (_, None | Some(ObjectKind::Futex | ObjectKind::Condition)) => Suspicion::Other,
        _ => Suspicion::Held,
    }
}

fn add_holders(hang: &mut Hang, place: usize, parties: &Parties, stacks: &Stacks) {
    let (own, party) = (&parties.all[place], |place: usize| Arc::clone(&parties.all[place]));
    // A wait with a timeout may have been taken up again since the end.
    let is_renewed =
        own.can_time_out && own_part(stacks, own.stack) == own_part(stacks, hang.stack);
    if own.stack != hang.stack && !is_renewed || own.activity == Activity::Running {
        return;
    }
    let mut chain = vec![place];
    while let Some(&next) = chain.last().and_then(|&last| parties.holders[last].first()) {
        if chain.contains(&next) {
            hang.comes_back_to = Some(party(next));
        }
        if hang.comes_back_to.is_some() || chain.len() == LONGEST_CHAIN {
            break;
        }
        chain.push(next);
    }
    hang.on = own.on.clone().or(hang.on.take());
    hang.holders = parties.holders[place].iter().copied().map(party).collect();
    hang.chain = chain.into_iter().map(party).collect();
    let is_abandoned =
        |it: &Arc<Party>| it.inherited_from.is_some() || matches!(it.held, Held::Absent(_));
    hang.suspicion = match suspicion(own.activity, hang.on.as_ref()) {
        _ if own.is_deadlocked => Suspicion::Deadlocked,
        _ if parties.stuck[place] => Suspicion::BehindDeadlock,
        Suspicion::Idle => Suspicion::Idle,
        _ if hang.chain.iter().any(is_abandoned) => Suspicion::Abandoned,
        _ if hang.chain.iter().any(|it| it.activity == Activity::Stopped) => Suspicion::Stopped,
        Suspicion::Held
            if hang.on.as_ref().is_some_and(|on| on.kind == ObjectKind::File)
                && !hang.holders.is_empty() =>
        {
            Suspicion::Lock
        }
        plain => plain,
    };
}
