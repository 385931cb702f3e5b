//! Requests, from the changes of direction on a server's connections.
//!
//! An exchange runs from the arrival of bytes that follow a reply to the last write before the next
//! such arrival. It is a request unless bytes came in the middle of a reply.

use std::num::NonZeroU32;
use std::sync::Arc;

use holdup_model::{Act, Nanos, Tid, Timestamp, Traffic, WaitObject};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Span;

/// A handshake and a login take up to this many exchanges.
pub const FIRST_EXCHANGES: u32 = 4;
/// A connection carries several requests at once if it has this many overlaps, and one in so many exchanges.
const OVERLAPS: u32 = 3;
const ONE_IN: u32 = 50;
/// The sizes of TLS's closing alert, which may follow the last reply by minutes.
const FAREWELLS: [u32; 3] = [23, 24, 31];
/// The table is swept when it has this many connections more than twice what the last sweep left.
const SLACK: usize = 4096;
/// A sweep takes a reply for whole after this much silence.
const SILENCE: Nanos = Nanos::from_millis(60_000);
/// A parent closes its copy of a connection at once, and its child answers within this time.
const AFTER_CLOSE: Nanos = Nanos::from_millis(200);

/// Connections are numbered as they appear.
pub(crate) type ConnectionId = NonZeroU32;

/// The write that ends an exchange. `W` is how the owner knows threads.
#[derive(Clone, Copy)]
struct Reply<W> {
    end: Timestamp,
    writer: W,
}

struct Open<W> {
    start: Timestamp,
    reply: Option<Reply<W>>,
    /// A later write that may be no part of the reply.
    farewell: Option<Reply<W>>,
    flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Overlaps,
    /// It began before the trace, or events are missing from it.
    Incomplete,
}

struct Connection<W> {
    id: ConnectionId,
    socket: Arc<WaitObject>,
    port: u16,
    is_new: bool,
    is_closed: bool,
    exchanges: u32,
    overlaps: u32,
    last_used: Timestamp,
    last_write_began: Option<Timestamp>,
    /// The count of losses at its latest event.
    losses: u64,
    open: Option<Open<W>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Exchange<W> {
    pub connection: ConnectionId,
    /// Only with the connection's first exchange that ends.
    pub socket: Option<Arc<WaitObject>>,
    pub port: u16,
    pub span: Span,
    pub writer: W,
    /// It is among the first of a connection that began during the trace.
    pub is_first: bool,
    pub flaw: Option<Flaw>,
}

pub(crate) struct Exchanges<W> {
    connections: FxHashMap<u64, Connection<W>>,
    /// The connection that each thread last read, which its death closes.
    last_read: FxHashMap<Tid, u64>,
    numbered: u32,
    swept_size: usize,
    losses: u64,
    began: Option<Timestamp>,
    /// The owner takes these away.
    pub ended: Vec<Exchange<W>>,
    pub multiplexed: FxHashSet<ConnectionId>,
    /// How many exchanges start at their first read, for want of their arrival.
    pub unseen_arrivals: u64,
}

impl<W> Default for Exchanges<W> {
    fn default() -> Self {
        Self {
            connections: FxHashMap::default(),
            last_read: FxHashMap::default(),
            numbered: 0,
            swept_size: 0,
            losses: 0,
            began: None,
            ended: Vec::new(),
            multiplexed: FxHashSet::default(),
            unseen_arrivals: 0,
        }
    }
}

impl<W: Copy> Connection<W> {
    fn is_among_first(&self) -> bool {
        self.is_new && self.exchanges <= FIRST_EXCHANGES
    }

    /// Takes the open exchange, if it has a reply. The next began at `next`.
    fn finish(&mut self, next: Option<Timestamp>) -> Option<Exchange<W>> {
        let open = self.open.take_if(|open| open.reply.is_some())?;
        let is_a_farewell = self.is_closed && next.is_none();
        let Reply { end, writer } = open.farewell.filter(|_| !is_a_farewell).or(open.reply)?;
        // A quick client's next request can arrive before the write has returned.
        let end =
            next.filter(|&next| Some(next) > self.last_write_began).map_or(end, |at| at.min(end));
        Some(Exchange {
            connection: self.id,
            socket: (self.exchanges == 1).then(|| Arc::clone(&self.socket)),
            port: self.port,
            span: Span { start: open.start, end: end.max(open.start) },
            writer,
            is_first: self.is_among_first(),
            flaw: open.flaw,
        })
    }

