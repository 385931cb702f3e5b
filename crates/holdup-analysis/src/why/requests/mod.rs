//! What is different about a server's slow requests.
//!
//! The slow ones and the typical ones are walked into one ledger, so that both have the same causes.

mod finding;
mod path;
mod periods;
mod ranks;
mod survey;

use std::cmp::Reverse;

pub use finding::{Compared, Group, Request, Requests};
use holdup_model::{Loss, Nanos, RequestNote, StackId, Stacks, Timeline, WhyNote};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use self::periods::ChargedRequests;
use self::ranks::rounded;
use self::survey::Survey;
use super::entries::{self, Entry};
use super::ledger::Ledger;
use super::timeline::Shown;
use super::walk::Walker;
use super::{Cause, Focus, WhyError, causes, profile};
use crate::sched::{Exchange, Schedule, Span, ThreadId};

/// Of more slow or typical requests than this, an even choice is explained.
const MOST_EXPLAINED: u64 = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestQuery {
    /// The listeners' ports, or none for all listeners.
    pub ports: Vec<u16>,
    /// A request is slow if it is longer. Otherwise the worst hundredth are.
    pub slow: Option<Nanos>,
}

impl RequestQuery {
    pub(super) fn takes(&self, port: u16) -> bool {
        self.ports.is_empty() || self.ports.contains(&port)
    }
}

struct Explainer<'a> {
    walker: Walker<'a>,
    /// Where each thread waits for new work.
    idle: FxHashMap<ThreadId, FxHashSet<StackId>>,
}

impl<'a> Explainer<'a> {
    fn new(schedule: &'a Schedule, stacks: &Stacks) -> Self {
        Self { walker: Walker::new(schedule, &Focus::All, stacks), idle: FxHashMap::default() }
    }

    fn walk(&mut self, request: &Exchange<ThreadId>, ledger: &mut Ledger, stacks: &Stacks) {
        let (walker, id) = (&self.walker, request.writer);
        let is_main = walker.schedule.roster.thread(id).is_main();
        let survey = || walker.places(id, walker.schedule.window, stacks).idle(is_main, true);
        path::walk(walker, request, self.idle.entry(id).or_insert_with(survey), ledger);
    }

    /// Leaves only the chains in the ledger. The entries' times are means for one request.
    fn group<I: Iterator<Item = Exchange<ThreadId>>>(
        &mut self,
        members: impl Fn() -> I,
        ledger: &mut Ledger,
        stacks: &mut Stacks,
    ) -> (Group, Vec<Entry>) {
        let (mut count, mut first_count, mut shortest) = (0, 0, None);
        for request in members() {
            count += 1;
            first_count += u64::from(request.is_first);
            shortest = Some(request.span.length().min(shortest.unwrap_or(Nanos(u64::MAX))));
        }
        // A fixed stride would fall in step with a client that repeats itself.
        let share = (u128::from(MOST_EXPLAINED) << 64) / u128::from(count).max(1);
        let is_chosen = |index: u64| u128::from(index.wrapping_mul(0x9e37_79b9_7f4a_7c15)) < share;
        let (mut explained, mut total) = (0, Nanos::ZERO);
        for (request, _) in members().zip(0..).filter(|&(_, index)| is_chosen(index)) {
            self.walk(&request, ledger, stacks);
            explained += 1;
            total += request.span.length();
        }
        let mut entries = entries::of(&self.walker, ledger, &entries::routes(ledger), stacks);
        let profile = profile::of(&self.walker, ledger, &entries, stacks);
        // Rounding each entry by itself would lose the small ones.
        let (mut sum, mut given) = (0, 0);
        for entry in &mut entries {
            sum += entry.time.0;
            entry.time = Nanos(sum / explained - std::mem::replace(&mut given, sum / explained));
        }
        entries.retain(|entry| entry.time > Nanos::ZERO);
        ledger.times.clear();
        ledger.samples.clear();
        // A count over all of the requests would stand beside the time of one.
        ledger.timeouts.clear();
        let (shortest, mean) = (shortest.unwrap_or_default(), Nanos(total.0 / explained.max(1)));
        (Group { count, first_count, shortest, explained, mean, profile }, entries)
    }

    fn one_by_one(
        &mut self,
        requests: Vec<Exchange<ThreadId>>,
        stacks: &mut Stacks,
    ) -> Vec<Request> {
        let schedule = self.walker.schedule;
        let peers = schedule.peers(requests.iter().map(|request| request.connection));
        let explain = |exchange: Exchange<ThreadId>| {
            let mut ledger = Ledger::default();
            self.walk(&exchange, &mut ledger, stacks);
            Request {
                stall: schedule.stall(
                    &self.walker,
                    (exchange.writer, exchange.span),
                    &ledger,
                    stacks,
                ),
                peer: peers[&exchange.connection].clone(),
                port: exchange.port,
                is_first: exchange.is_first,
                exchange,
            }
        };
        requests.into_iter().map(explain).collect()
    }
}

