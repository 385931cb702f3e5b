//! The `syscalls` report as JSON.

use holdup_analysis::syscalls::Calls;
use holdup_model::{Name, Nanos};
use serde::{Serialize, Serializer};

use super::SyscallsReport;
use crate::json::{Frame, Text, frames};

#[derive(Serialize)]
pub(super) struct Document<'a> {
    syscalls: Vec<Sum>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sites: Option<Vec<Site<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<Vec<Thread>>,
}

#[derive(Serialize)]
struct Sum {
    name: Text,
    calls: u64,
    errors: u64,
    total_ns: u64,
    min_ns: u64,
    avg_ns: u64,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    #[serde(serialize_with = "as_object")]
    errnos: Vec<(Text, u64)>,
}

#[derive(Serialize)]
struct Site<'a> {
    #[serde(flatten)]
    sum: Sum,
    stack: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Thread {
    #[serde(flatten)]
    sum: Sum,
    comm: Text,
    tid: Option<u32>,
}

fn as_object<S: Serializer>(counts: &[(Text, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().map(|(name, count)| (name, count)))
}

impl Sum {
    fn of(name: &Name, calls: &Calls) -> Self {
        let (tally, ns) = (&calls.tally, |time: Option<Nanos>| time.unwrap_or_default().0);
        Self {
            name: name.into(),
            calls: tally.hits,
            errors: calls.failed(),
            total_ns: calls.total().0,
            min_ns: ns(tally.min()),
            avg_ns: ns(tally.average()),
            p50_ns: ns(tally.percentile(50)),
            p99_ns: ns(tally.percentile(99)),
            max_ns: ns(tally.max()),
            errnos: calls.errors.iter().map(|(name, &count)| (name.into(), count)).collect(),
        }
    }
}

impl<'a> Document<'a> {
    pub fn of(report: &'a SyscallsReport) -> Self {
        let SyscallsReport { summary, stacks, layout, .. } = report;
        let by_name = summary.by(|origin| origin.call.clone());
        let sites = || {
            let sites = report.sites().into_iter().map(|((name, stack), calls)| Site {
                sum: Sum::of(&name, &calls),
                stack: frames(stacks, stack),
            });
            sites.collect()
        };
        let threads = || {
            let rows = summary.by(|origin| (origin.tid, origin.comm.clone(), origin.call.clone()));
            let threads = rows.iter().map(|((tid, comm, name), calls)| Thread {
                sum: Sum::of(name, calls),
                comm: comm.into(),
                tid: tid.map(|tid| tid.0),
            });
            threads.collect()
        };
        Self {
            syscalls: by_name.iter().map(|(name, calls)| Sum::of(name, calls)).collect(),
            sites: summary.has_stacks().then(sites),
            threads: layout.per_thread.then(threads),
        }
    }
}
