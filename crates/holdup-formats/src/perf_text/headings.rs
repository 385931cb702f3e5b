//! The lines that begin samples in a text without times.
//!
//! A sample may have no frames, as when its stack could not be copied. Its line then looks like
//! prose, and is believed if a like line has frames, whether earlier or later in the text.

use rustc_hash::{FxHashMap, FxHashSet};

/// Past these limits, a line without frames counts as not understood.
const MOST_SIGNS: usize = 1 << 16;
const MOST_WAITING_BYTES: usize = 1 << 20;

/// A line's number and its text.
pub type Numbered = (u64, Vec<u8>);

#[derive(Default)]
pub struct Headings {
    proven: FxHashSet<Vec<u8>>,
    /// By sign, until a frame proves it.
    waiting: FxHashMap<Vec<u8>, Vec<Numbered>>,
    waiting_bytes: usize,
}

impl Headings {
    pub fn is_empty(&self) -> bool {
        self.proven.is_empty()
    }

    pub fn is_proven(&self, sign: &[u8]) -> bool {
        self.proven.contains(sign)
    }

    /// Returns the lines that were waiting for it.
    pub fn prove(&mut self, sign: &[u8]) -> Vec<Numbered> {
        if self.is_proven(sign) {
            return Vec::new();
        }
        if self.proven.len() < MOST_SIGNS {
            self.proven.insert(sign.into());
        }
        self.waiting.remove(sign).unwrap_or_default()
    }

    /// Whether there was room to keep the line.
    pub fn wait(&mut self, sign: &[u8], line: &Numbered) -> bool {
        self.waiting_bytes += size_of_val(line) + line.1.len();
        let has_room = self.waiting_bytes <= MOST_WAITING_BYTES;
        if has_room {
            self.waiting.entry(sign.into()).or_default().push(line.clone());
        }
        has_room
    }

    pub fn into_unproven(self) -> impl Iterator<Item = Numbered> {
        self.waiting.into_values().flatten()
    }
}
