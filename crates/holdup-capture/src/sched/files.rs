//! The files, pipes and sockets that threads wait on. `bpf/wait_file.h` describes each once, ahead
//! of the records that refer to it by an id.

use std::sync::Arc;

use holdup_model::{Name, ObjectKind, WaitObject};
use rustc_hash::FxHashMap;
use rustix::fs::FileType;
use zerocopy::FromBytes;

use super::wire::{self, SocketEnds};
use crate::stream::message::{self, Items, MessageHead};
use crate::stream::paths;

/// The hooks remember this many files.
const KNOWN_FILES: usize = 4096;

#[derive(Default)]
pub struct Files {
    by_id: FxHashMap<u64, Arc<WaitObject>>,
    /// The ids at each place of the hooks' table. The one before the latest is kept, because another
    /// CPU may have looked it up just before it was replaced.
    places: FxHashMap<usize, [u64; 2]>,
}

impl Files {
    /// Takes a `RECORD_WAIT_FILE`. `None` if it cannot be decoded.
    pub fn learn(&mut self, record: &[u8]) -> Option<()> {
        let (head, items) = message::split(record)?;
        let [id, file] = head.files;
        // A path that is being opened has no place, and is used at once.
        let place = if file == 0 {
            KNOWN_FILES + id as usize % KNOWN_FILES
        } else {
            file as usize % KNOWN_FILES
        };
        let ids = self.places.entry(place).or_default();
        if ids[0] != id {
            self.by_id.remove(&ids[1]);
            *ids = [id, ids[0]];
        }
        self.by_id.insert(id, Arc::new(describe(head, items)?));
        Some(())
    }

    pub fn get(&self, id: u64) -> Option<Arc<WaitObject>> {
        self.by_id.get(&id).cloned()
    }
}

fn describe(head: &MessageHead, items: Items<'_>) -> Option<WaitObject> {
    let item = |wanted| items.clone().find(|item| item.0 == wanted).map(|item| item.1);
    let [_, inode, mode, ..] = head.arguments;
    let (kind, name) = if let Some(path) = item(wire::ITEM_OPENED_PATH) {
        (ObjectKind::File, Name::from_bytes(path))
    } else if let Some(path) = item(wire::ITEM_OPENED_PATH | message::ITEM_CUT) {
        (ObjectKind::File, format!("{}...", Name::from_bytes(path).as_str()).into())
    } else if let Some(ends) = item(wire::ITEM_SOCKET) {
        let ends = SocketEnds::read_from_bytes(ends).ok()?;
        let named = match i32::from(ends.family) {
            libc::AF_INET | libc::AF_INET6 => internet_name(&ends),
            libc::AF_UNIX => {
                unix_name(&ends, item(wire::ITEM_OWN_PATH), item(wire::ITEM_PEER_PATH))
            }
            _ => None,
        };
        named.map_or_else(
            || (ObjectKind::Socket, paths::path(head, items)),
            |(kind, name)| (kind, name.into()),
        )
    } else if FileType::from_raw_mode(mode as u32) == FileType::Fifo {
        (ObjectKind::Pipe, paths::path(head, items))
    } else {
        (ObjectKind::File, paths::path(head, items))
    };
    Some(WaitObject { kind, key: inode, name })
}

/// The peer's address, or the socket's own if it has no peer.
fn internet_name(ends: &SocketEnds) -> Option<(ObjectKind, String)> {
    let (own, peer) = (ends.own_address(), ends.peer_address());
    match (own.port(), peer.port()) {
        (0, 0) => None,
        (_, 0) if ends.is_listening() => Some((ObjectKind::Listener, own.to_string())),
        (_, 0) => Some((ObjectKind::Socket, format!("{own} (unconnected)"))),
        _ if ends.is_accepted != 0 => Some((ObjectKind::Client, peer.to_string())),
        _ => Some((ObjectKind::Socket, peer.to_string())),
    }
}

/// A client seldom has a name, so its connection goes by the path that it came in through.
fn unix_name(
    ends: &SocketEnds,
    own: Option<&[u8]>,
    peer: Option<&[u8]>,
) -> Option<(ObjectKind, String)> {
    const CONNECTED: u16 = 1;
    // An abstract name starts with a zero byte, which is written as ss writes it.
    let path = |bytes: &[u8]| match bytes.strip_prefix(&[0]) {
        Some(name) => format!("@{}", Name::from_bytes(name).as_str()),
        None => Name::from_bytes(bytes).as_str().to_owned(),
    };
    match (peer.map(path), ends.state) {
        (Some(peer), _) => Some((ObjectKind::Socket, peer)),
        (None, _) if ends.is_listening() => Some((ObjectKind::Listener, path(own?))),
        (None, CONNECTED) => Some((ObjectKind::Client, path(own?))),
        (None, _) => Some((ObjectKind::Socket, format!("{} (unconnected)", path(own?)))),
    }
}
