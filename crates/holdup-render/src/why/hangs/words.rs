//! A holder, and what there is to know about a lock, in a sentence each.

use holdup_analysis::why::{Activity, Hang, Held, Party, Suspicion};
use holdup_model::{Connection, ObjectKind};

use crate::why::object;
use crate::why::text::count;

pub fn name(party: &Party) -> String {
    format!("{} (tid {})", party.comm, party.tid)
}

/// `waits on lock queue`, `is stopped`.
pub fn doing(party: &Party) -> String {
    let on = party.on.as_ref().map(|on| format!(" {}", object::phrase(on))).unwrap_or_default();
    match party.activity {
        Activity::Running => "is running".to_owned(),
        Activity::Stopped => "is stopped".to_owned(),
        Activity::Sleeping => "sleeps on a timer".to_owned(),
        Activity::Uninterruptible => format!("waits uninterruptibly{on}"),
        Activity::Blocked | Activity::Idle => format!("waits{on}"),
    }
}

/// What a holder is to the thread that waits for it. A child or a joined thread is the object itself.
fn role(waiter: &Party) -> Option<&'static str> {
    match waiter.on.as_ref()?.kind {
        ObjectKind::Child | ObjectKind::Thread => None,
        ObjectKind::Lock | ObjectKind::Gil => Some("holds it"),
        ObjectKind::File => Some("holds a lock on it"),
        _ if waiter.connection.is_some_and(|it| it.is_unaccepted) => Some("has not accepted it"),
        _ => Some("has the other end"),
    }
}

/// `cat (tid 7) has the other end, and is stopped`.
pub fn holder(waiter: &Party, holder: &Party) -> String {
    let among = match waiter.held {
        Held::By(threads @ 2..) => format!(", one of {threads} threads that can end it,"),
        _ => String::new(),
    };
    match role(waiter).filter(|_| among.is_empty()) {
        Some(role) => format!("{} {role}, and {}", name(holder), doing(holder)),
        None => format!("{}{among} {}", name(holder), doing(holder)),
    }
}

/// `waits on lock queue, which worker holds`.
pub fn in_cycle(waiter: &Party, next: &Party) -> String {
    let who = if next.tid == waiter.tid { "it alone".to_owned() } else { name(next) };
    match waiter.on.as_ref().map(|on| on.kind) {
        Some(ObjectKind::Child)
            if waiter.on.as_ref().is_some_and(|on| on.name.as_str() == "any child") =>
        {
            format!("{}, such as {who}", doing(waiter))
        }
        Some(ObjectKind::Child | ObjectKind::Thread) => doing(waiter),
        Some(ObjectKind::Lock) if next.tid == waiter.tid => {
            format!("{}, which it holds itself", doing(waiter))
        }
        Some(ObjectKind::Lock) => format!("{}, which {who} holds", doing(waiter)),
        Some(ObjectKind::File) => format!("{}, which {who} has locked", doing(waiter)),
        _ => format!("{}, whose other end {who} has", doing(waiter)),
    }
}

/// What is known of a wait besides its holders: a word for scripts, and a sentence.
pub fn finding(party: &Party) -> Option<(&'static str, String)> {
    let kind = party.on.as_ref().map(|on| on.kind);
    Some(match (party.held, party.inherited_from) {
        (Held::Absent(tid), Some(pid)) => (
            "inherited_across_fork",
            format!(
                "The lock was inherited across fork: thread {tid} of pid {pid} had it, and no thread here does."
            ),
        ),
        (_, Some(pid)) => {
            let taker = if pid.0 == 0 {
                "its taker has gone".to_owned()
            } else {
                format!("pid {pid} took it")
            };
            (
                "inherited_across_fork",
                format!("The lock was inherited across fork: {taker}, and a descriptor keeps it."),
            )
        }
        (Held::Absent(tid), None) => {
            ("owner_exited", format!("Its owner, thread {tid}, has exited without unlocking it."))
        }
        (Held::Readers(0), _) => {
            ("readers", "Readers hold it, and it does not store who they are.".to_owned())
        }
        (Held::Readers(readers), _) => (
            "readers",
            format!(
                "It is held by {}, and does not store who reads.",
                count(readers as usize, "reader")
            ),
        ),
        (Held::Changing, _) => {
            ("changing", "Its holder changes, so it is contended and not stuck.".to_owned())
        }
        (Held::NoOwner, _) if kind == Some(ObjectKind::Condition) => (
            "no_owner",
            "No owner is stored: any thread may signal a condition variable.".to_owned(),
        ),
        (Held::NoOwner, _) => {
            ("no_owner", "No owner is stored in it that holdup knows how to read.".to_owned())
        }
        (Held::Unknown | Held::By(_), _) => return None,
    })
}

pub fn connection(connection: Connection) -> String {
    let Connection { unsent, unacknowledged, retransmissions, .. } = connection;
    let (state, again) =
        (connection.state_name(), count(retransmissions as usize, "retransmission"));
    format!("TCP state {state}: {unsent} bytes unsent, {unacknowledged} unacknowledged, {again}.")
}

/// For a chain that closes on itself although it is not stuck for certain.
pub fn open_cycle(hang: &Hang) -> Option<String> {
    let back =
        hang.comes_back_to.as_ref().filter(|_| hang.suspicion > Suspicion::BehindDeadlock)?;
    let why = match hang.chain.iter().skip_while(|it| it.tid != back.tid).any(|it| it.can_time_out)
    {
        true => "a wait in it can time out",
        false => "it may yet move, or be ended by others",
    };
    Some(format!("That leads back to {}, but is no sure deadlock: {why}.", name(back)))
}
