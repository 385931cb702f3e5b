//! One connection's exchanges, from its changes of direction.
//!
//! An exchange runs from the arrival of bytes that follow a reply to the last write before the next
//! such arrival. It is a request unless bytes came in the middle of a reply.
//!
//! A write is reported when it returns. By then another thread may have read the client's next
//! request, so it is the write's start that places it.

use std::num::NonZeroU32;
use std::sync::Arc;

use holdup_model::{Act, Timestamp, Traffic, WaitObject};
use rustc_hash::FxHashSet;

use super::Span;

/// A handshake and a login take up to this many exchanges.
pub const FIRST_EXCHANGES: u32 = 4;
/// A connection carries several requests at once if it has this many overlaps, and one in so many exchanges.
const OVERLAPS: u32 = 3;
const ONE_IN: u32 = 50;
/// The sizes of TLS's closing alert, which may follow the last reply by minutes.
const FAREWELLS: [u32; 3] = [23, 24, 31];
/// How many of a request's later arrivals are kept.
const LATER_ARRIVALS: usize = 8;

/// Connections are numbered as they appear.
pub(crate) type ConnectionId = NonZeroU32;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Overlaps,
    /// It began before the trace, or events are missing from it.
    Incomplete,
}

/// What the connections have shown.
pub(crate) struct Outcomes<W> {
    /// The owner takes these away.
    pub ended: Vec<Exchange<W>>,
    pub multiplexed: FxHashSet<ConnectionId>,
    /// How many exchanges start at their first read, for want of their arrival.
    pub unseen_arrivals: u64,
    /// Nothing that arrived before this is known.
    pub(super) began: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// The time of its read, unless it was seen.
    pub time: Timestamp,
    pub is_seen: bool,
    pub is_crossing: bool,
}

/// A write. `W` is how the owner knows threads.
#[derive(Clone, Copy)]
pub(super) struct Reply<W> {
    pub began: Timestamp,
    pub end: Timestamp,
    pub bytes: u32,
    pub writer: W,
}

struct Open<W> {
    start: Timestamp,
    /// What else was read before any write. It may turn out to be the next request.
    later: Vec<Arrival>,
    reply: Option<Reply<W>>,
    /// A later write that may be no part of the reply.
    farewell: Option<Reply<W>>,
    flaw: Option<Flaw>,
}

pub(super) struct Connection<W> {
    pub id: ConnectionId,
    pub port: u16,
    pub is_closed: bool,
    pub exchanges: u32,
    pub last_used: Timestamp,
    /// The count of losses at its latest event.
    pub losses: u64,
    socket: Arc<WaitObject>,
    is_new: bool,
    overlaps: u32,
    last_write_began: Option<Timestamp>,
    open: Option<Open<W>>,
    /// The exchange before the open one, until that has a reply. Its last write may be yet to return.
    previous: Option<Exchange<W>>,
}

impl<W: Copy> Connection<W> {
    pub fn new(id: ConnectionId, first: &Traffic, losses: u64) -> Self {
        Self {
            id,
            port: first.port,
            is_closed: false,
            exchanges: 0,
            last_used: Timestamp(0),
            losses,
            socket: Arc::clone(&first.socket),
            is_new: first.act == Act::Accepted,
            overlaps: 0,
            last_write_began: None,
            open: None,
            previous: None,
        }
    }

    pub fn read(&mut self, arrival: Arrival, follows_loss: bool, outcomes: &mut Outcomes<W>) {
        let start = arrival.time;
        if let Some(open) = self.open.as_mut().filter(|open| open.reply.is_none()) {
            if arrival.is_seen && start > open.later.last().map_or(open.start, |last| last.time) {
                open.later.drain(..open.later.len().saturating_sub(LATER_ARRIVALS - 1));
                open.later.push(arrival);
            }
            return;
        }
        // A TLS client sends its request without waiting for the server's tickets.
        let overlaps = (arrival.is_crossing || Some(start) < self.last_write_began)
            && !(self.is_new && self.exchanges < FIRST_EXCHANGES);
        if overlaps {
            self.spoil(Flaw::Overlaps);
            self.overlaps += 1;
            if self.overlaps >= OVERLAPS.max(self.exchanges / ONE_IN) {
                outcomes.multiplexed.insert(self.id);
            }
        }
        self.previous = self.take_answered(Some(start));
        let is_older =
            Some(start) < outcomes.began || !arrival.is_seen && !self.is_new && self.exchanges == 0;
        outcomes.unseen_arrivals += u64::from(!arrival.is_seen && !is_older);
        let flaw = (is_older || follows_loss).then_some(Flaw::Incomplete);
        let flaw = overlaps.then_some(Flaw::Overlaps).or(flaw);
        self.exchanges = self.exchanges.saturating_add(1);
        self.open = Some(Open { start, later: Vec::new(), reply: None, farewell: None, flaw });
    }

