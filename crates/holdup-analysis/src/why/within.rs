//! The time that each thread spent under one function.
//!
//! Off the CPU the stack says so exactly. On the CPU, time counts for the sample that ends it,
//! which is right on average even where a thread runs in bursts far shorter than the samples' period.

use holdup_model::{StackId, Stacks, nearest};

use super::WhyError;
use super::frames::{self, Marked};
use crate::sched::{Schedule, Span, State, ThreadId};

/// Each thread that has time to keep, with that time in order. Without a function, all of it.
pub(super) fn kept(
    schedule: &Schedule,
    window: Span,
    function: Option<&str>,
    stacks: &Stacks,
) -> Result<Vec<(ThreadId, Vec<Span>)>, WhyError> {
    let marked = function.map(|name| Marked::new(stacks, |location| frames::calls(location, name)));
    let partial = Marked::new(stacks, |location| location.gap.is_some());
    let spans = |id| match &marked {
        Some(marked) => under(schedule, id, window, marked, &partial),
        None => Vec::from_iter(schedule.life(id).and_then(|life| life.overlap(window))),
    };
    let all = schedule.roster.ids().map(|id| (id, spans(id)));
    let kept: Vec<_> = all.filter(|(_, spans)| !spans.is_empty()).collect();
    match function {
        _ if !kept.is_empty() => Ok(kept),
        Some(name) => {
            let symbols = stacks.locations().iter().flat_map(|location| &location.symbols);
            let nearest = nearest(name, symbols.map(|symbol| symbol.function.as_str()));
            Err(WhyError::NoFunction { wanted: name.into(), nearest })
        }
        None => Err(WhyError::Empty),
    }
}

/// A `partial` stack may lack the function, so it does not end a stay unless the thread blocks there.
fn under(
    schedule: &Schedule,
    id: ThreadId,
    window: Span,
    marked: &Marked,
    partial: &Marked,
) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    let mut keep = |span: Span| match (span.overlap(window), spans.last_mut()) {
        (Some(span), Some(last)) if last.end == span.start => last.end = span.end,
        (span, _) => spans.extend(span),
    };
    let mut segments = schedule.whole_during(id, window).peekable();
    let first = segments.peek().map_or(window.start, |first| first.0.start);
    let mut samples = schedule.samples(id, first).peekable();
    let stays = |was_under, stack| marked.has(stack) || (was_under && partial.has(stack));
    let mut was_under = false;
    while let Some((whole, segment)) = segments.next() {
        if segment.state != State::Running {
            was_under =
                stays(was_under && matches!(segment.state, State::Runnable(_)), segment.stack);
            if was_under {
                keep(whole);
            }
            continue;
        }
        let mut start = whole.start;
        was_under = stays(was_under, segment.stack);
        while let Some((end, stack)) = samples.next_if(|sample| sample.0 <= whole.end) {
            if end > start {
                was_under = stays(was_under, stack);
                if was_under {
                    keep(Span { start, end });
                }
                start = end;
            }
        }
        // Under the function at both ends, and nothing seen between: one stay.
        let leaves_at = segments.peek().map_or(StackId::EMPTY, |next| next.1.stack);
        let next_sample = samples.peek().map(|sample| stays(was_under, sample.1));
        let at_the_end = segments.peek().is_none() && was_under;
        if (was_under && stays(true, leaves_at)) || next_sample.unwrap_or(at_the_end) {
            keep(Span { start, end: whole.end });
        }
    }
    spans
}
