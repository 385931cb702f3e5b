//! Causes as the rows of a table, for engines that speak SQL.
//!
//! A row holds text and no ids, so it outlives the stacks that it was made from.

mod parquet;

use std::cmp::Reverse;

use holdup_analysis::sched::Span;
use holdup_analysis::why::{Cause, Compared, Detail};
use holdup_model::{Name, Nanos, Stacks};
use indexmap::IndexMap;

pub use self::parquet::write_parquet;
use crate::why::{innermost, reason};

/// What tells one cause from another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Key {
    cgroup: Option<Name>,
    via: Vec<Name>,
    kind: Option<&'static str>,
    detail: Option<&'static str>,
    reason: Option<&'static str>,
    function: Option<String>,
    by: Option<Name>,
    on: Option<(&'static str, Name)>,
    stack: Vec<Name>,
    idle: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Times {
    all: Nanos,
    /// Where `all` is the mean for one slow request: the mean for a typical one.
    typical: Option<Nanos>,
}

/// Where and when a trace was taken, as far as it says.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    pub host: Option<Name>,
    /// The moment that its events count as 0, since 1970.
    pub origin: Option<Nanos>,
}

/// One host's causes over one stretch of time, and what they lack.
#[derive(Clone, Debug, Default)]
pub struct Period {
    pub host: Option<Name>,
    /// Since 1970.
    pub start: Option<Nanos>,
    pub length: Nanos,
    pub lost: u64,
    /// The time for which the hooks were off.
    pub untraced: Nanos,
    /// The stalls over the trigger, if there is one.
    pub stalls: Option<StallCounts>,
    rows: IndexMap<Key, Times>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct StallCounts {
    pub all: u64,
    /// Those that have no recording.
    pub unsaved: u64,
}

impl Period {
    /// For the part `span` of a trace. It has no rows yet.
    pub fn of_trace(trace: &Provenance, span: Span, lost: u64) -> Self {
        Self {
            host: trace.host.clone(),
            start: trace.origin.map(|origin| origin + Nanos(span.start.0)),
            length: span.length(),
            lost,
            ..Self::default()
        }
    }

    /// Causes that agree in every column become one row.
    pub fn add(&mut self, cause: &Cause, cgroup: Option<&Name>, stacks: &Stacks) {
        self.row(cause, cgroup, stacks).all += cause.time;
    }

    /// Its time is the mean for one slow request, as in the JSON.
    pub fn add_compared(&mut self, Compared { cause, typical }: &Compared, stacks: &Stacks) {
        let times = self.row(cause, None, stacks);
        times.all += cause.time;
        *times.typical.get_or_insert_default() += *typical;
    }

    fn row(&mut self, cause: &Cause, cgroup: Option<&Name>, stacks: &Stacks) -> &mut Times {
        let end = cause.end();
        let key = Key {
            cgroup: cgroup.cloned(),
            via: cause.chain.iter().map(|link| link.comm.clone()).collect(),
            kind: Some(cause.kind.name()),
            detail: cause.detail.map(Detail::name),
            reason: reason(cause.kind),
            function: innermost(stacks, end.stack),
            by: cause.by.as_ref().map(|by| by.comm.clone()),
            on: end.on.as_ref().map(|on| (on.kind.name(), on.name.clone())),
            stack: stacks.frames(end.stack).map(|frame| frame.function().into_owned()).collect(),
            idle: cause.idle,
        };
        self.rows.entry(key).or_default()
    }

    /// Largest first. A period without causes has one empty row, which carries its loss.
    fn rows<'a>(&'a self, empty: &'a Key) -> Vec<Row<'a>> {
        let mut rows: Vec<_> =
            self.rows.iter().map(|(key, &times)| Row { period: self, key, times }).collect();
        if rows.is_empty() {
            rows.push(Row { period: self, key: empty, times: Times::default() });
        }
        rows.sort_by_key(|row| Reverse(row.times.all));
        rows
    }
}

struct Row<'a> {
    period: &'a Period,
    key: &'a Key,
    times: Times,
}
