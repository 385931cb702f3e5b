//! A run of events in memory, as compact as in a file before it is compressed.

use holdup_model::{Event, StackId, Timestamp};

use super::VERSION;
use super::wire::{Decoder, Encoder};

#[derive(Default)]
pub struct Chunk(Encoder);

impl Chunk {
    pub fn push(&mut self, event: &Event) {
        self.0.event(event, 0);
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.0.bytes.len()
    }

    /// The time of its last event.
    pub fn end(&self) -> Timestamp {
        Timestamp(self.0.time)
    }

    pub fn events(&self) -> impl Iterator<Item = Event> {
        let mut from = Decoder::new(&self.0.bytes, VERSION);
        std::iter::from_fn(move || {
            let tag = from.tag()?;
            Some(
                from.event(tag, |number| Ok(StackId(number)))
                    .expect("bytes that were encoded here"),
            )
        })
    }
}
