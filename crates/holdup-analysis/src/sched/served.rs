//! A server's requests in a history, and which of them each thread was busy with.
//!
//! What a thread asks of an upstream after it has read a request is for that request, and so is the answer.

use std::num::NonZeroU32;

use holdup_model::{Act, Event, EventKind, Name, Nanos, TaskState, Timestamp, Traffic};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Span;
use super::connection::{ConnectionId, Exchange, Flaw};
use super::exchanges::Exchanges;
use super::page::Entry;
use super::roster::{ObjectId, ThreadId};
use super::schedule::{NOBODY, Schedule, halves, joined};
use super::series::{SeriesId, Store};
use super::tracker::Tracker;

/// Past this many, the upstream connections that have not been used for longest are forgotten.
const MAX_UPSTREAMS: usize = 1 << 15;
/// How much of a peer's name one entry holds.
const NAME_PIECE: usize = 12;
const FLAWS: [Option<Flaw>; 3] = [None, Some(Flaw::Overlaps), Some(Flaw::Incomplete)];

/// A thread's use of a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    /// What follows is for this connection.
    Reads(ConnectionId),
    /// What led up to it was for this connection.
    Writes(ConnectionId),
    /// From an upstream, for this connection if that is known.
    Hears(Option<ConnectionId>),
}

/// The wait for what a thread has heard from an upstream.
#[derive(Clone, Copy)]
pub(crate) struct Answer {
    /// From the question to the answer's arrival.
    pub span: Span,
    /// Unless it came over the network.
    pub sender: Option<ThreadId>,
    pub socket: Option<ObjectId>,
}

struct Upstream {
    owner: Option<ConnectionId>,
    /// When it was asked, or last heard.
    since: Timestamp,
    is_asked: bool,
    answered: Option<(Timestamp, Option<ThreadId>)>,
}

#[derive(Clone, Copy)]
struct ThreadSeries {
    moves: SeriesId,
    answers: SeriesId,
}

/// What is known of the requests, besides the entries of the series.
pub(crate) struct Served {
    /// Two entries for each exchange, in the order in which they turned out to be over.
    exchanges: SeriesId,
    peers: SeriesId,
    threads: FxHashMap<ThreadId, ThreadSeries>,
    pub multiplexed: FxHashSet<ConnectionId>,
    pub unseen_arrivals: u64,
    pub unanswered: Vec<(u16, Timestamp)>,
    pub io_uring_user: Option<ThreadId>,
}

pub(super) struct Serving {
    window: Span,
    exchanges: Exchanges<ThreadId>,
    /// The connection that each thread is at work for.
    contexts: FxHashMap<ThreadId, ConnectionId>,
    upstreams: FxHashMap<u64, Upstream>,
    served: Served,
}

impl Serving {
    pub fn new(window: Span, began: Timestamp, store: &mut Store) -> Self {
        let mut exchanges = Exchanges::default();
        exchanges.begin(began);
        let served = Served {
            exchanges: store.add(),
            peers: store.add(),
            threads: FxHashMap::default(),
            multiplexed: FxHashSet::default(),
            unseen_arrivals: 0,
            unanswered: Vec::new(),
            io_uring_user: None,
        };
        Self {
            window,
            exchanges,
            contexts: FxHashMap::default(),
            upstreams: FxHashMap::default(),
            served,
        }
    }

    pub fn event(
        &mut self,
        event: &Event,
        thread: ThreadId,
        tracker: &mut Tracker,
        store: &mut Store,
    ) {
        match &event.kind {
            EventKind::Lost { .. } => {
                self.exchanges.note_loss();
                self.contexts.clear();
                self.upstreams.clear();
            }
            EventKind::Switch { state, .. } if *state != TaskState::Runnable => {
                self.contexts.remove(&thread);
                if *state == TaskState::Dead {
                    self.exchanges.note_death(event.tid);
                }
            }
            EventKind::Traffic(traffic) => self.traffic(event, traffic, thread, tracker, store),
            _ => {}
        }
    }

