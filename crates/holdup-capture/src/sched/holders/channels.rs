//! Who has the other end of a pipe or a socket.

use holdup_model::{Blocker, Connection, Holders, Pid};
use rustc_hash::FxHashSet;

use super::calls::Direction;
use super::look::Files;
use super::processes;
use super::wire::{FILE_FIFO, FILE_PIPE, FILE_TCP, FILE_UNIX, FileSight};

const ESTABLISHED: u16 = 1;
const CONNECTING: u16 = 2;
/// A poll that waits for more channels than this is a server's loop, which nobody in particular holds up.
const MOST_CHANNELS: usize = 3;

/// `None` for what is no channel, or one that is not keeping its user waiting.
pub fn resolve(file: &FileSight, direction: Direction, files: &Files) -> Option<Blocker> {
    match file.kind {
        FILE_PIPE | FILE_FIFO => pipe(file, direction, files),
        FILE_UNIX | FILE_TCP if !file.ends.is_listening() => Some(socket(file, direction, files)),
        _ => None,
    }
}

fn pipe(file: &FileSight, direction: Direction, files: &Files) -> Option<Blocker> {
    let (is_other_end, ends): (fn(&FileSight) -> bool, _) = match (direction, file.buffered) {
        (Direction::In, 0) => (FileSight::is_writable, file.writers),
        (Direction::Out, 1..) => (FileSight::is_readable, file.readers),
        _ => return None,
    };
    let others = files.with_id(file.id).filter(|other| is_other_end(other));
    // An end may be on its way through a socket, or be open outside our PID namespace.
    let seen: FxHashSet<_> = others.clone().map(|other| other.file).collect();
    Some(Blocker {
        holders: processes(others.map(|other| other.pid)),
        is_open_to_others: file.kind == FILE_FIFO || seen.len() < ends as usize,
        ..Blocker::default()
    })
}

fn socket(file: &FileSight, direction: Direction, files: &Files) -> Blocker {
    let peers = files.peers(file);
    let may_be_queued =
        file.ends.is_accepted == 0 && [ESTABLISHED, CONNECTING].contains(&file.ends.state);
    let listeners =
        if peers.is_empty() && may_be_queued { files.listeners(file) } else { Vec::new() };
    // Bytes or room that are on their way end a wait without anybody's help.
    let is_settled = |peer: &&FileSight| match direction {
        _ if file.kind == FILE_UNIX => file.socket_type != libc::SOCK_DGRAM as u32,
        Direction::In => peer.written == file.received,
        Direction::Out => peer.buffered > 0 && file.sent == file.acknowledged,
    };
    let times_out =
        if direction == Direction::In { file.read_times_out } else { file.write_times_out };
    let connection = (file.kind == FILE_TCP).then(|| Connection {
        state: file.ends.state as u8,
        // The first packet takes a sequence number, and is no data.
        unsent: if file.ends.state == CONNECTING {
            0
        } else {
            file.written.wrapping_sub(file.sent)
        },
        unacknowledged: if file.ends.state == CONNECTING {
            0
        } else {
            file.sent.wrapping_sub(file.acknowledged)
        },
        retransmissions: file.retransmissions,
        is_unaccepted: !listeners.is_empty(),
    });
    Blocker {
        holders: processes(peers.iter().chain(&listeners).map(|other| other.pid)),
        can_time_out: times_out != 0 || file.ends.state == CONNECTING,
        is_open_to_others: !peers.iter().all(is_settled),
        connection,
        ..Blocker::default()
    }
}

/// For a wait on several descriptors: who can end it, and the descriptor that it is for, if that is clear.
///
/// Descriptors that lead back into the process only serve to interrupt the wait, and do not count.
pub fn resolve_several(
    pid: Pid,
    wanted: &[(u32, Direction)],
    files: &Files,
) -> Option<(Blocker, Option<u32>)> {
    let mut channels = Vec::new();
    for &(fd, direction) in wanted {
        let file = files.get(pid, fd)?;
        if file.ends.is_listening() {
            return None;
        }
        let leads_out = |blocker: &Blocker| match &blocker.holders {
            Holders::Processes(pids) => wanted.len() == 1 || pids[..] != [pid],
            _ => blocker.connection.is_some(),
        };
        channels.extend(resolve(file, direction, files).filter(leads_out).map(|found| (found, fd)));
    }
    // A client waits for its connection, whatever else it keeps an eye on.
    channels.sort_by_key(|(blocker, _)| blocker.connection.is_none());
    let (first, fd) = channels.first().filter(|_| channels.len() <= MOST_CHANNELS)?;
    let alike = || {
        channels
            .iter()
            .map(|it| &it.0)
            .filter(|it| it.connection.is_some() == first.connection.is_some())
    };
    let pids = alike().flat_map(|blocker| match &blocker.holders {
        Holders::Processes(pids) => &pids[..],
        _ => &[],
    });
    let is_open =
        |blocker: &Blocker| blocker.is_open_to_others || blocker.holders == Holders::Unknown;
    let blocker = Blocker {
        holders: processes(pids.map(|pid| pid.0)),
        is_open_to_others: alike().count() < wanted.len() || alike().any(is_open),
        connection: first.connection,
        ..Blocker::default()
    };
    let is_clear = wanted.len() == 1 || first.connection.is_some() && alike().count() == 1;
    Some((blocker, is_clear.then_some(*fd)))
}
