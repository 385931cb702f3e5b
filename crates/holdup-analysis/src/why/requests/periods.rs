//! The time of all requests, a period at a time. A request is charged when its reply is written.

use std::hash::Hash;

use holdup_model::{Loss, Nanos, Note, RequestNote, Stacks, Tid, Timestamp};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::survey::{self, Survey};
use super::{Explainer, RequestQuery};
use crate::sched::{Exchange, Schedule, Span};
use crate::why::Charged;
use crate::why::ledger::Ledger;

/// A reply can turn out to have ended this long before the event that shows it.
const GRACE: Nanos = Nanos::from_millis(1_000);

/// How far each request has been charged that the next period may see again, by its start and port.
/// A reply can go on after the end of a period.
#[derive(Default)]
pub(in crate::why) struct ChargedRequests(FxHashMap<(Timestamp, u16), Timestamp>);

impl ChargedRequests {
    /// `period` ends where the schedule does.
    pub fn charge<K: Eq + Hash>(
        &mut self,
        schedule: &Schedule,
        query: &RequestQuery,
        (period, horizon): (Span, Nanos),
        mut group: impl FnMut(Tid) -> K,
        stacks: &mut Stacks,
    ) -> Charged<K> {
        let (earlier, mut latest) = (std::mem::take(&mut self.0), FxHashMap::default());
        let (mut explainer, mut ledgers) =
            (Explainer::new(schedule, stacks), IndexMap::<K, Ledger>::new());
        // Asking for a group may be slow, and there are many requests for each thread.
        let mut places = FxHashMap::default();
        for request in survey::requests(schedule, query) {
            let (key, Span { start, end }) = ((request.span.start, request.port), request.span);
            let from = match earlier.get(&key) {
                Some(&charged) => charged,
                None if end > period.start - GRACE => start,
                None => end,
            };
            if end > period.end - GRACE {
                self.0.insert(key, end.max(from));
            }
            latest.insert(request.connection, (key, end.max(from)));
            if from < end {
                let place = *places.entry(request.writer).or_insert_with(|| {
                    let entry = ledgers.entry(group(schedule.roster.thread(request.writer).tid));
                    let place = entry.index();
                    entry.or_default();
                    place
                });
                let rest = Exchange { span: Span { start: from, end }, ..request };
                explainer.walk(&rest, &mut ledgers[place], stacks);
            }
        }
        self.0.extend(latest.into_values());
        let mut charged = Charged::of(&explainer.walker, ledgers, stacks);
        charged.loss.merge(left_out(schedule, query, period, horizon));
        charged
    }
}

/// Only what lasts from period to period. Each window cuts a few requests at its edges, which another has whole.
fn left_out(schedule: &Schedule, query: &RequestQuery, period: Span, horizon: Nanos) -> Loss {
    let mut loss = Survey::of(schedule, query, 0, period).loss;
    loss.notes.retain(|note| {
        !matches!(
            note,
            Note::Request(
                RequestNote::Incomplete { .. }
                    | RequestNote::Unanswered { .. }
                    | RequestNote::ArrivalsUnseen { .. }
            )
        )
    });
    let unanswered = schedule.served.iter().flat_map(|served| &served.unanswered);
    let ages = unanswered.filter(|it| query.takes(it.0)).map(|it| period.end - it.1);
    let too_old: Vec<_> = ages.filter(|&age| age > horizon.max(GRACE)).collect();
    if let Some(&longest) = too_old.iter().max() {
        loss.note(RequestNote::Unanswered { count: too_old.len() as u64, longest });
    }
    loss
}
