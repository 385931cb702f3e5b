//! Whose time is explained.

use std::fmt;

use holdup_model::{Name, Nanos, TaskState};

use super::{Focus, Query, ThreadTimes};
use crate::sched::{Schedule, Span, State, ThreadId};

/// How many names an error offers.
const OFFERED: usize = 12;

#[derive(Debug, PartialEq, Eq)]
pub enum WhyError {
    Empty,
    /// No thread was busy, or late.
    NoSuchTime(Focus),
    /// The trace could not be read back from the disk, for this reason.
    Spool(String),
    NoThread {
        wanted: Name,
        known: Vec<Name>,
    },
    NoFunction {
        wanted: Name,
        nearest: String,
    },
    NotUnder {
        thread: Name,
        function: Name,
        known: Vec<Name>,
    },
}

impl fmt::Display for WhyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |names: &[Name]| {
            let shown: Vec<_> = names.iter().take(OFFERED).map(Name::to_string).collect();
            shown.join(", ") + if names.len() > OFFERED { ", ..." } else { "" }
        };
        match self {
            Self::Empty => f.write_str("no thread was traced in that time"),
            Self::NoSuchTime(Focus::Late) => {
                f.write_str("no traced thread was woken by a timer, so none was late")
            }
            Self::NoSuchTime(_) => {
                f.write_str("every traced thread was waiting for new work all the time")
            }
            Self::Spool(error) => {
                write!(f, "cannot read the trace back from its temporary file: {error}")
            }
            Self::NoThread { wanted, known } => {
                write!(f, "no traced thread is called {wanted}; there are: {}", list(known))
            }
            Self::NoFunction { wanted, nearest } => write!(
                f,
                "no thread was seen under {wanted}: it may not have run, or its program has no symbols{nearest}"
            ),
            Self::NotUnder { thread, function, known } => {
                write!(
                    f,
                    "no thread {thread} was seen under {function}; these were: {}",
                    list(known)
                )
            }
        }
    }
}

impl std::error::Error for WhyError {}

/// The subjects, and whether they are a guess. `times` goes with `kept`.
pub(super) fn choose(
    schedule: &Schedule,
    query: &Query,
    kept: &[(ThreadId, Vec<Span>)],
    times: &[ThreadTimes],
) -> Result<(Vec<ThreadId>, bool), WhyError> {
    let ids = || kept.iter().map(|thread| thread.0);
    if let Some(wanted) = &query.thread {
        let named: Vec<_> = ids().filter(|&id| is_called(schedule, id, wanted)).collect();
        if !named.is_empty() {
            return Ok((named, false));
        }
        if query.focus.function().is_none()
            && query.focus != Focus::All
            && schedule.roster.ids().any(|id| is_called(schedule, id, wanted))
        {
            return Err(WhyError::NoSuchTime(query.focus.clone()));
        }
        let mut known: Vec<_> = times.iter().map(|thread| thread.comm.clone()).collect();
        known.sort();
        known.dedup();
        let wanted = wanted.as_str().into();
        return Err(match query.focus.function() {
            Some(function) => {
                WhyError::NotUnder { thread: wanted, function: function.into(), known }
            }
            None => WhyError::NoThread { wanted, known },
        });
    }
    if kept.is_empty() {
        return Err(WhyError::NoSuchTime(query.focus.clone()));
    }
    if query.focus != Focus::All {
        return Ok((ids().collect(), false));
    }
    if let Some(subject) = ids().find(|&id| Some(id) == schedule.subject) {
        return Ok((vec![subject], false));
    }
    let scored = kept.iter().zip(times).map(|((id, spans), times)| {
        (launched(schedule, *id, times), busy(schedule, *id, spans), *id)
    });
    Ok((vec![scored.max().ok_or(WhyError::Empty)?.2], true))
}

pub(super) fn no_thread(schedule: &Schedule, wanted: &str) -> WhyError {
    let roster = &schedule.roster;
    let traced = roster.ids().filter(|&id| schedule.life(id).is_some());
    let mut known: Vec<_> =
        traced.map(|id| roster.name(roster.thread(id).last_name()).clone()).collect();
    known.sort();
    known.dedup();
    WhyError::NoThread { wanted: wanted.into(), known }
}

pub(super) fn is_called(schedule: &Schedule, id: ThreadId, wanted: &str) -> bool {
    let thread = schedule.roster.thread(id);
    wanted.parse() == Ok(thread.tid.0)
        || thread.names().any(|name| names_match(schedule.roster.name(name), wanted))
}

/// The kernel keeps 15 bytes of a name.
pub(super) fn names_match(comm: &Name, wanted: &str) -> bool {
    comm.as_str() == wanted || (comm.as_str().len() == 15 && wanted.starts_with(comm.as_str()))
}

/// The wall time of a process that started or took a new name in the trace and lived for most of
/// it, as the command of `perf record` or `trace-cmd record` does.
fn launched(schedule: &Schedule, id: ThreadId, times: &ThreadTimes) -> Option<Nanos> {
    let thread = schedule.roster.thread(id);
    let name = thread.last_name();
    let took_a_name = thread.was_renamed()
        || thread
            .birth
            .is_some_and(|(parent, at)| schedule.roster.thread(parent).name_at(at) != name);
    let is_kernel_worker = times.comm.as_str().starts_with("kworker/");
    let long = times.wall().0 >= schedule.span?.length().0 / 2;
    (took_a_name && long && !is_kernel_worker).then(|| times.wall())
}

/// The time that was not an ordinary sleep.
fn busy(schedule: &Schedule, id: ThreadId, spans: &[Span]) -> Nanos {
    let parts = spans.iter().flat_map(|&span| schedule.during(id, span));
    let is_busy =
        |state| !matches!(state, State::Blocked(how, _) if how != TaskState::Uninterruptible);
    parts.filter(|(_, segment)| is_busy(segment.state)).map(|(part, _)| part.length()).sum()
}
