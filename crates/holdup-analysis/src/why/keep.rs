//! The time that `--busy` and `--late` keep of each thread.

use holdup_model::{ObjectKind, StackId, Stacks, TaskState};
use rustc_hash::FxHashSet;

use super::idle::{Places, Wait, WaitSort};
use super::walk::Walker;
use crate::sched::{Origin, Segment, Span, State, ThreadId};

/// How far up a family is followed.
const GENERATIONS: usize = 16;

impl Walker<'_> {
    /// `None` unless the segment is an interruptible sleep. It lies at `span`.
    pub fn as_wait(&self, id: ThreadId, span: Span, segment: &Segment) -> Option<Wait> {
        let State::Blocked(TaskState::Sleeping, wake) = segment.state else { return None };
        let roster = &self.schedule.roster;
        let ending = self.ending(id, span, segment, wake);
        let object = ending.object.map(|id| &*roster.object(id).object);
        let kind = ending.object.map(|id| self.objects.kind(id, segment.stack));
        let sort = self.frames.sort(segment.stack, kind.zip(object.map(|object| object.key == 0)));
        let by_own_thread = match *self.origin(ending.wake) {
            Origin::Thread { thread, stack, .. } => {
                let line =
                    std::iter::successors(Some(thread), |&id| Some(roster.thread(id).birth?.0));
                // A queue is always filled from within the process.
                let is_sibling =
                    sort != WaitSort::Queue && roster.thread(thread).pid == roster.thread(id).pid;
                is_sibling
                    || self.child_signals.has(stack)
                    || line.take(GENERATIONS).any(|ancestor| ancestor == id)
            }
            _ => false,
        };
        let is_inbound = matches!(kind, Some(ObjectKind::Listener | ObjectKind::Client));
        let is_outbound = kind == Some(ObjectKind::Socket)
            || object.is_some_and(|object| object.is_anonymous("signalfd"));
        let is_for_own_work = !is_inbound
            && !matches!(sort, WaitSort::Parked | WaitSort::GoScheduler)
            && (is_outbound || by_own_thread);
        Some(Wait { stack: segment.stack, sort, is_inbound, is_for_own_work })
    }

    /// The slices of one wait count once.
    pub fn places(&self, id: ThreadId, window: Span, stacks: &Stacks) -> Places {
        let mut places = Places::default();
        for (span, segment) in self.schedule.during(id, window).filter(|(_, segment)| !segment.late)
        {
            let Some(wait) = self.as_wait(id, span, &segment) else { continue };
            // An event loop's own timer, with next to nothing to do, is no such slice.
            let sliced = self
                .schedule
                .sliced_wait(id, span.start)
                .filter(|_| wait.is_for_own_work || wait.sort != WaitSort::Epoll);
            if sliced
                .is_none_or(|sliced| sliced.span.start >= span.start || span.start == window.start)
            {
                places.add(wait, stacks);
            }
        }
        places
    }

    /// Where the thread waits for new work, if nobody has said that it is a loop.
    pub fn idle_stacks(&self, id: ThreadId, window: Span, stacks: &Stacks) -> FxHashSet<StackId> {
        self.places(id, window, stacks).idle(self.schedule.roster.thread(id).is_main(), false)
    }

    /// The stretches of work of each thread that has any, and how many threads were left out because
    /// they have no wait for new work and mostly sleep.
    pub fn busy(
        &self,
        window: Span,
        is_named: impl Fn(ThreadId) -> bool,
        stacks: &Stacks,
    ) -> (Vec<(ThreadId, Vec<Span>)>, usize) {
        let roster = &self.schedule.roster;
        let survey = |id| {
            let places = self.places(id, window, stacks);
            (id, places.idle(roster.thread(id).is_main(), true), places.only_supervises())
        };
        let threads: Vec<_> = roster.ids().map(survey).collect();
        let with_loops: FxHashSet<_> = threads
            .iter()
            .filter(|thread| !thread.1.is_empty())
            .map(|thread| roster.thread(thread.0).pid)
            .collect();
        let (mut kept, mut left_out) = (Vec::new(), 0);
        for (id, idle, supervises) in threads {
            let spans = self.spans_outside(id, window, &idle);
            let thread = roster.thread(id);
            // A loop that is stuck for good never shows its idle wait.
            let may_be_stuck = thread.is_main() && !supervises && !with_loops.contains(&thread.pid);
            if spans.is_empty() {
                continue;
            } else if !idle.is_empty()
                || is_named(id)
                || may_be_stuck
                || self.is_mostly_awake(id, window)
            {
                kept.push((id, spans));
            } else {
                left_out += 1;
            }
        }
        (kept, left_out)
    }

    fn is_mostly_awake(&self, id: ThreadId, window: Span) -> bool {
        let sign = |segment: Segment| {
            if matches!(
                segment.state,
                State::Blocked(TaskState::Uninterruptible, _) | State::Running | State::Runnable(_)
            ) {
                1
            } else {
                -1
            }
        };
        self.schedule
            .during(id, window)
            .map(|(span, segment)| i128::from(span.length().0) * sign(segment))
            .sum::<i128>()
            > 0
    }

    fn spans_outside(&self, id: ThreadId, window: Span, idle: &FxHashSet<StackId>) -> Vec<Span> {
        // Nothing is known of time in which events were lost, so it makes no stall.
        self.spans_where(id, window, |segment| {
            !(segment.suspect
                || matches!(segment.state, State::Blocked(..)) && idle.contains(&segment.stack))
        })
    }

    /// From when each of the thread's timers was due until the thread ran.
    pub fn late(&self, id: ThreadId, window: Span) -> Vec<Span> {
        let mut after_timer = false;
        self.spans_where(id, window, |segment| match segment.state {
            State::Blocked(_, wake) => {
                after_timer = self.origin(wake).is_timer() && !segment.suspect;
                after_timer && segment.late
            }
            State::Runnable(_) => after_timer && !segment.suspect,
            State::Running => {
                after_timer = false;
                false
            }
        })
    }

    fn spans_where(
        &self,
        id: ThreadId,
        window: Span,
        mut keeps: impl FnMut(&Segment) -> bool,
    ) -> Vec<Span> {
        let mut spans: Vec<Span> = Vec::new();
        for (span, _) in self.schedule.during(id, window).filter(|(_, segment)| keeps(segment)) {
            match spans.last_mut() {
                Some(last) if last.end == span.start => last.end = span.end,
                _ => spans.push(span),
            }
        }
        spans
    }
}
