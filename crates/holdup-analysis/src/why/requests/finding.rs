//! What `requests` finds.

use holdup_model::{Histogram, Loss, Name, Nanos, Profile};

use crate::sched::{Exchange, Span, ThreadId};
use crate::why::{Cause, Stall};

#[derive(Clone, Debug)]
pub struct Requests {
    /// The part of the trace that was asked about.
    pub span: Span,
    pub count: u64,
    /// How many are among their connection's first exchanges.
    pub first_count: u64,
    pub histogram: Histogram,
    pub p50: Nanos,
    pub p99: Nanos,
    pub max: Nanos,
    /// How many each port has, most first. Unix sockets are port 0.
    pub ports: Vec<(u16, u64)>,
    pub slow: Group,
    pub typical: Group,
    /// The largest difference first.
    pub causes: Vec<Compared>,
    /// Longest first.
    pub worst: Vec<Request>,
    /// The longest request of each power of two that has any, shortest first.
    pub examples: Vec<Request>,
    /// The age of the oldest that had no reply at the end.
    pub longest_unanswered: Nanos,
    pub loss: Loss,
}

/// The slow requests, or the typical ones.
#[derive(Clone, Debug)]
pub struct Group {
    pub count: u64,
    pub first_count: u64,
    pub shortest: Nanos,
    /// How many of them were explained. What follows is of those.
    pub explained: u64,
    pub mean: Nanos,
    /// Their time in all.
    pub profile: Profile,
}

#[derive(Clone, Debug)]
pub struct Compared {
    /// Its time is the mean for one slow request.
    pub cause: Cause,
    /// The mean for one typical request.
    pub typical: Nanos,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// Its thread is the one that wrote the reply.
    pub stall: Stall,
    pub peer: Name,
    pub port: u16,
    pub is_first: bool,
    pub(super) exchange: Exchange<ThreadId>,
}
