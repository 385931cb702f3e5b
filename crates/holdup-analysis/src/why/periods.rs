//! The causes of a trace that does not end, one period after another.
//!
//! Every nanosecond of a subject's time is charged once, in one period. Only the end of a wait shows
//! its cause, so a wait that is open when a period ends is put off. The part of it that is older than
//! the horizon is charged as still blocked, since the events that could explain it are let go.

use std::hash::Hash;

use holdup_model::{Loss, Nanos, Stacks, Tid, Timestamp, WhyNote};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::ledger::Ledger;
use super::requests::ChargedRequests;
use super::walk::Walker;
use super::{Cause, Focus, Query, WhyError, causes, subject};
use crate::sched::{Schedule, Span, State, ThreadId};

/// An open wait whose time has not been charged.
#[derive(Clone, Copy)]
struct PutOff {
    since: Timestamp,
    /// The query kept it, so it is no wait for new work.
    is_kept: bool,
}

pub struct Periods {
    query: Query,
    /// All time before this has been charged, but for the waits that were put off.
    charged: Timestamp,
    put_off: FxHashMap<Tid, PutOff>,
    requests: ChargedRequests,
}

/// The time that one period was charged with.
pub struct Charged<K> {
    pub groups: Vec<(K, Vec<Cause>)>,
    /// What the causes lack.
    pub loss: Loss,
}

impl<K> Charged<K> {
    pub(super) fn of(
        walker: &Walker<'_>,
        ledgers: IndexMap<K, Ledger>,
        stacks: &mut Stacks,
    ) -> Self {
        let mut loss = Loss::default();
        if ledgers.values().any(Ledger::lacks_details) {
            loss.note(WhyNote::DetailsLeftOut);
        }
        if ledgers.values().any(Ledger::is_full) {
            loss.note(WhyNote::ChainsShortened);
        }
        let sum = |(key, ledger)| (key, causes::of(walker, &ledger, stacks));
        Self { groups: ledgers.into_iter().map(sum).collect(), loss }
    }
}

impl Periods {
    /// Without a thread's name in the query, all that have time to keep are subjects.
    pub fn new(query: Query) -> Self {
        Self {
            query,
            charged: Timestamp(0),
            put_off: FxHashMap::default(),
            requests: ChargedRequests::default(),
        }
    }

    /// Where the next period starts.
    pub fn charged(&self) -> Timestamp {
        self.charged
    }

    /// Charges the time up to the end of the schedule, which must reach back by the last call's
    /// horizon from the end of that one's. Subjects with the same `group` share their causes.
    pub fn charge<K: Eq + Hash>(
        &mut self,
        schedule: &Schedule,
        horizon: Nanos,
        mut group: impl FnMut(Tid) -> K,
        stacks: &mut Stacks,
    ) -> Result<Charged<K>, WhyError> {
        let all = schedule.span().ok_or(WhyError::Empty)?;
        let (start, earlier) = (self.charged, std::mem::take(&mut self.put_off));
        self.charged = all.end;
        if let Focus::Requests(query) = &self.query.focus {
            let period = Span { start, end: all.end };
            return Ok(self.requests.charge(schedule, query, (period, horizon), group, stacks));
        }
        let (query, tid) = (&self.query, |id| schedule.roster.thread(id).tid);
        let walker = Walker::new(schedule, &query.focus, stacks);
        let is_named =
            |id| query.thread.as_ref().is_some_and(|name| subject::is_called(schedule, id, name));
        // A worker that is stuck for longer than the horizon no longer shows that it has a loop.
        let is_stuck =
            |id| earlier.get(&tid(id)).is_some_and(|wait| wait.is_kept && wait.since <= all.start);
        let found =
            schedule.kept(&walker, all, &query.focus, |id| is_named(id) || is_stuck(id), stacks);
        let kept: IndexMap<_, _> = found
            .as_ref()
            .map_or(&[][..], |found| &found.0)
            .iter()
            .map(|(id, spans)| (*id, spans))
            .collect();

        let mut ledgers = IndexMap::<K, Ledger>::new();
        for id in schedule.roster.ids().filter(|&id| query.thread.is_none() || is_named(id)) {
            let spans = kept.get(&id).map_or(&[][..], |spans| spans);
            let is_kept = spans.last().is_some_and(|last| last.end == all.end);
            let from = earlier.get(&tid(id)).map_or(start, |wait| wait.since);
            let open = open_wait(schedule, id, all.end, is_kept);
            let until = open.map_or(all.end, |began| began.max(all.end - horizon).max(from));
            if open.is_some() {
                self.put_off.insert(tid(id), PutOff { since: until, is_kept });
            }
            let due = Span { start: from, end: until };
            let mut parts = spans.iter().filter_map(|span| span.overlap(due)).peekable();
            if parts.peek().is_some() {
                let idle = (query.focus == Focus::All).then(|| walker.idle_stacks(id, all, stacks));
                let (idle, ledger) =
                    (idle.unwrap_or_default(), ledgers.entry(group(tid(id))).or_default());
                parts.for_each(|part| walker.walk(id, &idle, part, ledger));
            }
        }
        drop(kept);
        found?;
        if let Some(wanted) = &query.thread
            && !schedule.roster.ids().any(is_named)
        {
            return Err(subject::no_thread(schedule, wanted));
        }
        Ok(Charged::of(&walker, ledgers, stacks))
    }
}

/// When the thread began the wait that is open at `end`, be it for an event or for a CPU.
fn open_wait(
    schedule: &Schedule,
    id: ThreadId,
    end: Timestamp,
    with_slices: bool,
) -> Option<Timestamp> {
    let (whole, _) = schedule.before(id, end).filter(|(_, last)| last.state != State::Running)?;
    let sliced = schedule.sliced_wait(id, whole.start).filter(|_| with_slices);
    Some(sliced.map_or(whole.start, |sliced| sliced.span.start))
}
