//! Merges rings into one stream in which every cause comes before its effects.
//!
//! A hook reads the clock and then reserves its record, so a record's time is no later than its
//! reservation, and neither is the time of any record ahead of it in its ring. Whatever a record
//! causes, such as a switch-in after a wakeup or the use of a stack's ticket, reads the clock after
//! that. So it is enough to take the ring whose next record is the oldest, provided that no cause is
//! out of sight. Two rules see to that:
//!
//! - The rings' ends are read in rounds, and the watermark is where they stood a round ago. A record
//!   below it was reserved before this round began, and so were its causes, which this round
//!   therefore sees. An idle ring holds nothing up.
//! - A record in sight that is reserved but not committed has no time yet, and may hide causes
//!   behind it. The merge waits for it.
//!
//! A hook that is held up between the clock and the reservation gives a record that is older than
//! the one before it. The hook was still running at that one's time, so a reader may use either.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

/// Records in the order of their reservation. Positions only grow.
pub trait Ring {
    /// Where the next record will be reserved.
    fn end(&self) -> u64;
    /// Where the oldest unread record is.
    fn position(&self) -> u64;
    /// Only if there is an unread record.
    fn head(&self) -> Head;
    /// Passes the oldest unread record, and frees its room.
    fn advance(&mut self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    Committed { time: u64 },
    Uncommitted,
    Discarded,
}

pub enum Next<'a, R> {
    /// This ring's head is the next record.
    Record(&'a R),
    /// A hook is still writing. Ask again soon.
    Waiting,
    /// Every record that was reserved before the call has been given.
    Empty,
}

struct Lane<R> {
    ring: R,
    /// The ring's end in the round before this one.
    watermark: u64,
    /// The ring's end in this round.
    in_sight: u64,
}

pub struct Merge<R> {
    lanes: Vec<Lane<R>>,
    /// The lanes whose head is in sight and committed, by its time.
    ready: BinaryHeap<Reverse<(u64, usize)>>,
    /// The lanes whose head has still to be looked at.
    unknown: Vec<usize>,
    /// Whether the first of `ready` has been given, and is still to be passed.
    has_given: bool,
}

impl<R: Ring> Merge<R> {
    pub fn new(rings: impl IntoIterator<Item = R>) -> Self {
        let lanes = rings.into_iter().map(|ring| Lane { ring, watermark: 0, in_sight: 0 });
        Self {
            lanes: lanes.collect(),
            ready: BinaryHeap::new(),
            unknown: Vec::new(),
            has_given: false,
        }
    }

    pub fn rings(&self) -> impl Iterator<Item = &R> {
        self.lanes.iter().map(|lane| &lane.ring)
    }

    /// Passes the record that the last call gave, and finds the next.
    pub fn advance(&mut self) -> Next<'_, R> {
        if std::mem::take(&mut self.has_given) {
            self.pass_first();
        }
        loop {
            if !self.look_at_heads() {
                return Next::Waiting;
            }
            if let Some(&Reverse((_, index))) = self.ready.peek()
                && self.lanes[index].ring.position() < self.lanes[index].watermark
            {
                self.has_given = true;
                return Next::Record(&self.lanes[index].ring);
            }
            self.begin_round();
            if self.ready.is_empty() && self.unknown.is_empty() {
                return Next::Empty;
            }
        }
    }

    /// After `Waiting`, passes the record that was waited for. It has come too late, and is lost.
    pub fn give_up_waiting(&mut self) {
        if let Some(&index) = self.unknown.last() {
            self.lanes[index].ring.advance();
        }
    }

    fn pass_first(&mut self) {
        let Some(mut first) = self.ready.peek_mut() else { return };
        let index = first.0.1;
        self.lanes[index].ring.advance();
        match self.lanes[index].head() {
            Some(Head::Committed { time }) => first.0.0 = time,
            _ => {
                PeekMut::pop(first);
                self.unknown.push(index);
            }
        }
    }

    /// False if one is uncommitted.
    fn look_at_heads(&mut self) -> bool {
        while let Some(&index) = self.unknown.last() {
            match self.lanes[index].head() {
                Some(Head::Uncommitted) => return false,
                Some(Head::Discarded) => self.lanes[index].ring.advance(),
                Some(Head::Committed { time }) => {
                    self.ready.push(Reverse((time, index)));
                    self.unknown.pop();
                }
                None => _ = self.unknown.pop(),
            }
        }
        true
    }

    fn begin_round(&mut self) {
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            lane.watermark = std::mem::replace(&mut lane.in_sight, lane.ring.end());
            // A lane with older records left is among the ready ones already.
            if lane.ring.position() >= lane.watermark && lane.in_sight > lane.watermark {
                self.unknown.push(index);
            }
        }
    }
}

impl<R: Ring> Lane<R> {
    fn head(&self) -> Option<Head> {
        (self.ring.position() < self.in_sight).then(|| self.ring.head())
    }
}
