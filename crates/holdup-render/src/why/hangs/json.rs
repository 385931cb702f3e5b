//! `still_blocked` and `deadlocks`.

use holdup_analysis::why::{Activity, Deadlock, Hang, Held, Party, Suspicion, Why};
use holdup_model::{Stacks, TaskState, Tid};
use indexmap::IndexMap;
use serde::Serialize;

use super::words;
use crate::json::{Frame, frames, is_false};
use crate::why::json::{Command, On, command, on};

#[derive(Serialize)]
pub struct Hangs<'a> {
    still_blocked: Vec<Blocked<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deadlocks: Vec<Vec<Member<'a>>>,
    /// Each is given once, since thousands may wait for one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holding: Vec<Member<'a>>,
}

#[derive(Serialize)]
struct Blocked<'a> {
    comm: &'a str,
    tid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    ns: u64,
    throughout: bool,
    uninterruptible: bool,
    #[serde(skip_serializing_if = "is_false")]
    idle: bool,
    #[serde(skip_serializing_if = "is_false")]
    unrelated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadlock: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    on: Option<On<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holders: Vec<Holder<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holder_chain: Vec<Step>,
    #[serde(flatten)]
    wait: Wait,
    stack: Vec<Frame<'a>>,
    #[serde(flatten)]
    command: Command<'a>,
}

#[derive(Serialize)]
struct Holder<'a> {
    comm: &'a str,
    tid: u32,
    pid: u32,
}

#[derive(Serialize)]
struct Step {
    tid: u32,
    summary: String,
}

#[derive(Serialize)]
struct Member<'a> {
    #[serde(flatten)]
    who: Holder<'a>,
    state: &'static str,
    summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    on: Option<On<'a>>,
    #[serde(flatten)]
    wait: Wait,
    stack: Vec<Frame<'a>>,
    #[serde(flatten)]
    command: Command<'a>,
}

#[derive(Default, Serialize)]
struct Wait {
    #[serde(skip_serializing_if = "Option::is_none")]
    holder_count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finding: Option<&'static str>,
    #[serde(skip_serializing_if = "is_false")]
    can_time_out: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    connection: Option<Connection>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct Connection {
    state: &'static str,
    unsent_bytes: u32,
    unacknowledged_bytes: u32,
    retransmissions: u32,
    #[serde(skip_serializing_if = "is_false")]
    unaccepted: bool,
}

pub fn hangs<'a>(why: &'a Why, stacks: &'a Stacks) -> Hangs<'a> {
    let cycle = |Deadlock(members): &'a Deadlock| {
        let pairs = members.iter().zip(members.iter().cycle().skip(1));
        pairs.map(|(waiter, next)| member(waiter, words::in_cycle(waiter, next), stacks)).collect()
    };
    let holders = why.hangs.iter().flat_map(|hang| hang.chain.iter().skip(1).chain(&hang.holders));
    let holding: IndexMap<Tid, _> = holders.map(|party| (party.tid, party)).collect();
    Hangs {
        still_blocked: why.hangs.iter().map(|hang| blocked(hang, stacks)).collect(),
        deadlocks: why.deadlocks.iter().map(cycle).collect(),
        holding: holding
            .into_values()
            .map(|party| member(party, words::doing(party), stacks))
            .collect(),
    }
}

fn blocked<'a>(hang: &'a Hang, stacks: &'a Stacks) -> Blocked<'a> {
    let steps = hang.chain.iter().zip(hang.chain.iter().skip(1));
    let mut wait = hang.chain.first().map(|own| wait(own)).unwrap_or_default();
    wait.remarks.extend(words::open_cycle(hang));
    Blocked {
        comm: hang.comm.as_str(),
        tid: hang.tid.0,
        pid: hang.pid.map(|pid| pid.0),
        ns: hang.length.0,
        throughout: hang.throughout,
        uninterruptible: hang.state == TaskState::Uninterruptible,
        idle: hang.suspicion == Suspicion::Idle,
        unrelated: !hang.is_related,
        deadlock: match hang.suspicion {
            Suspicion::Deadlocked => Some("member"),
            Suspicion::BehindDeadlock => Some("behind"),
            _ => None,
        },
        on: hang.on.as_ref().map(on),
        holders: hang.holders.iter().map(|party| who(party)).collect(),
        holder_chain: steps
            .map(|(waiter, it)| Step { tid: it.tid.0, summary: words::holder(waiter, it) })
            .collect(),
        wait,
        stack: frames(stacks, hang.stack),
        command: command(hang.command.as_ref()),
    }
}

fn who(party: &Party) -> Holder<'_> {
    Holder { comm: party.comm.as_str(), tid: party.tid.0, pid: party.pid.0 }
}

fn member<'a>(party: &'a Party, summary: String, stacks: &'a Stacks) -> Member<'a> {
    Member {
        who: who(party),
        state: match party.activity {
            Activity::Stopped => "stopped",
            Activity::Uninterruptible => "uninterruptible",
            Activity::Running => "running",
            Activity::Sleeping => "sleeping",
            Activity::Blocked | Activity::Idle => "blocked",
        },
        summary,
        on: party.on.as_ref().map(on),
        wait: wait(party),
        stack: frames(stacks, party.stack),
        command: command(party.command.as_ref()),
    }
}

fn wait(party: &Party) -> Wait {
    let (finding, sentence) = words::finding(party).unzip();
    Wait {
        holder_count: if let Held::By(threads) = party.held { Some(threads) } else { None },
        finding,
        can_time_out: party.can_time_out,
        connection: party.connection.map(|connection| Connection {
            state: connection.state_name(),
            unsent_bytes: connection.unsent,
            unacknowledged_bytes: connection.unacknowledged,
            retransmissions: connection.retransmissions,
            unaccepted: connection.is_unaccepted,
        }),
        remarks: sentence.into_iter().chain(party.connection.map(words::connection)).collect(),
    }
}
