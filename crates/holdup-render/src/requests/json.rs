//! The `requests` report as JSON.

use holdup_analysis::why::{self as found, Requests};
use holdup_model::Stacks;
use serde::Serialize;

use super::text;
use crate::histogram;
use crate::json::is_false;
use crate::why::json::{Cause, Stall, cause, stall};

#[derive(Serialize)]
pub(super) struct Document<'a> {
    summary: String,
    start_ns: u64,
    end_ns: u64,
    count: u64,
    first_count: u64,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    ports: Vec<Port>,
    slow: Group,
    typical: Group,
    causes: Vec<Compared<'a>>,
    worst: Vec<Request<'a>>,
    histogram: Vec<Bucket<'a>>,
}

#[derive(Serialize)]
struct Port {
    port: u16,
    count: u64,
}

#[derive(Serialize)]
struct Group {
    count: u64,
    first_count: u64,
    explained: u64,
    min_ns: u64,
    mean_ns: u64,
}

#[derive(Serialize)]
struct Compared<'a> {
    slow_ns: u64,
    typical_ns: u64,
    #[serde(flatten)]
    cause: Cause<'a>,
}

#[derive(Serialize)]
struct Request<'a> {
    peer: &'a str,
    port: u16,
    #[serde(skip_serializing_if = "is_false")]
    first: bool,
    #[serde(flatten)]
    stall: Stall<'a>,
}

#[derive(Serialize)]
struct Bucket<'a> {
    from_ns: u64,
    to_ns: u64,
    count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    longest: Option<Request<'a>>,
}

pub(super) fn document<'a>(found: &'a Requests, stacks: &'a Stacks) -> Document<'a> {
    let request = |request: &'a found::Request| Request {
        peer: request.peer.as_str(),
        port: request.port,
        first: request.is_first,
        stall: stall(&request.stall, stacks),
    };
    let compared = |it: &'a found::Compared| Compared {
        slow_ns: it.cause.time.0,
        typical_ns: it.typical.0,
        cause: cause(&it.cause, stacks),
    };
    let buckets = histogram::rows(&found.histogram).into_iter().map(|(range, count)| {
        let longest = found.examples.iter().find(|it| range.contains(&it.stall.span.length()));
        Bucket { from_ns: range.start.0, to_ns: range.end.0, count, longest: longest.map(request) }
    });
    Document {
        summary: text::headline(found),
        start_ns: found.span.start.0,
        end_ns: found.span.end.0,
        count: found.count,
        first_count: found.first_count,
        p50_ns: found.p50.0,
        p99_ns: found.p99.0,
        max_ns: found.max.0,
        ports: found.ports.iter().map(|&(port, count)| Port { port, count }).collect(),
        slow: group(&found.slow),
        typical: group(&found.typical),
        causes: found.causes.iter().map(compared).collect(),
        worst: found.worst.iter().map(request).collect(),
        histogram: buckets.collect(),
    }
}

fn group(group: &found::Group) -> Group {
    Group {
        count: group.count,
        first_count: group.first_count,
        explained: group.explained,
        min_ns: group.shortest.0,
        mean_ns: group.mean.0,
    }
}
