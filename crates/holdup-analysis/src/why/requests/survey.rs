//! One pass over the exchanges: which are requests, how long they are, and what is left out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use holdup_model::{Histogram, Loss, Nanos, RequestNote};
use rustc_hash::FxHashSet;

use super::RequestQuery;
use super::ranks::Ranks;
use crate::sched::{Exchange, Flaw, Schedule, Span, ThreadId};

#[derive(Default)]
pub(super) struct Survey {
    pub ranks: Ranks,
    pub histogram: Histogram,
    pub first_count: u64,
    pub ports: Vec<(u16, u64)>,
    pub worst: Vec<Exchange<ThreadId>>,
    pub examples: Vec<Exchange<ThreadId>>,
    pub longest_unanswered: Nanos,
    pub loss: Loss,
}

fn is_multiplexed(schedule: &Schedule, exchange: &Exchange<ThreadId>) -> bool {
    schedule.served.as_ref().is_some_and(|served| served.multiplexed.contains(&exchange.connection))
}

pub(super) fn requests(
    schedule: &Schedule,
    query: &RequestQuery,
) -> impl Iterator<Item = Exchange<ThreadId>> {
    schedule
        .exchanges()
        .filter(|it| query.takes(it.port) && it.flaw.is_none() && !is_multiplexed(schedule, it))
}

impl Survey {
    pub fn of(schedule: &Schedule, query: &RequestQuery, worst: usize, span: Span) -> Self {
        let mut survey = Self::default();
        let (mut ports, mut examples) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
        let keep_worst = |list: &mut Vec<Exchange<ThreadId>>| {
            list.sort_by_key(|request| Reverse(request.span.length()));
            list.truncate(worst);
        };
        let mut least_of_worst = Nanos::ZERO;
        for request in requests(schedule, query) {
            let length = request.span.length();
            survey.ranks.add(length);
            survey.histogram.record(length);
            survey.first_count += u64::from(request.is_first);
            *ports.entry(request.port).or_default() += 1;
            let example =
                examples.entry(length.0.max(1).ilog2()).or_insert_with(|| request.clone());
            if length > example.span.length() {
                example.clone_from(&request);
            }
            if length > least_of_worst {
                survey.worst.push(request);
            }
            if survey.worst.len() / 2 > worst {
                keep_worst(&mut survey.worst);
                least_of_worst = survey.worst.last().map_or(length, |last| last.span.length());
            }
        }
        keep_worst(&mut survey.worst);
        survey.examples = examples.into_values().collect();
        survey.ports = ports.into_iter().collect();
        survey.ports.sort_by_key(|port| Reverse(port.1));
        survey.note_left_out(schedule, query, span);
        survey
    }

    fn note_left_out(&mut self, schedule: &Schedule, query: &RequestQuery, span: Span) {
        let Some(served) = &schedule.served else { return };
        let (mut connections, mut exchanges, mut overlapping, mut incomplete) =
            (FxHashSet::default(), 0, 0, 0);
        for exchange in schedule.exchanges().filter(|it| query.takes(it.port)) {
            match exchange.flaw {
                _ if is_multiplexed(schedule, &exchange) => {
                    connections.insert(exchange.connection);
                    exchanges += 1;
                }
                Some(Flaw::Overlaps) => overlapping += 1,
                Some(Flaw::Incomplete) => incomplete += 1,
                None => {}
            }
        }
        // A reply may have gone through the ring.
        let unanswered = served
            .unanswered
            .iter()
            .filter(|it| query.takes(it.0) && served.io_uring_user.is_none());
        let ages: Vec<_> = unanswered.map(|&(_, start)| span.end - start).collect();
        self.longest_unanswered = ages.iter().copied().max().unwrap_or_default();
        // A busy server is in the middle of a few at any moment.
        let overdue = ages.iter().filter(|&&age| age > self.ranks.percentile(99)).count() as u64;
        let notes = [
            (exchanges, RequestNote::Multiplexed { connections: connections.len(), exchanges }),
            (overlapping, RequestNote::Overlapping { count: overlapping }),
            (incomplete, RequestNote::Incomplete { count: incomplete }),
            (served.unseen_arrivals, RequestNote::ArrivalsUnseen { count: served.unseen_arrivals }),
            (overdue, RequestNote::Unanswered { count: overdue, longest: self.longest_unanswered }),
        ];
        notes.into_iter().filter(|note| note.0 > 0).for_each(|note| self.loss.note(note.1));
        if let Some(id) = served.io_uring_user {
            let comm = schedule.roster.name(schedule.roster.thread(id).last_name()).clone();
            self.loss.note(RequestNote::IoUring { comm });
        }
    }
}
