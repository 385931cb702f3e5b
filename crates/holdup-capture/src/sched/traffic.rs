//! The records of `bpf/requests.h` as events.

use holdup_model::{Act, EventKind, Tid, Timestamp, Traffic};

use super::decode::Decoder;
use super::wire;

/// The second bit of a record's flag.
const SPLICES_TOO: u8 = 2;

impl Decoder {
    /// `None` if the record cannot be decoded, or its socket's description was lost.
    pub(super) fn traffic(&mut self, record: &wire::Traffic) -> Option<()> {
        let since = self.relative(Timestamp(record.since));
        let flag = record.flag & !SPLICES_TOO != 0;
        self.has_splices |= record.flag & SPLICES_TOO != 0;
        let act = match record.act {
            0 => Act::Accepted,
            1 => Act::Read {
                arrived: (record.since > self.origin.0).then_some(since),
                is_crossing: flag,
            },
            2 => Act::Wrote { began: since, bytes: record.bytes, was_preempted: flag },
            3 => Act::Closed,
            4 => Act::Asked,
            5 => Act::Answered,
            6 => Act::Heard,
            7 => Act::UsesIoUring,
            _ => return None,
        };
        let traffic = Traffic { socket: self.files.get(record.file)?, port: record.port, act };
        self.has_unix_clients |=
            matches!(act, Act::Read { .. } | Act::Wrote { .. }) && record.port == 0;
        if matches!((act, flag), (Act::Answered, false) | (Act::Closed, true)) {
            self.push(Tid::IDLE, EventKind::Traffic(traffic));
        } else {
            self.push_of(&record.head.who, EventKind::Traffic(traffic));
        }
        Some(())
    }
}
