//! The table of a server's connections, in which its requests are found.

use holdup_model::{Act, Nanos, Tid, Timestamp, Traffic, WaitObject};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Span;
use super::connection::{Arrival, Connection, ConnectionId, Flaw, Outcomes, Reply};

/// The table is swept when it has this many connections more than twice what the last sweep left.
const SLACK: usize = 4096;
/// A sweep takes a reply for whole after this much silence.
const SILENCE: Nanos = Nanos::from_millis(60_000);
/// A parent closes its copy of a connection at once, and its child answers within this time.
const AFTER_CLOSE: Nanos = Nanos::from_millis(200);

pub(crate) struct Exchanges<W> {
    connections: FxHashMap<u64, Connection<W>>,
    /// The connection that each thread last read, which its death closes.
    last_read: FxHashMap<Tid, u64>,
    numbered: u32,
    swept_size: usize,
    losses: u64,
    pub outcomes: Outcomes<W>,
}

impl<W> Default for Exchanges<W> {
    fn default() -> Self {
        Self {
            connections: FxHashMap::default(),
            last_read: FxHashMap::default(),
            numbered: 0,
            swept_size: 0,
            losses: 0,
            outcomes: Outcomes {
                ended: Vec::new(),
                multiplexed: FxHashSet::default(),
                unseen_arrivals: 0,
                began: None,
            },
        }
    }
}

impl<W: Copy> Exchanges<W> {
    /// Nothing that arrived before this is known.
    pub fn begin(&mut self, time: Timestamp) {
        self.outcomes.began.get_or_insert(time);
    }

    pub fn note_loss(&mut self) {
        self.losses += 1;
    }

    pub fn note_death(&mut self, tid: Tid) {
        let connection = self.last_read.remove(&tid).and_then(|key| self.connections.get_mut(&key));
        connection.into_iter().for_each(|connection| connection.is_closed = true);
    }

    /// For an act on an accepted connection.
    pub fn add(
        &mut self,
        now: Timestamp,
        (tid, writer): (Tid, W),
        traffic: &Traffic,
    ) -> ConnectionId {
        if self.connections.len() > 2 * self.swept_size + SLACK {
            self.sweep(now);
        }
        let key = traffic.socket.key;
        let connection = self.connections.entry(key).or_insert_with(|| {
            self.numbered = self.numbered.wrapping_add(1);
            let id = ConnectionId::new(self.numbered).unwrap_or(ConnectionId::MAX);
            Connection::new(id, traffic, self.losses)
        });
        connection.last_used = now;
        let follows_loss = std::mem::replace(&mut connection.losses, self.losses) != self.losses;
        if follows_loss {
            connection.spoil(Flaw::Incomplete);
        }
        match traffic.act {
            Act::Read { arrived, is_crossing } => {
                self.last_read.insert(tid, key);
                connection.is_closed = false;
                let time = arrived.unwrap_or(now).min(now);
                let arrival = Arrival { time, is_seen: arrived.is_some(), is_crossing };
                connection.read(arrival, follows_loss, &mut self.outcomes);
            }
            Act::Wrote { began, bytes, was_preempted } => {
                let end = if was_preempted { began } else { now };
                connection.write(Reply { began, end, bytes, writer }, &mut self.outcomes);
            }
            Act::Closed => connection.is_closed = true,
            _ => {}
        }
        connection.id
    }

    fn sweep(&mut self, now: Timestamp) {
        self.connections.retain(|_, connection| {
            let patience = match (connection.is_closed, connection.awaits_reply()) {
                (true, false) => Nanos::ZERO,
                (true, true) => AFTER_CLOSE,
                (false, false) => SILENCE,
                (false, true) => return true,
            };
            // One that has only been accepted has yet to be read by the child.
            let patience =
                if connection.exchanges == 0 { patience.max(AFTER_CLOSE) } else { patience };
            let stays = now - connection.last_used < patience;
            if !stays {
                connection.finish(&mut self.outcomes);
            }
            stays
        });
        self.last_read.retain(|_, key| self.connections.contains_key(key));
        self.swept_size = self.connections.len();
    }

    /// Takes every reply for whole.
    pub fn finish(&mut self) {
        let mut all: Vec<_> = self.connections.values_mut().collect();
        all.sort_unstable_by_key(|connection| connection.id);
        for connection in all {
            if connection.losses != self.losses {
                connection.spoil(Flaw::Incomplete);
            }
            connection.finish(&mut self.outcomes);
        }
    }

    fn is_sound(&self, connection: &Connection<W>) -> bool {
        connection.losses == self.losses && !self.outcomes.multiplexed.contains(&connection.id)
    }

    /// The connection's latest request that has a reply, as far as that has come.
    pub fn so_far(&self, socket: &WaitObject) -> Option<Span> {
        self.connections.get(&socket.key).filter(|it| self.is_sound(it))?.so_far()
    }

    /// The port and the start of each request that has been read and not answered.
    pub fn unanswered(&self) -> impl Iterator<Item = (u16, Timestamp)> {
        let open = self.connections.values().filter(|it| !it.is_closed && self.is_sound(it));
        open.filter_map(|connection| Some((connection.port, connection.unanswered()?)))
    }
}
