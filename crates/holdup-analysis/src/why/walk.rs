//! The critical path: each blocked stretch is replaced by what its waker did meanwhile.
//!
//! Every step cuts a span into parts that cover it exactly, and charges or passes on each part. A part
//! is passed on for a wakeup that came before the one that led to it, so the walk ends.

use holdup_model::{FrameRole, Intake, ObjectKind, StackId, Stacks, Timestamp};
use rustc_hash::FxHashSet;

use super::Focus;
use super::details::Details;
use super::event_loop::{LoopWaits, Plan, Reply, Verdict};
use super::frames::Marked;
use super::hotspot::Collections;
use super::idle::WaitFrames;
use super::jobs::{self, Outlasted};
use super::ledger::{ChainId, Hop, Ledger, On, Reason};
use super::objects::Objects;
use crate::sched::{ObjectId, Origin, Schedule, Segment, Span, State, ThreadId, Wake, WakeId};

/// A step leaves the rest of its span for later when it has made this many others, so that one long
/// wait does not put millions on the list.
const STEPS_AT_ONCE: usize = 256;

/// Time that `waiters` spent on `thread`. It lies within the time that the thread was traced.
#[derive(Clone, Copy)]
pub(super) struct Step {
    thread: ThreadId,
    span: Span,
    /// The thread is the subject, and is at work on another request than the one that is explained.
    for_other: bool,
    waiters: Option<ChainId>,
    /// Each thread of the chain is the child of the one before. Only then may a wait be passed to
    /// a job that did not end it, since that step alone does not lead back in time.
    descends: bool,
    /// The chain has come through a socket, so it is one request among any number.
    is_request: bool,
    as_loop: AsLoop,
}

impl Step {
    pub fn of_subject(thread: ThreadId, span: Span, for_other: bool) -> Self {
        let as_loop = AsLoop::Nothing;
        Self { thread, span, for_other, waiters: None, descends: true, is_request: false, as_loop }
    }
}

/// What is still to be made of the thread being an event loop.
#[derive(Clone, Copy)]
enum AsLoop {
    Nothing,
    Plan(Reply),
    Judge(LoopWaits),
}

/// The last link of a chain, which waits.
#[derive(Clone, Copy)]
struct Waiter {
    chain: ChainId,
    thread: ThreadId,
    descends: bool,
    is_request: bool,
}

/// How a wait ended, once its slices are joined.
#[derive(Clone, Copy)]
pub(super) struct Ending {
    pub wake: WakeId,
    pub time: Timestamp,
    pub object: Option<ObjectId>,
    /// The wait is one of several slices.
    pub is_sliced: bool,
}

pub(super) struct Walker<'a> {
    pub schedule: &'a Schedule,
    origins: Vec<Origin>,
    outlasted: Outlasted,
    collections: Collections,
    pub objects: Objects<'a>,
    pub frames: WaitFrames,
    pub details: Details,
    pub child_signals: Marked,
    pub disk_waits: Marked,
    pub sleeps: Marked,
    /// A timer's delay counts even where the wait was idle, or a slice of a longer one.
    asks_for_lateness: bool,
}

/// One subject's walk.
pub(super) struct Walk<'a> {
    pub walker: &'a Walker<'a>,
    /// Where the subject waits for new work.
    idle: &'a FxHashSet<StackId>,
    ledger: &'a mut Ledger,
    /// A list and not recursion, since a chain can pass through thousands of threads.
    steps: Vec<Step>,
}

impl<'a> Walker<'a> {
    pub fn new(schedule: &'a Schedule, focus: &Focus, stacks: &Stacks) -> Self {
        let origins = schedule.roster.origins(stacks);
        let mut frames = WaitFrames::default();
        frames.update(stacks);
        Self {
            schedule,
            outlasted: jobs::outlasted(schedule, &origins),
            collections: Collections::new(schedule, &frames.java),
            objects: Objects::new(schedule, stacks),
            frames,
            details: Details::new(stacks),
            child_signals: Marked::new(stacks, |at| FrameRole::NotifiesParent.is_at(at)),
            origins,
            disk_waits: Marked::new(stacks, |at| FrameRole::DiskWait.is_at(at)),
            sleeps: Marked::new(stacks, |at| FrameRole::Sleep.is_at(at)),
            asks_for_lateness: *focus == Focus::Late,
        }
    }

