//! Finds the worst stalls: the stretches of the time that a query keeps, or else the stays off the CPU.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use holdup_model::Nanos;

use super::walk::Walker;
use super::{Focus, Query, Subject};
use crate::sched::{Span, State, ThreadId};

pub(super) struct Stalls {
    /// Of those that are long enough to list.
    pub count: u64,
    /// Of all, with the waits for new work.
    pub longest: Nanos,
    /// Longest first.
    pub worst: Vec<(Span, ThreadId)>,
}

pub(super) fn find(walker: &Walker<'_>, subjects: &[Subject], query: &Query) -> Stalls {
    let (mut count, mut longest, mut worst) = (0, Nanos::ZERO, BinaryHeap::new());
    for Subject { id, spans, idle } in subjects {
        // `held_up` is what is left of the stay without a wait for new work.
        let mut offer = |stay: Span, held_up: Span| {
            longest = longest.max(stay.length());
            if held_up.length() >= query.min && held_up.start < held_up.end {
                count += 1;
                worst.push((Reverse(held_up.length()), held_up, *id));
                if worst.len() > query.stalls {
                    worst.pop();
                }
            }
        };
        for &span in spans {
            if query.focus != Focus::All {
                offer(span, span);
                continue;
            }
            let mut off: Option<(Span, Span)> = None;
            for (part, segment) in walker.schedule.during(*id, span) {
                if segment.state != State::Running && !segment.suspect {
                    let (stay, held_up) = off.get_or_insert((part, part));
                    (stay.end, held_up.end) = (part.end, part.end);
                    if walker.is_idle(idle, *id, part, &segment) {
                        held_up.start = part.end;
                    }
                } else if let Some((stay, held_up)) = off.take() {
                    offer(stay, held_up);
                }
            }
            off.into_iter().for_each(|(stay, held_up)| offer(stay, held_up));
        }
    }
    Stalls {
        count,
        longest,
        worst: worst.into_sorted_vec().into_iter().map(|(_, span, id)| (span, id)).collect(),
    }
}
