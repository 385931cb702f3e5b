//! One request's time, from the thread that wrote its reply.
//!
//! The thread's own moves for the request cut its time into gaps. In a gap without moves for others,
//! every wait is the request's. Otherwise the thread is shared. Until it was last idle, the request
//! was waiting for something else than the thread, and after that for the thread to finish with others.

use holdup_model::{ObjectKind, StackId, Timestamp};
use rustc_hash::FxHashSet;

use crate::sched::{Answer, ConnectionId, Exchange, Move, Origin, Segment, Span, State, ThreadId};
use crate::why::idle::WaitSort;
use crate::why::ledger::{Hop, Ledger, On, Reason};
use crate::why::walk::{Step, Walk, Walker};

type Timed = (Timestamp, Move);

struct Path<'a> {
    walk: Walk<'a>,
    thread: ThreadId,
    connection: ConnectionId,
    /// Where the thread waits for new work.
    idle: &'a FxHashSet<StackId>,
}

/// Whom a stretch of the thread's work was for.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Other,
    /// The request itself, or nobody in particular.
    Plain,
}

pub(super) fn walk(
    walker: &Walker<'_>,
    request: &Exchange<ThreadId>,
    idle: &FxHashSet<StackId>,
    ledger: &mut Ledger,
) {
    let (schedule, thread, nowhere) = (walker.schedule, request.writer, FxHashSet::default());
    let mut path =
        Path { walk: walker.begin(&nowhere, ledger), thread, connection: request.connection, idle };
    let life = schedule.life(thread).and_then(|life| life.overlap(request.span));
    let life = life.unwrap_or(Span { start: request.span.end, ..request.span });
    let birth = schedule.roster.thread(thread).birth;
    let unborn = Hop { unborn: true, inferred: false, ..path.hop(life.start, None) };
    let before = Span { end: life.start, ..request.span };
    match birth {
        Some((parent, _)) => path.infer(before, unborn, Reason::Untraced(parent)),
        None => path.infer(before, Hop { unborn: false, ..unborn }, Reason::Lost),
    }
    path.infer(
        Span { start: life.end, ..request.span },
        Hop { unborn: false, ..unborn },
        Reason::Lost,
    );

    let (mut start, mut last, mut others) = (life.start, None, Vec::new());
    for (time, step) in schedule.moves(thread, life.start) {
        if time <= life.start {
            last = Some(step);
        } else if !path.is_own(step) && time <= life.end {
            others.push((time, step));
        } else {
            let end = time.min(life.end);
            path.gap(Span { start, end }, last, &others, (time, step));
            (start, last) = (end, Some(step));
            others.clear();
            if start == life.end {
                break;
            }
        }
    }
    path.plain(Span { start, end: life.end }, Work::Plain);
}

