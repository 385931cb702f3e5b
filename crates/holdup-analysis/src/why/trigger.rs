//! Notices a long stall while the events still flow, for the flight recorder.
//!
//! A stall is what it is in the report: a subject's stay under the function, or else off the CPU.

use holdup_model::{
    Event, EventKind, Name, Nanos, Sink, StackId, Stacks, TaskState, Tid, Timestamp,
};
use rustc_hash::FxHashMap;

use super::Query;
use super::frames::{self, Marked};
use super::subject::names_match;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fired {
    pub comm: Name,
    pub tid: Tid,
    pub length: Nanos,
    /// When the stall ended, or was found to go on.
    pub at: Timestamp,
}

pub struct Trigger {
    query: Query,
    /// The trace's own subject. Without one, or a name or a function, any thread will do.
    subject: Option<Tid>,
    under: Marked,
    names: FxHashMap<Tid, Name>,
    stalled_since: FxHashMap<Tid, Timestamp>,
    fired: Option<Fired>,
    /// Whether any thread was ever seen to stall, however briefly.
    pub has_matched: bool,
}

impl Trigger {
    /// Fires for a stall longer than the query's minimum. Stacks must have their names as they come.
    pub fn new(query: Query) -> Self {
        let (under, names, stalled_since) = Default::default();
        Self { query, subject: None, under, names, stalled_since, fired: None, has_matched: false }
    }

    /// The first stall that was too long.
    ///
    /// Its end shows its cause, so one that goes on counts only when it has lasted for `patience`.
    pub fn fired(&self, now: Timestamp, patience: Nanos) -> Option<Fired> {
        let is_overdue =
            |&(_, &since): &(&Tid, &Timestamp)| now - since > patience.max(self.query.min);
        let overdue = || self.stalled_since.iter().find(is_overdue);
        self.fired.clone().or_else(|| overdue().map(|(&tid, &since)| self.stall(tid, since, now)))
    }

    fn stall(&self, tid: Tid, since: Timestamp, at: Timestamp) -> Fired {
        let comm = self.names.get(&tid).cloned().unwrap_or_default();
        Fired { comm, tid, length: at - since, at }
    }

    fn is_subject(&self, tid: Tid) -> bool {
        match &self.query.thread {
            Some(wanted) => {
                wanted.parse() == Ok(tid.0)
                    || self.names.get(&tid).is_some_and(|comm| names_match(comm, wanted))
            }
            None => self.query.within.is_some() || self.subject.is_none_or(|only| only == tid),
        }
    }

    fn observe(&mut self, tid: Tid, time: Timestamp, stalled: bool) {
        if stalled && self.is_subject(tid) {
            self.stalled_since.entry(tid).or_insert(time);
            self.has_matched = true;
        } else if let Some(since) = self.stalled_since.remove(&tid)
            && time - since > self.query.min
            && self.fired.is_none()
        {
            self.fired = Some(self.stall(tid, since, time));
        }
    }
}

impl Sink for Trigger {
    fn event(&mut self, event: &Event, stacks: &Stacks) {
        if let Some(function) = &self.query.within {
            self.under.update(stacks, |location| frames::calls(location, function));
        }
        let within = self.query.within.is_some();
        let (tid, time) = (event.tid, event.time);
        match event.kind {
            EventKind::Begin { subject } => self.subject = subject,
            EventKind::Named { ref comm, .. } => drop(self.names.insert(tid, comm.clone())),
            EventKind::Lost { .. } => self.stalled_since.clear(),
            EventKind::Switch { next, state, stack, .. } => {
                // A thread that is not traced has no stack, and its return would go unseen.
                let stalled = if within { self.under.has(stack) } else { stack != StackId::EMPTY };
                self.observe(tid, time, stalled && state != TaskState::Dead);
                if state == TaskState::Dead {
                    self.names.remove(&tid);
                }
                if !within {
                    self.observe(next, time, false);
                }
            }
            EventKind::Traced { state: Some(_), stack } => {
                self.observe(tid, time, !within || self.under.has(stack));
            }
            EventKind::Sample { stack, .. } if within && stacks.gap(stack).is_none() => {
                self.observe(tid, time, self.under.has(stack));
            }
            _ => {}
        }
    }
}
