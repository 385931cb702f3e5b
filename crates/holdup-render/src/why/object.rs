//! What a thread waited on, in a few words.

use holdup_analysis::why::WaitedOn;
use holdup_model::ObjectKind;

use super::place::shorten;

/// Longer names, as paths have them, lose their middle.
const WIDEST_NAME: usize = 60;

/// Completes "waits ": `on lock queue_mutex`, `for child cc (pid 7)`.
pub(super) fn phrase(on: &WaitedOn) -> String {
    let (name, count) = (shorten(&on.name.to_string(), WIDEST_NAME), on.others + 1);
    let one = match on.kind {
        ObjectKind::Child if count > 1 => return format!("for {count} children"),
        ObjectKind::Thread if count > 1 => return format!("for {count} threads"),
        ObjectKind::Child if name == "any child" => format!("for {name}"),
        ObjectKind::Child => format!("for child {name}"),
        ObjectKind::Thread => format!("for thread {name}"),
        ObjectKind::Gil => "for the GIL".to_owned(),
        ObjectKind::OtherThreads => format!("for {name}"),
        _ if name == "anon_inode:[signalfd]" => "for a signal".to_owned(),
        // The kernel's names for these say what they are.
        _ if ["pipe:", "socket:", "anon_inode:"].iter().any(|start| name.starts_with(start)) => {
            format!("on {name}")
        }
        ObjectKind::Listener => format!("for a connection to {name}"),
        ObjectKind::Client if name.starts_with(|c: char| c.is_ascii_digit() || c == '[') => {
            format!("for client {name}")
        }
        ObjectKind::Client => format!("for a client of {name}"),
        ObjectKind::File => format!("on {name}"),
        kind => format!("on {} {name}", kind.name()),
    };
    match (on.others, on.part) {
        (0, None) => one,
        (0, Some(_)) => format!("partly {one}"),
        (1, _) => format!("{one} and 1 other"),
        (others, _) => format!("{one} and {others} others"),
    }
}