impl Path<'_> {
    fn is_own(&self, step: Move) -> bool {
        connection_of(step) == Some(self.connection)
    }

    fn hop(&self, time: Timestamp, wait: Option<&Segment>) -> Hop {
        Hop {
            parent: None,
            name: self.walk.walker.schedule.roster.thread(self.thread).name_at(time),
            stack: wait.map_or(StackId::EMPTY, |wait| wait.stack),
            on: None,
            command: wait.and_then(|wait| wait.command),
            unborn: false,
            inferred: true,
            idle: false,
            for_other: false,
        }
    }

    fn infer(&mut self, span: Span, hop: Hop, reason: Reason) {
        if span.start < span.end {
            self.walk.infer(self.thread, span, hop, reason);
        }
    }

    fn plain(&mut self, span: Span, work: Work) {
        if span.start < span.end {
            self.walk.take(Step::of_subject(self.thread, span, work == Work::Other));
        }
    }

    fn idle_waits(&self, span: Span) -> impl Iterator<Item = (Span, Segment)> {
        let is_idle = |(_, it): &(Span, Segment)| {
            matches!(it.state, State::Blocked(..)) && self.idle.contains(&it.stack)
        };
        self.walk.walker.schedule.during(self.thread, span).filter(is_idle)
    }

    /// The moves for `others` lie between the one `before` the span and the request's own `next`.
    fn gap(&mut self, span: Span, before: Option<Move>, others: &[Timed], next: Timed) {
        let is_for_another = |step| connection_of(step).is_some() && !self.is_own(step);
        if !before.into_iter().chain(others.iter().map(|other| other.1)).any(is_for_another) {
            return self.plain(span, Work::Plain);
        }
        // What the thread heard just before it wrote was for this request, whoever asked.
        let heard = match (others.last(), next) {
            (_, (time, Move::Hears(_))) => Some(time),
            (Some(&(time, Move::Hears(None))), (_, Move::Writes(_))) => {
                self.idle_waits(Span { start: time, ..span }).next().is_none().then_some(time)
            }
            _ => None,
        };
        let answer = heard.and_then(|time| self.walk.walker.schedule.answer(self.thread, time));
        let Some((answer, wait)) = answer.and_then(|it| Some((it, it.span.overlap(span)?))) else {
            return self.shared(span, before, others, next.1);
        };
        let [asked, answered] =
            [wait.start, wait.end].map(|time| others.partition_point(|other| other.0 <= time));
        self.shared(
            Span { end: wait.start, ..span },
            before,
            &others[..asked],
            Move::Writes(self.connection),
        );
        self.upstream(wait, answer);
        let before = others[..answered].last().map(|other| other.1).or(before);
        self.shared(Span { start: wait.end, ..span }, before, &others[answered..], next.1);
    }

    fn upstream(&mut self, span: Span, answer: Answer) {
        // A loop that never slept meanwhile waits for its upstreams where it waits for all else.
        let wait = self.idle_waits(span).next().map(|wait| wait.1);
        let stack =
            wait.map(|wait| wait.stack).or(self.idle.iter().copied().min()).unwrap_or_default();
        let hop =
            Hop { stack, on: answer.socket.map(On::Object), ..self.hop(span.start, wait.as_ref()) };
        self.infer(span, hop, answer.sender.map_or(Reason::Network, Reason::Untraced));
    }

    fn shared(&mut self, span: Span, mut before: Option<Move>, others: &[Timed], next: Move) {
        let last_wait = self.idle_waits(span).last();
        let until = last_wait.map_or(span.start, |wait| wait.0.end);
        let first_after =
            others.iter().find(|other| other.0 >= until).map_or(next, |other| other.1);
        let awaited = last_wait.map(|wait| self.awaited(wait, first_after));
        let mut start = span.start;
        for &(end, after) in others.iter().chain([&(span.end, next)]) {
            let waits: Vec<_> = self.idle_waits(Span { start, end }).map(|wait| wait.0).collect();
            let (follows, leads) = (
                before.filter(|it| !matches!(it, Move::Writes(_))),
                Some(after).filter(|it| matches!(it, Move::Writes(_))),
            );
            for index in 0..=waits.len() {
                let wait = waits.get(index);
                let part = Span { start, end: wait.map_or(end, |wait| wait.start) };
                let owner = follows.filter(|_| index == 0).and_then(connection_of);
                let owner = owner.or(leads.filter(|_| wait.is_none()).and_then(connection_of));
                match (owner.is_some_and(|owner| owner != self.connection), awaited) {
                    (true, Some((hop, reason))) if part.end <= until => {
                        self.infer(part, hop, reason)
                    }
                    (true, _) => self.plain(part, Work::Other),
                    (false, _) => self.plain(part, Work::Plain),
                }
                if let Some((&wait, (hop, reason))) = wait.zip(awaited) {
                    self.infer(wait, hop, reason);
                }
                start = wait.map_or(end, |wait| wait.end);
            }
            before = Some(after);
        }
    }

    /// What the request was waiting for, if the thread turned to it straight from this idle wait.
    fn awaited(&self, (span, wait): (Span, Segment), first_after: Move) -> (Hop, Reason) {
        let (walker, hop) = (self.walk.walker, self.hop(span.start, Some(&wait)));
        let State::Blocked(_, wake) = wait.state else { return (hop, Reason::Ambiguous) };
        let kind = wait.object.map(|id| walker.objects.kind(id, wait.stack));
        let by_client = matches!(kind, Some(ObjectKind::Client | ObjectKind::Listener));
        // Where tasks move between threads, a thread's waker says nothing about a task.
        let moves_tasks = matches!(
            walker.frames.sort(wait.stack, None),
            WaitSort::Parked | WaitSort::GoScheduler
        );
        let is_believed = self.is_own(first_after)
            && (!by_client || matches!(first_after, Move::Reads(_)))
            && !(moves_tasks && !by_client && matches!(walker.origin(wake), Origin::Thread { .. }));
        match wait.suspect {
            true => (hop, Reason::Lost),
            false if is_believed => {
                (Hop { on: wait.object.map(On::Object), ..hop }, Reason::Woken(wake))
            }
            false => (hop, Reason::Ambiguous),
        }
    }
}

fn connection_of(step: Move) -> Option<ConnectionId> {
    match step {
        Move::Reads(connection) | Move::Writes(connection) => Some(connection),
        Move::Hears(connection) => connection,
    }
}
