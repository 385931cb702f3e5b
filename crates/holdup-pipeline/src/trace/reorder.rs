//! Calls arrive as they end, and are printed in the order in which they began.
//!
//! An event that finds no room is dropped. It is counted, and a mark takes its place.

use std::collections::VecDeque;

use holdup_model::{Pointee, StackId, Timestamp, TraceEvent, TraceEventKind};

#[derive(Default)]
pub struct ReorderQueue {
    events: VecDeque<TraceEvent>,
    /// Often they are in order already, and sorting is spared.
    needs_sorting: bool,
    /// About how much memory the events take.
    pub bytes: u64,
    pub dropped: u64,
    /// Dropped since the last mark.
    unmarked: u64,
}

impl ReorderQueue {
    /// Drops the event if the queue takes `max_bytes` already. A mark of loss is never dropped.
    pub fn push(&mut self, event: TraceEvent, max_bytes: u64) {
        if self.bytes >= max_bytes && !matches!(event.kind, TraceEventKind::Lost(_)) {
            self.dropped += 1;
            self.unmarked += 1;
            return;
        }
        self.mark_dropped(event.time);
        self.append(event);
    }

    pub fn mark_dropped(&mut self, time: Timestamp) {
        if let count @ 1.. = std::mem::take(&mut self.unmarked) {
            self.append(TraceEvent::lost(count, time));
        }
    }

    fn append(&mut self, event: TraceEvent) {
        self.needs_sorting |= self.events.back().is_some_and(|last| last.time > event.time);
        self.bytes += bytes_of(&event);
        self.events.push_back(event);
    }

    /// The events that began before `time`, in order, and about how much memory they take.
    pub fn take_before(&mut self, time: Timestamp) -> (Vec<TraceEvent>, u64) {
        if std::mem::take(&mut self.needs_sorting) {
            self.events.make_contiguous().sort_by_key(|event| event.time);
        }
        let count = self.events.partition_point(|event| event.time < time);
        let events: Vec<_> = self.events.drain(..count).collect();
        let bytes = events.iter().map(bytes_of).sum();
        self.bytes -= bytes;
        (events, bytes)
    }

    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut StackId> {
        self.events.iter_mut().flat_map(TraceEvent::stacks_mut)
    }
}

fn bytes_of(event: &TraceEvent) -> u64 {
    let size = |pointee: &Pointee| {
        64 + if let Pointee::Bytes { bytes, .. } = pointee { bytes.len() } else { 0 }
    };
    let on_heap = match &event.kind {
        TraceEventKind::Call(call) => {
            call.memory.iter().map(|(_, pointee)| size(pointee)).sum::<usize>()
                + call.blocked.as_ref().map_or(0, |_| 128)
        }
        TraceEventKind::Tracepoint(_, record) => record.len(),
        TraceEventKind::Fault { .. } | TraceEventKind::Lost(_) => 0,
    };
    (size_of::<TraceEvent>() + on_heap) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(time: u64) -> TraceEvent {
        let kind = TraceEventKind::Fault { major: false, address: 0 };
        TraceEvent { kind, ..TraceEvent::lost(0, Timestamp(time)) }
    }

    fn take_before(queue: &mut ReorderQueue, time: u64) -> String {
        let word = |event: &TraceEvent| match event.kind {
            TraceEventKind::Lost(count) => format!("lost-{count}"),
            _ => event.time.0.to_string(),
        };
        queue.take_before(Timestamp(time)).0.iter().map(word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn events_leave_in_the_order_in_which_they_began() {
        let mut queue = ReorderQueue::default();
        [3, 9, 1, 5].into_iter().for_each(|time| queue.push(fault(time), u64::MAX));
        assert_eq!(take_before(&mut queue, 5), "1 3");
        assert_eq!((take_before(&mut queue, 10), queue.bytes), ("5 9".into(), 0));
    }

    #[test]
    fn what_finds_no_room_is_counted_and_marked() {
        let (mut queue, room) = (ReorderQueue::default(), 2 * bytes_of(&fault(0)));
        (1..=5).for_each(|time| queue.push(fault(time), room));
        queue.push(TraceEvent::lost(7, Timestamp(6)), room);
        queue.push(fault(7), room);
        queue.mark_dropped(Timestamp(8));
        assert_eq!(take_before(&mut queue, 9), "1 2 lost-3 lost-7 lost-1");
        assert_eq!((queue.dropped, queue.bytes), (4, 0));
    }
}