    pub fn origin(&self, wake: WakeId) -> &Origin {
        &self.origins[wake.0 as usize]
    }

    pub fn walk(
        &self,
        subject: ThreadId,
        idle: &FxHashSet<StackId>,
        span: Span,
        ledger: &mut Ledger,
    ) {
        self.begin(idle, ledger).take(Step::of_subject(subject, span, false));
    }

    pub fn begin<'w>(&'w self, idle: &'w FxHashSet<StackId>, ledger: &'w mut Ledger) -> Walk<'w> {
        Walk { walker: self, idle, ledger, steps: Vec::new() }
    }

    /// For a blocked segment that reaches to the end of `span`, and that `wake` ended.
    pub fn ending(&self, thread: ThreadId, span: Span, segment: &Segment, wake: WakeId) -> Ending {
        if self.frames.java.sleeps(segment.stack) {
            return Ending { wake, time: span.end, object: None, is_sliced: false };
        }
        let may_be_sliced = matches!(self.origin(wake), Origin::Pending | Origin::Unseen)
            || self.origin(wake).is_timer();
        match may_be_sliced.then(|| self.schedule.sliced_wait(thread, span.start)).flatten() {
            Some(all) => Ending {
                wake: all.wake,
                time: all.span.end,
                object: all.object.or(segment.object),
                is_sliced: true,
            },
            None => Ending { wake, time: span.end, object: segment.object, is_sliced: false },
        }
    }

    /// Whether the subject's segment is a wait for new work.
    pub fn is_idle(
        &self,
        idle: &FxHashSet<StackId>,
        thread: ThreadId,
        span: Span,
        segment: &Segment,
    ) -> bool {
        !idle.is_empty()
            && idle.contains(&segment.stack)
            && self.as_wait(thread, span, segment).is_some_and(|wait| !wait.is_for_own_work)
    }

    pub fn is_by_thread(&self, wake: WakeId) -> bool {
        matches!(self.origin(wake), Origin::Thread { .. })
    }

    /// A wait for any child, or for a signal, was for the child that ended it.
    fn child_that_woke(&self, stack: StackId, ending: &Ending) -> Option<ThreadId> {
        let Origin::Thread { thread, stack: waker, .. } = *self.origin(ending.wake) else {
            return None;
        };
        let for_child = |id| self.objects.kind(id, stack) == ObjectKind::Child;
        (self.child_signals.has(waker) && ending.object.is_none_or(for_child)).then_some(thread)
    }

    /// Whether the wait was for its object, and its timer only set a limit to that.
    fn timed_out(&self, ending: &Ending) -> bool {
        let ran_out = self.origin(ending.wake).is_timer()
            || ending.is_sliced && matches!(self.origin(ending.wake), Origin::Pending);
        ran_out
            && ending.object.is_some_and(|id| {
                let object = &self.schedule.roster.object(id).object;
                !object.name.as_str().is_empty() && !object.is_anonymous("timerfd")
            })
    }
}

