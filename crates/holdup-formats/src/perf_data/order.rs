//! Putting records into time order.
//!
//! perf empties one CPU's buffer after another and marks each round. Whatever is older than the
//! newest record of the round before cannot be overtaken any more.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

/// What may wait, in case a file marks no rounds. Past it, the older half is let go.
const MAX_WAITING: usize = 256 << 20;

pub struct Waiting {
    pub time: u64,
    /// Where it is in the file, or where the compressed record that held it is.
    pub offset: u64,
    pub attr: usize,
    pub block: Rc<Vec<u8>>,
    pub range: Range<usize>,
}

#[derive(Default)]
pub struct Order {
    waiting: VecDeque<Waiting>,
    /// The size of the blocks that the waiting records keep alive, and of the records' entries.
    bytes: usize,
    newest: u64,
    newest_before: u64,
    /// How many at the front are in their final order.
    ready: usize,
    given: u64,
    /// How many were given after a newer one.
    pub late: u64,
}

impl Order {
    pub fn push(&mut self, record: Waiting) {
        let is_new_block =
            self.waiting.back().is_none_or(|last| !Rc::ptr_eq(&last.block, &record.block));
        self.bytes += size_of::<Waiting>() + if is_new_block { record.block.capacity() } else { 0 };
        self.newest = self.newest.max(record.time);
        self.waiting.push_back(record);
        if self.bytes > MAX_WAITING {
            self.sort();
            self.ready = self.waiting.len().div_ceil(2);
            self.bytes /= 2;
        }
    }

    fn sort(&mut self) -> &[Waiting] {
        let waiting = self.waiting.make_contiguous();
        waiting.sort_by_key(|record| record.time);
        waiting
    }

    pub fn end_round(&mut self) {
        let settled = std::mem::replace(&mut self.newest_before, self.newest);
        self.ready = self.sort().partition_point(|record| record.time <= settled);
        self.bytes -= self.bytes * self.ready / self.waiting.len().max(1);
    }

    pub fn end(&mut self) {
        self.ready = self.sort().len();
    }

    pub fn pop(&mut self) -> Option<Waiting> {
        self.ready = self.ready.checked_sub(1)?;
        self.waiting.pop_front().inspect(|record| {
            self.late += u64::from((1..self.given).contains(&record.time));
            self.given = self.given.max(super::sample_time(record.time).unwrap_or_default().0);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_misses_its_round_is_counted() {
        let (mut order, mut given) = (Order::default(), Vec::new());
        for round in [&[20, 10][..], &[15, 30], &[5]] {
            for &time in round {
                order.push(Waiting { time, offset: 0, attr: 0, block: Rc::default(), range: 0..0 });
            }
            order.end_round();
            given.extend(std::iter::from_fn(|| order.pop()).map(|record| record.time));
        }
        assert_eq!((given, order.late), (vec![10, 15, 20, 5, 30], 1));
    }
}