    pub fn write(&mut self, write: Reply<W>, outcomes: &mut Outcomes<W>) {
        let Some(open) = self.open.as_mut().filter(|open| open.start <= write.began) else {
            // Without a previous exchange it is a greeting, or the reply to what was read before the trace.
            if let Some((previous, open)) = self.previous.as_mut().zip(self.open.as_ref()) {
                previous.span.end = previous.span.end.max(write.end.min(open.start));
                previous.writer = write.writer;
            }
            self.last_write_began = self.last_write_began.max(Some(write.began));
            return;
        };
        outcomes.ended.extend(self.previous.take());
        self.last_write_began = Some(write.began);
        if let Some(first) = open.later.iter().position(|later| later.time > write.began) {
            let (next, its_reply) = (open.later.split_off(first), open.reply.replace(write));
            let follows_loss = open.flaw == Some(Flaw::Incomplete);
            let its_writes = [its_reply, open.farewell.take()];
            next.into_iter().for_each(|arrival| self.read(arrival, follows_loss, outcomes));
            its_writes.into_iter().flatten().for_each(|write| self.write(write, outcomes));
        } else if open.reply.is_some() && FAREWELLS.contains(&write.bytes) {
            open.reply = open.farewell.replace(write).or(open.reply);
        } else {
            (open.reply, open.farewell) = (Some(write), None);
        }
    }

    /// Takes its reply for whole.
    pub fn finish(&mut self, outcomes: &mut Outcomes<W>) {
        outcomes.ended.extend(self.previous.take().into_iter().chain(self.take_answered(None)));
    }

    /// Takes the open exchange, if it has a reply. The next began at `next`.
    fn take_answered(&mut self, next: Option<Timestamp>) -> Option<Exchange<W>> {
        let open = self.open.take_if(|open| open.reply.is_some())?;
        let is_a_farewell = self.is_closed && next.is_none();
        let Reply { end, writer, .. } = open.farewell.filter(|_| !is_a_farewell).or(open.reply)?;
        // A quick client's next request can arrive before the write has returned.
        let end =
            next.filter(|&next| Some(next) > self.last_write_began).map_or(end, |at| at.min(end));
        Some(Exchange {
            connection: self.id,
            socket: (self.exchanges == 1).then(|| Arc::clone(&self.socket)),
            port: self.port,
            span: Span { start: open.start, end: end.max(open.start) },
            writer,
            is_first: self.is_new && self.exchanges <= FIRST_EXCHANGES,
            flaw: open.flaw,
        })
    }

    pub fn spoil(&mut self, flaw: Flaw) {
        self.open.iter_mut().for_each(|open| open.flaw = Some(flaw));
    }

    pub fn awaits_reply(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.reply.is_none())
    }

    /// The start of the request that has no reply yet, unless it is flawed.
    pub fn unanswered(&self) -> Option<Timestamp> {
        let open = self.open.as_ref().filter(|open| open.reply.is_none() && open.flaw.is_none())?;
        Some(open.start)
    }

    /// The latest request with a reply, as far as that has come, unless it is flawed.
    pub fn so_far(&self) -> Option<Span> {
        let open = self.open.as_ref()?;
        let (span, flaw) = match open.reply {
            Some(reply) => (Span { start: open.start, end: reply.end }, open.flaw),
            None => self.previous.as_ref().map(|previous| (previous.span, previous.flaw))?,
        };
        flaw.is_none().then_some(span)
    }
}