impl Walk<'_> {
    pub fn take(&mut self, step: Step) {
        self.steps.push(step);
        self.finish_steps();
    }

    fn finish_steps(&mut self) {
        while let Some(step) = self.steps.pop() {
            match step.as_loop {
                AsLoop::Plan(reply) => self.event_loop(step, reply),
                _ => self.segments(&step),
            }
        }
    }

    /// Gives a part of the subject's time to what a rule says that it waited for, whatever it did meanwhile.
    pub fn infer(&mut self, thread: ThreadId, span: Span, hop: Hop, reason: Reason) {
        let chain = self.ledger.extend(hop, thread);
        let waiter = Waiter { chain, thread, descends: false, is_request: true };
        match reason {
            Reason::Woken(wake) => self.pass_on(waiter, span, wake, span.end),
            Reason::Untraced(other) => {
                self.follow(waiter, span, (reason, Some(other)), AsLoop::Nothing)
            }
            _ => self.ledger.charge(chain, reason, thread, span),
        }
        self.finish_steps();
    }

    fn segments(&mut self, step: &Step) {
        let earlier = self.steps.len();
        for (whole, segment) in self.walker.schedule.whole_during(step.thread, step.span) {
            let Some(part) = whole.overlap(step.span) else { continue };
            let done = self.segment(step, (whole, part), &segment);
            if done < step.span.end && self.steps.len() >= earlier + STEPS_AT_ONCE
                || done < part.end
            {
                return self
                    .steps
                    .insert(earlier, Step { span: Span { start: done, ..step.span }, ..*step });
            }
        }
    }

    fn hop(&self, step: &Step, start: Timestamp, segment: &Segment) -> Hop {
        Hop {
            parent: step.waiters,
            name: self.walker.schedule.roster.thread(step.thread).name_at(start),
            stack: if segment.state == State::Running { StackId::EMPTY } else { segment.stack },
            on: segment.object.map(On::Object),
            command: segment.command,
            unborn: false,
            inferred: step.for_other,
            idle: false,
            for_other: step.for_other,
        }
    }

    /// `span` is the step's part of the `whole` segment. Returns how far into that it got.
    fn segment(
        &mut self,
        step: &Step,
        (whole, span): (Span, Span),
        segment: &Segment,
    ) -> Timestamp {
        let (schedule, thread) = (self.walker.schedule, step.thread);
        let hop = self.hop(step, span.start, segment);
        match segment.state {
            _ if segment.suspect => _ = self.charge(hop, Reason::Lost, thread, span),
            State::Running => {
                let chain = self.charge(hop, Reason::Running, thread, span);
                for (_, stack) in
                    schedule.samples(thread, span.start).take_while(|sample| sample.0 <= span.end)
                {
                    *self.ledger.samples.entry((chain, stack)).or_default() += 1;
                }
            }
            State::Runnable(_) if segment.object.is_some() => {
                _ = self.charge(hop, Reason::Throttled, thread, span)
            }
            State::Runnable(cpu) => {
                let chain = self.ledger.extend(hop, thread);
                schedule.turns(cpu, span, |turn, owner| {
                    let by = owner.map(|owner| schedule.roster.thread(owner).name_at(turn.start));
                    self.ledger.charge(chain, Reason::Runnable(by), thread, turn);
                });
            }
            State::Blocked(_, wake) => return self.wait(step, (whole, span), segment, (hop, wake)),
        }
        span.end
    }

    fn charge(&mut self, hop: Hop, reason: Reason, thread: ThreadId, span: Span) -> ChainId {
        let chain = self.ledger.extend(hop, thread);
        self.ledger.charge(chain, reason, thread, span);
        chain
    }

    fn wait(
        &mut self,
        step: &Step,
        (whole, span): (Span, Span),
        segment: &Segment,
        (mut hop, wake): (Hop, WakeId),
    ) -> Timestamp {
        let (walker, thread, stack) = (self.walker, step.thread, segment.stack);
        if walker.disk_waits.has(stack) || walker.details.ends_chain(stack) {
            self.charge(hop, Reason::Woken(wake), thread, span);
            return span.end;
        }
        let pid = walker.schedule.roster.thread(thread).pid;
        if let Some(by) = walker.collections.collector(&walker.frames.java, pid, (whole, stack)) {
            let parent = Some(self.ledger.extend(Hop { on: None, ..hop }, thread));
            let name = walker.schedule.roster.thread(by).last_name();
            let hop =
                Hop { parent, name, stack: StackId::EMPTY, on: None, for_other: false, ..hop };
            self.charge(hop, Reason::Collecting, by, span);
            return span.end;
        }
        let mut ending = walker.ending(thread, whole, segment, wake);
        hop.idle = step.waiters.is_none() && walker.is_idle(self.idle, thread, whole, segment);
        hop.inferred |= ending.is_sliced
            && ending.wake != wake
            && !walker.origin(ending.wake).is_timer()
            && !matches!(walker.origin(ending.wake), Origin::Pending)
            && !walker.timed_out(&ending);
        hop.on = ending.object.map(On::Object);
        if let AsLoop::Judge(waits) = step.as_loop
            && waits.stack == stack
        {
            match walker.judge(waits, &ending) {
                Verdict::ItsOwnWaker => {}
                Verdict::LastWaker(last) => {
                    (ending.wake, ending.time, ending.object) = (last, step.span.end, None);
                    (hop.inferred, hop.on) = (true, None);
                }
                Verdict::Ambiguous => {
                    self.charge(Hop { on: None, ..hop }, Reason::Ambiguous, thread, span);
                    return span.end;
                }
            }
        }
        if segment.late && (walker.asks_for_lateness || !hop.inferred && !hop.idle) {
            let hop = Hop { on: None, inferred: false, idle: false, ..hop };
            self.charge(hop, Reason::Late(wake), thread, span);
            return span.end;
        }
        if walker.timed_out(&ending) {
            let keeper = || walker.gil_holder(thread, span, &ending);
            if let Some(thread) = step.descends.then(keeper).flatten() {
                let waiters = Some(self.ledger.extend(Hop { inferred: true, ..hop }, step.thread));
                let as_loop = AsLoop::Nothing;
                let step = Step { descends: false, for_other: false, ..*step };
                self.steps.push(Step { thread, span, waiters, as_loop, ..step });
                return span.end;
            }
            let chain = self.charge(hop, Reason::TimedOut, thread, span);
            if span.end == whole.end && !segment.late && walker.origin(wake).is_timer() {
                *self.ledger.timeouts.entry(chain).or_default() += 1;
            }
            return span.end;
        }
        if let Some(job) =
            step.descends.then(|| walker.outlasted.later_job(thread, span.start)).flatten()
        {
            (ending.wake, hop.inferred) = (job, true);
        }
        hop.on = walker.child_that_woke(stack, &ending).map(On::Child).or(hop.on);
        let kind = ending.object.map(|id| walker.objects.kind(id, stack));
        // A poll that does not say what it was for may have been for a reply.
        let is_request = step.is_request
            || kind.map_or(walker.frames.polls(stack), |kind| kind == ObjectKind::Socket);
        let waiter = Waiter {
            chain: self.ledger.extend(hop, thread),
            thread,
            descends: step.descends,
            is_request,
        };
        match ending.object.filter(|_| {
            matches!(kind, Some(ObjectKind::Lock | ObjectKind::Gil))
                && walker.is_by_thread(ending.wake)
        }) {
            Some(lock) => return self.lock_wait(waiter, span, lock, ending),
            None => self.pass_on(waiter, span, ending.wake, ending.time),
        }
        span.end
    }

    fn event_loop(&mut self, step: Step, reply: Reply) {
        let plan = self.walker.plan(step.thread, step.span.start, reply);
        let mut later = |from: Timestamp, to: Timestamp, as_loop| {
            let span = step.span.overlap(Span { start: from, end: to });
            self.steps.extend(span.map(|span| Step { span, as_loop, ..step }));
        };
        match plan {
            None => later(step.span.start, step.span.end, AsLoop::Nothing),
            Some(Plan::Waits { until, waits }) => {
                later(step.span.start, until, AsLoop::Judge(waits));
                later(until, step.span.end, AsLoop::Nothing);
            }
            Some(Plan::Upstream { asked, wait, segment, ending }) => {
                later(step.span.start, asked.time, AsLoop::Plan(asked));
                later(wait.end, step.span.end, AsLoop::Nothing);
                let Some(span) = step.span.overlap(Span { start: asked.time, end: wait.end })
                else {
                    return;
                };
                let hop = Hop { inferred: true, ..self.hop(&step, span.start, &segment) };
                let chain = self.ledger.extend(hop, step.thread);
                let waiter =
                    Waiter { chain, thread: step.thread, descends: false, is_request: true };
                self.pass_on(waiter, span, ending.wake, ending.time);
            }
        }
    }

    /// Whoever wakes a lock's waiter held the lock until then, so each such wakeup ends one part.
    /// Returns how far into the span it got.
    fn lock_wait(
        &mut self,
        waiter: Waiter,
        mut span: Span,
        lock: ObjectId,
        mut ending: Ending,
    ) -> Timestamp {
        let walker = self.walker;
        let handoffs = walker
            .schedule
            .handoffs(lock, span.start)
            .filter(|handoff| walker.is_by_thread(handoff.1));
        for (count, (end, handoff)) in handoffs.enumerate() {
            if end >= span.end {
                // The span may stop short of the wait's end, in an earlier holder's turn.
                (ending.wake, ending.time) = (handoff, end);
                break;
            }
            self.pass_on(waiter, Span { start: span.start, end }, handoff, end);
            span.start = end;
            if count >= STEPS_AT_ONCE {
                return end;
            }
        }
        self.pass_on(waiter, span, ending.wake, ending.time);
        span.end
    }

    /// The wakeup came at `time`.
    fn pass_on(&mut self, waiter: Waiter, span: Span, wake: WakeId, time: Timestamp) {
        let next = match *self.walker.origin(wake) {
            Origin::Thread { thread, .. } => Some(thread),
            _ => None,
        };
        let as_loop = match *self.walker.schedule.roster.wake(wake) {
            Wake::By { intake, .. } if waiter.is_request && intake != Intake::Unknown => {
                AsLoop::Plan(Reply { time, intake })
            }
            _ => AsLoop::Nothing,
        };
        self.follow(waiter, span, (Reason::Woken(wake), next), as_loop);
    }

    /// Passes the span to the `next` thread as far as that was traced, and charges the rest for the `reason`.
    fn follow(
        &mut self,
        mut waiter: Waiter,
        mut span: Span,
        (mut reason, mut next): (Reason, Option<ThreadId>),
        mut as_loop: AsLoop,
    ) {
        let schedule = self.walker.schedule;
        while let Some(thread) = next.take() {
            let Some(life) = schedule.life(thread) else { break };
            let known = schedule.roster.thread(thread);
            if let Some(part) = life.overlap(span).filter(|part| part.end == span.end) {
                let descends =
                    waiter.descends && known.birth.is_some_and(|birth| birth.0 == waiter.thread);
                let Waiter { chain, is_request, .. } = waiter;
                self.steps.push(Step {
                    thread,
                    span: part,
                    for_other: false,
                    waiters: Some(chain),
                    descends,
                    is_request,
                    as_loop,
                });
                span.end = part.start;
            }
            // Before the waker was born, the wait was for its parent to get round to that.
            if let Some((parent, born)) = known.birth
                && span.start < span.end
                && span.end <= born
            {
                let hop = Hop {
                    parent: Some(waiter.chain),
                    name: known.name_at(born),
                    stack: StackId::EMPTY,
                    on: None,
                    command: None,
                    unborn: true,
                    inferred: false,
                    idle: false,
                    for_other: false,
                };
                waiter = Waiter {
                    chain: self.ledger.extend(hop, thread),
                    thread,
                    descends: false,
                    ..waiter
                };
                (reason, next, as_loop) = (Reason::Untraced(parent), Some(parent), AsLoop::Nothing);
            }
        }
        if span.start < span.end {
            self.ledger.charge(waiter.chain, reason, waiter.thread, span);
        }
    }
}