    fn traffic(
        &mut self,
        event: &Event,
        traffic: &Traffic,
        thread: ThreadId,
        tracker: &mut Tracker,
        store: &mut Store,
    ) {
        let (now, key) = (tracker.now(), traffic.socket.key);
        let step = match traffic.act {
            Act::UsesIoUring => {
                self.served.io_uring_user.get_or_insert(thread);
                return;
            }
            Act::Asked => return self.ask(now, thread, key),
            Act::Answered => {
                let sender = (thread != ThreadId::IDLE).then_some(thread);
                if let Some(upstream) = self.upstreams.get_mut(&key) {
                    upstream.answered.get_or_insert((now, sender));
                }
                return;
            }
            Act::Heard => Move::Hears(self.hear(thread, traffic, tracker, store)),
            act => {
                let connection = self.exchanges.add(now, (event.tid, thread), traffic);
                self.save_ended(now, store);
                match act {
                    Act::Wrote { .. } => Move::Writes(connection),
                    Act::Closed => return,
                    _ => Move::Reads(connection),
                }
            }
        };
        let (sort, connection) = match step {
            Move::Reads(connection) => (0, Some(connection)),
            Move::Writes(connection) => (1, Some(connection)),
            Move::Hears(connection) => (2, connection),
        };
        match connection.filter(|_| !matches!(step, Move::Writes(_))) {
            Some(connection) => self.contexts.insert(thread, connection),
            None => self.contexts.remove(&thread),
        };
        let moves = self.series(thread, store).moves;
        store.push(
            moves,
            Entry { time: now, value: [sort, connection.map_or(0, NonZeroU32::get), 0, 0] },
        );
    }

    fn series(&mut self, thread: ThreadId, store: &mut Store) -> ThreadSeries {
        let new = || ThreadSeries { moves: store.add(), answers: store.add() };
        *self.served.threads.entry(thread).or_insert_with(new)
    }

    /// A question may be sent in parts, and long after its connect.
    fn ask(&mut self, now: Timestamp, thread: ThreadId, key: u64) {
        if self.upstreams.len() >= MAX_UPSTREAMS {
            let mut times: Vec<_> =
                self.upstreams.values().map(|upstream| upstream.since).collect();
            let middle = *times.select_nth_unstable(MAX_UPSTREAMS / 2).1;
            self.upstreams.retain(|_, upstream| upstream.since > middle);
        }
        if !self.upstreams.get(&key).is_some_and(|upstream| upstream.is_asked) {
            let owner = self.contexts.get(&thread).copied();
            self.upstreams
                .insert(key, Upstream { owner, since: now, is_asked: true, answered: None });
        }
    }

    fn hear(
        &mut self,
        thread: ThreadId,
        traffic: &Traffic,
        tracker: &mut Tracker,
        store: &mut Store,
    ) -> Option<ConnectionId> {
        let (now, answers) = (tracker.now(), self.series(thread, store).answers);
        let upstream = self.upstreams.get_mut(&traffic.socket.key)?;
        if let Some((answered, sender)) = upstream.answered.take() {
            let ago = |time: Timestamp| u32::try_from((now - time).0 / 1000).unwrap_or(u32::MAX);
            let socket = tracker.object(Some(&traffic.socket)).map_or(0, |id| id.0.get());
            let value =
                [ago(upstream.since), ago(answered), sender.map_or(NOBODY, |id| id.0), socket];
            store.push(answers, Entry { time: now, value });
        }
        (upstream.since, upstream.is_asked) = (now, false);
        upstream.owner
    }

    fn save_ended(&mut self, now: Timestamp, store: &mut Store) {
        // An exchange in the window may turn out to be over only long after it.
        let time = now.min(self.window.end).max(self.window.start).max(Timestamp(1));
        for Exchange { connection, socket, port, span, writer, is_first, flaw } in
            self.exchanges.outcomes.ended.drain(..)
        {
            for piece in
                socket.iter().flat_map(|socket| socket.name.as_str().as_bytes().chunks(NAME_PIECE))
            {
                let mut bytes = [0; NAME_PIECE];
                bytes[..piece.len()].copy_from_slice(piece);
                let [a, b, c] = [0, 1, 2].map(|word| u32::from_le_bytes(bytes.as_chunks().0[word]));
                store.push(self.served.peers, Entry { time, value: [connection.get(), a, b, c] });
            }
            if self.window.start <= span.start && span.end <= self.window.end {
                let ([a, b], [c, d]) = (halves(span.start), halves(span.end));
                let flaw = FLAWS.iter().take_while(|&&known| known != flaw).count() as u32;
                let about =
                    [connection.get(), writer.0, port.into(), flaw << 1 | u32::from(is_first)];
                for value in [[a, b, c, d], about] {
                    store.push(self.served.exchanges, Entry { time, value });
                }
            }
        }
    }