impl Schedule {
    /// `worst` is how many are explained one by one. Adds the stacks that the findings use.
    pub fn requests(
        &self,
        query: &RequestQuery,
        worst: usize,
        stacks: &mut Stacks,
    ) -> Result<Requests, WhyError> {
        let span = self.span.and_then(|span| span.overlap(self.window)).ok_or(WhyError::Empty)?;
        let survey = Survey::of(self, query, worst, span);
        let (ranks, count) = (&survey.ranks, survey.ranks.count);
        let least_slow = ranks.at(count - count.div_ceil(100) + 1);
        let is_slow =
            |length| query.slow.map_or(rounded(length) >= least_slow, |slow| length > slow);
        let all = || survey::requests(self, query);
        let (mut explainer, mut ledger) = (Explainer::new(self, stacks), Ledger::default());
        let (slow, mut entries) =
            explainer.group(|| all().filter(|it| is_slow(it.span.length())), &mut ledger, stacks);
        // The middle half of the rest has none of a cause that is rare, but not as rare as the slow ones.
        let rest = count - slow.count;
        let middle = ranks.at(rest / 4 + 1)..=ranks.at(rest - rest / 4);
        let is_typical = |length| !is_slow(length) && middle.contains(&rounded(length));
        let (typical, others) = explainer.group(
            || all().filter(|it| is_typical(it.span.length())),
            &mut ledger,
            stacks,
        );
        entries.extend(others.into_iter().map(|entry| Entry { is_typical: true, ..entry }));
        let both = causes::summarise(
            &explainer.walker,
            &ledger,
            &entries::routes(&ledger),
            &entries,
            stacks,
        );
        let mut causes: Vec<_> = both.into_iter().map(compared).collect();
        causes.sort_by_key(|it| Reverse(i128::from(it.cause.time.0) - i128::from(it.typical.0)));

        let mut loss = Loss { events: self.uncounted, ..survey.loss };
        if slow.explained < slow.count {
            loss.note(RequestNote::Sampled { explained: slow.explained, slow: slow.count });
        }
        if ledger.lacks_details() || self.roster.lacks_details {
            loss.note(WhyNote::DetailsLeftOut);
        }
        if ledger.is_full() {
            loss.note(WhyNote::ChainsShortened);
        }
        let found = Requests {
            span,
            count,
            first_count: survey.first_count,
            p50: ranks.percentile(50),
            p99: ranks.percentile(99),
            max: survey.examples.last().map_or(Nanos::ZERO, |longest| longest.span.length()),
            histogram: survey.histogram,
            ports: survey.ports,
            slow,
            typical,
            causes,
            worst: explainer.one_by_one(survey.worst, stacks),
            examples: explainer.one_by_one(survey.examples, stacks),
            longest_unanswered: survey.longest_unanswered,
            loss,
        };
        self.take_failure().map_or(Ok(found), |error| Err(WhyError::Spool(error.to_string())))
    }

    /// It has only the time around the requests that are explained one by one.
    pub fn timeline_of_requests(&self, found: &Requests, stacks: &Stacks) -> Timeline {
        let (mut explainer, mut ledger) = (Explainer::new(self, stacks), Ledger::default());
        ledger.path = Some(Vec::new());
        let (mut windows, mut subjects, mut total) = (Vec::new(), Vec::new(), Nanos::ZERO);
        for Request { exchange, .. } in found.worst.iter().chain(&found.examples) {
            explainer.walk(exchange, &mut ledger, stacks);
            let (span, length) = (exchange.span, exchange.span.length());
            windows.extend(
                Span { start: span.start - length, end: span.end + length }.overlap(found.span),
            );
            subjects.push(exchange.writer);
            total += length;
        }
        let path = ledger.path.unwrap_or_default();
        self.tracks(&explainer.walker, Shown { windows, subjects, path, total })
    }
}

/// The cause's times are of both groups, and become the slow one's.
fn compared((mut cause, typical): (Cause, Nanos)) -> Compared {
    let (both, slow) = (cause.time, cause.time - typical);
    let parts = cause.chain.iter_mut().filter_map(|link| link.on.as_mut()?.part.as_mut());
    for time in parts.chain(cause.hottest.iter_mut().map(|hot| &mut hot.1)) {
        *time = Nanos((u128::from(time.0) * u128::from(slow.0) / u128::from(both.0).max(1)) as u64);
    }
    Compared { cause: Cause { time: slow, ..cause }, typical }
}