    fn spoil(&mut self, flaw: Flaw) {
        self.open.iter_mut().for_each(|open| open.flaw = Some(flaw));
    }
}

impl<W: Copy> Exchanges<W> {
    /// Nothing that arrived before this is known.
    pub fn begin(&mut self, time: Timestamp) {
        self.began.get_or_insert(time);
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
        (tid, thread): (Tid, W),
        traffic: &Traffic,
    ) -> ConnectionId {
        if self.connections.len() > 2 * self.swept_size + SLACK {
            self.sweep(now);
        }
        let key = traffic.socket.key;
        let connection = self.connections.entry(key).or_insert_with(|| {
            self.numbered = self.numbered.wrapping_add(1);
            Connection {
                id: ConnectionId::new(self.numbered).unwrap_or(ConnectionId::MAX),
                socket: Arc::clone(&traffic.socket),
                port: traffic.port,
                is_new: traffic.act == Act::Accepted,
                is_closed: false,
                exchanges: 0,
                overlaps: 0,
                last_used: now,
                last_write_began: None,
                losses: self.losses,
                open: None,
            }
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
                if connection.open.as_ref().is_some_and(|open| open.reply.is_none()) {
                    return connection.id;
                }
                let start = arrived.unwrap_or(now).min(now);
                // A TLS client sends its request without waiting for the server's tickets.
                let overlaps = (is_crossing || Some(start) < connection.last_write_began)
                    && !(connection.is_new && connection.exchanges < FIRST_EXCHANGES);
                if overlaps {
                    connection.spoil(Flaw::Overlaps);
                    connection.overlaps += 1;
                    if connection.overlaps >= OVERLAPS.max(connection.exchanges / ONE_IN) {
                        self.multiplexed.insert(connection.id);
                    }
                }
                self.ended.extend(connection.finish(Some(start)));
                let is_older = Some(start) < self.began
                    || arrived.is_none() && !connection.is_new && connection.exchanges == 0;
                self.unseen_arrivals += u64::from(arrived.is_none() && !is_older);
                let flaw = (is_older || follows_loss).then_some(Flaw::Incomplete);
                let flaw = overlaps.then_some(Flaw::Overlaps).or(flaw);
                connection.exchanges = connection.exchanges.saturating_add(1);
                connection.open = Some(Open { start, reply: None, farewell: None, flaw });
            }
            Act::Wrote { began, bytes, was_preempted } => {
                connection.last_write_began = Some(began);
                let reply = Reply { end: if was_preempted { began } else { now }, writer: thread };
                match &mut connection.open {
                    Some(open) if open.reply.is_some() && FAREWELLS.contains(&bytes) => {
                        open.reply = open.farewell.replace(reply).or(open.reply);
                    }
                    Some(open) => (open.reply, open.farewell) = (Some(reply), None),
                    // A greeting, or the reply to what was read before the trace.
                    None => {}
                }
            }
            Act::Closed => connection.is_closed = true,
            _ => {}
        }
        connection.id
    }

    fn sweep(&mut self, now: Timestamp) {
        self.connections.retain(|_, connection| {
            let is_unanswered = connection.open.as_ref().is_some_and(|open| open.reply.is_none());
            let patience = match (connection.is_closed, is_unanswered) {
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
                self.ended.extend(connection.finish(None));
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
            self.ended.extend(connection.finish(None));
        }
    }

    fn sound<'a>(&self, connection: &'a Connection<W>) -> Option<&'a Open<W>> {
        let is_sound =
            connection.losses == self.losses && !self.multiplexed.contains(&connection.id);
        connection.open.as_ref().filter(|open| is_sound && open.flaw.is_none())
    }

    /// The connection's open request as far as its reply has come.
    pub fn so_far(&self, socket: &WaitObject) -> Option<Span> {
        let open = self.sound(self.connections.get(&socket.key)?)?;
        Some(Span { start: open.start, end: open.reply?.end })
    }

    /// The port and the start of each request that has been read and not answered.
    pub fn unanswered(&self) -> impl Iterator<Item = (u16, Timestamp)> {
        self.connections.values().filter(|connection| !connection.is_closed).filter_map(
            |connection| {
                let open = self.sound(connection).filter(|open| open.reply.is_none())?;
                Some((connection.port, open.start))
            },
        )
    }
}
