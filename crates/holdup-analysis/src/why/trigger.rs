//! Notices a long stall while the events still flow, for the flight recorder.
//!
//! A stall is what it is in the report: a stretch of the time that the query keeps, or else a stay off the CPU.

use std::collections::VecDeque;

use holdup_model::{
    Act, Event, EventKind, Name, Nanos, ObjectKind, Sink, StackId, Stacks, TaskState, Tid,
    Timestamp,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::{self, Marked};
use super::idle::{Places, Wait, WaitFrames, WaitSort};
use super::subject::names_match;
use super::{Focus, Query};
use crate::sched::{Exchanges, Part, Phase, State, ThreadId, ThreadStates};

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
    frames: WaitFrames,
    /// With `--busy`: where each thread waits, and where of those for new work.
    places: FxHashMap<Tid, (Places, FxHashSet<StackId>)>,
    /// The threads that have been seen to wait for new work. Unlike their places, this outlasts the stacks.
    loops: FxHashSet<Tid>,
    /// With the name that the thread had then.
    stalled_since: FxHashMap<Tid, (Timestamp, Name)>,
    /// The stalls that were too long and have ended, oldest first.
    ended: VecDeque<Fired>,
    exchanges: Exchanges<()>,
    /// Who last read from a client. A request without a reply goes by that thread.
    reader: Option<(Tid, Name)>,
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
            frames: WaitFrames::default(),
            places: FxHashMap::default(),
            stalled_since: FxHashMap::default(),
            ended: VecDeque::new(),
            loops: FxHashSet::default(),
            exchanges: Exchanges::default(),
            reader: None,
            has_matched: false,
        }
    }

    /// For when the stacks have new names, or a new table.
    pub fn forget_stacks(&mut self) {
        (self.under, self.frames) = (Marked::default(), WaitFrames::default());
        self.places.clear();
    }

    /// The first stall that was too long.
    ///
    /// Its end shows its cause, so one that goes on counts only when it has lasted for `patience`.
    pub fn fired(&self, now: Timestamp, patience: Nanos) -> Option<Fired> {
        self.ended.front().cloned().or_else(|| self.overdue(now, patience).next())
    }

    /// For an owner that goes on after a stall.
    pub fn take_ended(&mut self) -> Option<Fired> {
        self.ended.pop_front()
    }

    /// The stalls that go on, and have lasted for `patience`.
    pub fn overdue(&self, now: Timestamp, patience: Nanos) -> impl Iterator<Item = Fired> {
        let overdue = move |(&tid, (since, comm)): (&Tid, &(Timestamp, Name))| {
            let length = now - *since;
            (length > patience.max(self.query.min)).then(|| Fired {
                comm: comm.clone(),
                tid,
                length,
                at: now,
            })
        };
        let oldest = self.exchanges.unanswered().map(|request| request.1).min();
        let unanswered = oldest.zip(self.reader.clone());
        let unanswered =
            unanswered.and_then(|(since, (tid, comm))| overdue((&tid, &(since, comm))));
        self.stalled_since.iter().filter_map(overdue).chain(unanswered)
    }

    /// A request counts as soon as a write makes it too long.
    fn observe_requests(&mut self, event: &Event, id: ThreadId) {
        let Focus::Requests(query) = &self.query.focus else { return };
        self.exchanges.begin(event.time);
        match &event.kind {
            EventKind::Lost { .. } => self.exchanges.note_loss(),
            EventKind::Switch { state: TaskState::Dead, .. } => {
                self.exchanges.note_death(event.tid)
            }
            EventKind::Traffic(traffic)
                if traffic.act.is_on_accepted() && query.takes(traffic.port) =>
            {
                let before = self.exchanges.so_far(&traffic.socket);
                self.exchanges.add(event.time, (event.tid, ()), traffic);
                self.exchanges.outcomes.ended.clear();
                let roster = &self.states.tracker.roster;
                let comm = || roster.name(roster.thread(id).last_name()).clone();
                if !matches!(traffic.act, Act::Wrote { .. }) {
                    self.reader.take_if(|reader| reader.0 != event.tid);
                    self.reader.get_or_insert_with(|| (event.tid, comm()));
                } else if let Some(span) = self.exchanges.so_far(&traffic.socket) {
                    self.has_matched = true;
                    let has_fired = before
                        .is_some_and(|it| it.start == span.start && it.length() > self.query.min);
                    if span.length() > self.query.min && !has_fired {
                        self.ended.push_back(Fired {
                            comm: comm(),
                            tid: event.tid,
                            length: span.length(),
                            at: span.end,
                        });
                    }
                }
            }
            _ => {}
        }
    }

    /// Without a name, a focus or a subject of the trace's own, any thread will do.
    fn is_subject(&self, id: ThreadId) -> bool {
        let tracker = &self.states.tracker;
        let thread = tracker.roster.thread(id);
        match &self.query.thread {
            Some(wanted) => {
                names_match(tracker.roster.name(thread.last_name()), wanted)
                    || wanted.parse() == Ok(thread.tid.0)
            }
            None => self.query.focus != Focus::All || tracker.subject.is_none_or(|only| only == id),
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
        {
            self.ended.push_back(Fired { comm, tid: thread.tid, length: time - since, at: time });
        }
    }

    /// The thread has just left the CPU, or been found off it.
    fn observe_leaving(&mut self, id: ThreadId, stacks: &Stacks) {
        let tracker = &self.states.tracker;
        let open = tracker.open[id.index()];
        let stalled = match (open.phase, &self.query.focus) {
            (Phase::Untraced | Phase::Running, _)
            | (Phase::Runnable(_), Focus::Busy | Focus::Late) => return,
            (Phase::Gone, _) => {
                self.places.remove(&tracker.roster.thread(id).tid);
                self.loops.remove(&tracker.roster.thread(id).tid);
                false
            }
            (_, Focus::All) => true,
            (_, Focus::Within(_)) => self.under.has(open.stack),
            (Phase::Blocked(TaskState::Sleeping, _), Focus::Busy) => {
                if !self.waits_for_work(id, stacks) {
                    return;
                }
                false
            }
            (_, Focus::Busy | Focus::Late | Focus::Requests(_)) => return,
        };
        self.observe(id, open.since, stalled);
    }

    /// For a thread that is asleep. It knows only the waits so far, so it errs on the side of idle.
    fn waits_for_work(&mut self, id: ThreadId, stacks: &Stacks) -> bool {
        let tracker = &self.states.tracker;
        let (thread, open) = (tracker.roster.thread(id), tracker.open[id.index()]);
        let Phase::Blocked(_, object) = open.phase else { return false };
        let object = object
            .map(|id| &tracker.roster.object(id).object)
            .map(|object| (object.kind, object.key == 0));
        let (kind, stack) = (object.map(|object| object.0), open.stack);
        let sort = self.frames.sort(stack, object);
        let is_inbound = matches!(kind, Some(ObjectKind::Listener | ObjectKind::Client));
        let (places, idle) = self.places.entry(thread.tid).or_default();
        if places.add(
            Wait { stack, sort, is_inbound, is_for_own_work: kind == Some(ObjectKind::Socket) },
            stacks,
        ) {
            *idle = places.idle(thread.is_main(), true);
            match idle.is_empty() {
                true => self.loops.remove(&thread.tid),
                false => self.loops.insert(thread.tid),
            };
        }
        idle.contains(&stack)
            || idle.is_empty() && matches!(sort, WaitSort::Supervising | WaitSort::Queue)
    }

    /// Whether the thread is known to come back to a wait for new work, or else is the one asked about.
    fn is_a_loop(&self, id: ThreadId) -> bool {
        let tracker = &self.states.tracker;
        let has_idled = self.loops.contains(&tracker.roster.thread(id).tid);
        has_idled || self.query.thread.is_some() || tracker.subject == Some(id)
    }

    fn observe_stretch(&mut self, index: usize, stacks: &Stacks) {
        let tracker = &self.states.tracker;
        let (id, stretch) = tracker.ended[index];
        let runs_now = tracker.open[id.index()].phase == Phase::Running;
        if stretch.segment.suspect {
            self.stalled_since.remove(&tracker.roster.thread(id).tid);
        }
        match (stretch.segment.state, &self.query.focus, stretch.part) {
            (State::Running, ..) => self.observe_leaving(id, stacks),
            (State::Blocked(..), Focus::Late, Some(Part::Late(due, _))) => {
                self.observe(id, due.max(stretch.span.start), true)
            }
            (State::Blocked(..), Focus::Busy, _) if self.is_a_loop(id) => {
                self.observe(id, stretch.span.end, true)
            }
            (_, Focus::All | Focus::Late, _) if runs_now => {
                self.observe(id, stretch.span.end, false)
            }
            _ => {}
        }
    }
}

impl Sink for Trigger {
    fn event(&mut self, event: &Event, stacks: &Stacks) {
        match &self.query.focus {
            Focus::Within(function) => {
                self.under.update(stacks, |location| frames::calls(location, function))
            }
            Focus::Busy => self.frames.update(stacks),
            Focus::All | Focus::Late | Focus::Requests(_) => {}
        }
        let thread = self.states.track(event);
        self.observe_requests(event, thread);
        (0..self.states.tracker.ended.len()).for_each(|index| self.observe_stretch(index, stacks));
        match event.kind {
            EventKind::Lost { .. } => self.stalled_since.clear(),
            EventKind::Traced { .. } => {
                // A loop that is stuck for good never comes back to its wait.
                if self.query.focus == Focus::Busy && self.is_a_loop(thread) {
                    self.observe(thread, event.time, true);
                }
                self.observe_leaving(thread, stacks);
            }
            EventKind::Sample { stack, .. }
                if self.query.focus.function().is_some() && stacks.gap(stack).is_none() =>
            {
                self.observe(thread, event.time, self.under.has(stack));
            }
            _ => {}
        }
    }
}