    pub fn finish(mut self, now: Timestamp, store: &mut Store) -> Served {
        self.exchanges.finish();
        self.save_ended(now, store);
        let is_in_window =
            |&(_, start): &(u16, Timestamp)| (self.window.start..self.window.end).contains(&start);
        Served {
            unanswered: self.exchanges.unanswered().filter(is_in_window).collect(),
            unseen_arrivals: self.exchanges.outcomes.unseen_arrivals,
            multiplexed: self.exchanges.outcomes.multiplexed,
            ..self.served
        }
    }
}

impl Schedule {
    /// Whether the trace has any of a server's traffic.
    pub fn has_traffic(&self) -> bool {
        self.served.is_some()
    }

    pub(crate) fn exchanges(&self) -> impl Iterator<Item = Exchange<ThreadId>> {
        let mut entries =
            self.served.iter().flat_map(|served| self.archive.from(served.exchanges, Timestamp(0)));
        std::iter::from_fn(move || {
            let ([a, b, c, d], [connection, writer, port, flags]) =
                (entries.next()?.value, entries.next()?.value);
            Some(Exchange {
                connection: ConnectionId::new(connection)?,
                socket: None,
                port: port as u16,
                span: Span { start: joined(a, b), end: joined(c, d) },
                writer: ThreadId(writer),
                is_first: flags & 1 != 0,
                flaw: *FLAWS.get(flags as usize >> 1)?,
            })
        })
    }

    pub(crate) fn peers(
        &self,
        wanted: impl Iterator<Item = ConnectionId>,
    ) -> FxHashMap<ConnectionId, Name> {
        let mut names: FxHashMap<_, _> = wanted.map(|id| (id, Vec::new())).collect();
        for entry in
            self.served.iter().flat_map(|served| self.archive.from(served.peers, Timestamp(0)))
        {
            let [connection, words @ ..] = entry.value;
            if let Some(name) = ConnectionId::new(connection).and_then(|id| names.get_mut(&id)) {
                name.extend(words.into_iter().flat_map(u32::to_le_bytes));
            }
        }
        names.into_iter().map(|(id, bytes)| (id, Name::from_bytes(&bytes))).collect()
    }

    fn thread_series(&self, id: ThreadId) -> Option<ThreadSeries> {
        self.served.as_ref()?.threads.get(&id).copied()
    }

    /// The thread's moves from the last one at or before `time`.
    pub(crate) fn moves(
        &self,
        id: ThreadId,
        time: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, Move)> {
        let entries = self
            .thread_series(id)
            .into_iter()
            .flat_map(move |series| self.archive.from(series.moves, time));
        entries.map(|Entry { time, value: [sort, connection, ..] }| {
            match (sort, ConnectionId::new(connection)) {
                (0, Some(connection)) => (time, Move::Reads(connection)),
                (1, Some(connection)) => (time, Move::Writes(connection)),
                (_, connection) => (time, Move::Hears(connection)),
            }
        })
    }

    /// For a move that hears.
    pub(crate) fn answer(&self, id: ThreadId, heard: Timestamp) -> Option<Answer> {
        let entry = self.archive.from(self.thread_series(id)?.answers, heard).next()?;
        let [asked, answered, sender, socket] = entry.value;
        let [start, end] = [asked, answered].map(|ago| heard - Nanos::from_micros(ago.into()));
        (entry.time == heard).then_some(Answer {
            span: Span { start, end },
            sender: (sender != NOBODY).then_some(ThreadId(sender)),
            socket: NonZeroU32::new(socket).map(ObjectId),
        })
    }
}
