//! One recorded stream, split over several rings and merged again.

use std::cell::Cell;
use std::fs::File;

use holdup_capture::merge::{Head, Merge, Next, Ring};
use holdup_formats::recording::Writer;
use holdup_model::Event;

use super::Recording;
use crate::record::{VERSION_1, path};
use crate::run::holdup;
use crate::why::causes;

/// A ring that fills while it is read: each look at any ring's end lets another record in.
struct Replayed<'a> {
    /// Each with its place in the whole stream. One record gave all the events that share a time.
    records: Vec<(usize, &'a [Event])>,
    sent: &'a Cell<usize>,
    position: usize,
}

impl Ring for Replayed<'_> {
    fn end(&self) -> u64 {
        self.sent.set(self.sent.get() + 1);
        self.records.partition_point(|&(place, _)| place < self.sent.get()) as u64
    }

    fn position(&self) -> u64 {
        self.position as u64
    }

    fn head(&self) -> Head {
        Head::Committed { time: self.records[self.position].1[0].time.0 }
    }

    fn advance(&mut self) {
        self.position += 1;
    }
}

fn split_and_merge(events: &[Event], rings: usize, ring_of: impl Fn(&Event) -> u64) -> Vec<Event> {
    let sent = Cell::new(0);
    let empty = |_| Replayed { records: Vec::new(), sent: &sent, position: 0 };
    let mut split: Vec<_> = (0..rings).map(empty).collect();
    for (place, record) in events.chunk_by(|a, b| a.time == b.time).enumerate() {
        split[ring_of(&record[0]) as usize % rings].records.push((place, record));
    }
    assert!(split.iter().filter(|ring| !ring.records.is_empty()).count() > 1);
    let (mut merge, mut merged) = (Merge::new(split), Vec::new());
    loop {
        match merge.advance() {
            Next::Record(ring) => merged.extend_from_slice(ring.records[ring.position].1),
            Next::Empty if sent.get() > events.len() + rings => return merged,
            Next::Empty | Next::Waiting => {}
        }
    }
}

#[test]
fn a_stream_that_is_split_over_rings_gives_the_same_report() {
    let whole = Recording::read(VERSION_1);
    let folder = tempfile::tempdir().unwrap();
    let report = |events: &[Event]| {
        let file = path(&folder, "merged.holdup");
        let mut writer = Writer::new(File::create(&file).unwrap(), &whole.header).unwrap();
        writer.define(&whole.stacks).unwrap();
        events.iter().for_each(|event| writer.event(event).unwrap());
        writer.finish().unwrap();
        holdup(&["report", "--json", &file]).ok().json()
    };
    let expected = report(&whole.events);
    assert_eq!(causes(&expected)[0]["via"], serde_json::json!(["stalls", "middle", "sleeper"]));
    let by_thread = |event: &Event| u64::from(event.tid.0);
    let scattered = |event: &Event| event.time.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    for rings in [2, 3, 16] {
        for merged in [
            split_and_merge(&whole.events, rings, by_thread),
            split_and_merge(&whole.events, rings, scattered),
        ] {
            assert_eq!(merged, whole.events, "{rings} rings");
            assert_eq!(report(&merged), expected, "{rings} rings");
        }
    }
}
