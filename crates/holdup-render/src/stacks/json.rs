//! The `stacks` report as JSON.

use holdup_model::{Name, StackId, Tid, Unit};
use serde::Serialize;

use super::StacksReport;
use crate::folded::shown;
use crate::json::{Frame, frames};

#[derive(Serialize)]
pub(super) struct Document<'a> {
    total: u64,
    unit: &'static str,
    whole_share: Option<f64>,
    #[serde(flatten)]
    run: Option<Run>,
    stacks: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Run {
    duration_ns: u64,
    blocked_ns: u64,
    preempted_ns: u64,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    thread: Thread<'a>,
    value: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waker: Option<Thread<'a>>,
}

#[derive(Serialize)]
struct Thread<'a> {
    comm: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    stack: Vec<Frame<'a>>,
}

impl<'a> Document<'a> {
    pub fn of(report: &StacksReport<'a>) -> Self {
        let StacksReport { stacks, profile, run, .. } = *report;
        let mut rows: Vec<_> = profile.rows.iter().collect();
        rows.sort_by_key(|row| (row.value, &row.comm, row.tid, row.stack));
        let thread = |comm: &'a Name, tid: Option<Tid>, stack: StackId| Thread {
            comm: comm.as_str(),
            tid: tid.map(|tid| tid.0),
            stack: frames(stacks, stack),
        };
        let rows = rows.into_iter().map(|row| Row {
            thread: thread(&row.comm, row.tid, row.stack),
            value: shown(profile.unit, row.value),
            count: row.count,
            waker: row.waker.as_ref().map(|waker| thread(&waker.comm, waker.tid, waker.stack)),
        });
        let rows: Vec<_> = rows.collect();
        Self {
            total: rows.iter().fold(0, |sum, row| sum.saturating_add(row.value)),
            unit: if profile.unit == Unit::Nanoseconds { "us" } else { "count" },
            whole_share: profile.whole_share(stacks),
            run: run.map(|(duration, totals)| Run {
                duration_ns: duration.0,
                blocked_ns: totals.blocked.0,
                preempted_ns: totals.preempted.0,
            }),
            stacks: rows,
        }
    }
}
