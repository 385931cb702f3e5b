//! Notices a long stall while the events still flow, for the flight recorder.
//!
//! A stall is what it is in the report: a subject's stay under the function, or else off the CPU.

use holdup_model::{Event, EventKind, Name, Nanos, Sink, Stacks, Tid, Timestamp};
use rustc_hash::FxHashMap;

use super::Query;
use super::frames::{self, Marked};
use super::subject::names_match;
use crate::sched::{Phase, State, ThreadId, ThreadStates};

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
    states: ThreadStates,
    under: Marked,
    /// With the name that the thread had then.
    stalled_since: FxHashMap<Tid, (Timestamp, Name)>,
    fired: Option<Fired>,
    /// Whether any thread was ever seen to stall, however briefly.
    pub has_matched: bool,
}

impl Trigger {
    /// Fires for a stall longer than the query's minimum.
    pub fn new(query: Query) -> Self {
        Self {
            query,
            states: ThreadStates::default(),
            under: Marked::default(),
            stalled_since: FxHashMap::default(),
            fired: None,
            has_matched: false,
        }
    }

    /// For when the stacks have new names, or a new table.
    pub fn forget_stacks(&mut self) {
        self.under = Marked::default();
    }

    /// The first stall that was too long.
    ///
    /// Its end shows its cause, so one that goes on counts only when it has lasted for `patience`.
    pub fn fired(&self, now: Timestamp, patience: Nanos) -> Option<Fired> {
        let overdue = |(&tid, (since, comm)): (&Tid, &(Timestamp, Name))| {
            let length = now - *since;
            (length > patience.max(self.query.min)).then(|| Fired {
                comm: comm.clone(),
                tid,
                length,
                at: now,
            })
        };
        self.fired.clone().or_else(|| self.stalled_since.iter().find_map(overdue))
    }

    /// Without a name, a function or a subject of the trace's own, any thread will do.
    fn is_subject(&self, id: ThreadId) -> bool {
        let tracker = &self.states.tracker;
        let thread = tracker.roster.thread(id);
        match &self.query.thread {
            Some(wanted) => {
                names_match(tracker.roster.name(thread.last_name()), wanted)
                    || wanted.parse() == Ok(thread.tid.0)
            }
            None => self.query.within.is_some() || tracker.subject.is_none_or(|only| only == id),
        }
    }

    fn observe(&mut self, id: ThreadId, time: Timestamp, stalled: bool) {
        let roster = &self.states.tracker.roster;
        let thread = roster.thread(id);
        if stalled && self.is_subject(id) {
            let start = || (time, roster.name(thread.last_name()).clone());
            self.stalled_since.entry(thread.tid).or_insert_with(start);
            self.has_matched = true;
        } else if let Some((since, comm)) = self.stalled_since.remove(&thread.tid)
            && time - since > self.query.min
            && self.fired.is_none()
        {
            self.fired = Some(Fired { comm, tid: thread.tid, length: time - since, at: time });
        }
    }

    /// The thread has just left the CPU, or been found off it.
    fn observe_leaving(&mut self, id: ThreadId) {
        let open = self.states.tracker.open[id.index()];
        let stalled = match open.phase {
            Phase::Untraced | Phase::Running => return,
            Phase::Gone => false,
            Phase::Runnable(_) | Phase::Blocked(..) => {
                self.query.within.is_none() || self.under.has(open.stack)
            }
        };
        self.observe(id, open.since, stalled);
    }
}

impl Sink for Trigger {
    fn event(&mut self, event: &Event, stacks: &Stacks) {
        if let Some(function) = &self.query.within {
            self.under.update(stacks, |location| frames::calls(location, function));
        }
        let within = self.query.within.is_some();
        let thread = self.states.track(event);
        for index in 0..self.states.tracker.ended.len() {
            let tracker = &self.states.tracker;
            let (id, stretch) = tracker.ended[index];
            if stretch.segment.suspect {
                self.stalled_since.remove(&tracker.roster.thread(id).tid);
            }
            if stretch.segment.state == State::Running {
                self.observe_leaving(id);
            } else if !within && tracker.open[id.index()].phase == Phase::Running {
                self.observe(id, stretch.span.end, false);
            }
        }
        match event.kind {
            EventKind::Lost { .. } => self.stalled_since.clear(),
            EventKind::Traced { .. } => self.observe_leaving(thread),
            EventKind::Sample { stack, .. } if within && stacks.gap(stack).is_none() => {
                self.observe(thread, event.time, self.under.has(stack));
            }
            _ => {}
        }
    }
}
