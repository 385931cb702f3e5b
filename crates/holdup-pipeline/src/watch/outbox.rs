//! Files on their way to the folder. While the disk takes none, they wait in a bounded memory.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use holdup_model::Nanos;

use super::folder::{Folder, Kind, in_words};
use crate::notice;

const MAX_WAITING: usize = 32 << 20;
const RETRY: Duration = Duration::from_secs(1);

struct Waiting {
    kind: Kind,
    /// Since 1970.
    time: Nanos,
    bytes: Vec<u8>,
}

pub struct Outbox {
    folder: Folder,
    /// Oldest first.
    waiting: VecDeque<Waiting>,
    /// When a write last failed, unless all have succeeded since.
    failed: Option<Instant>,
    dropped_stalls: u64,
}

impl Outbox {
    pub fn new(folder: Folder) -> Self {
        Self { folder, waiting: VecDeque::new(), failed: None, dropped_stalls: 0 }
    }

    /// Returns what has become of the file, in words for the log.
    pub fn put(&mut self, kind: Kind, time: Nanos, bytes: io::Result<Vec<u8>>) -> String {
        let bytes = match bytes {
            Ok(bytes) if self.folder.can_hold(bytes.len()) => bytes,
            Ok(_) => return self.give_up(kind, time, "it is larger than --keep"),
            Err(error) => return self.give_up(kind, time, &error.to_string()),
        };
        self.waiting.push_back(Waiting { kind, time, bytes });
        self.flush();
        let path = self.folder.path(kind, time);
        let mut verdict =
            match self.waiting.back().is_some_and(|last| last.time == time && last.kind == kind) {
                true => format!("to be saved to {} when the disk takes it", path.display()),
                false => format!("saved to {}", path.display()),
            };
        while self.waiting.iter().map(|file| file.bytes.len()).sum::<usize>() > MAX_WAITING {
            // Tables are small, and a missing one leaves a hole in every sum.
            let recording =
                self.waiting.iter().position(|file| matches!(file.kind, Kind::Recording { .. }));
            let Some(old) = self.waiting.remove(recording.unwrap_or(0)) else { break };
            let dropped = self.give_up(old.kind, old.time, "too much is waiting for the disk");
            if (old.kind, old.time) == (kind, time) {
                verdict = dropped;
            }
        }
        verdict
    }

    /// How many stalls have lost their recording since the last call.
    pub fn take_dropped_stalls(&mut self) -> u64 {
        std::mem::take(&mut self.dropped_stalls)
    }

    pub fn retry_if_due(&mut self) {
        if self.failed.is_some_and(|then| then.elapsed() >= RETRY) {
            self.flush();
        }
    }

    pub fn finish(mut self) {
        self.flush();
        for file in std::mem::take(&mut self.waiting) {
            self.give_up(file.kind, file.time, "the disk did not take it before the end");
        }
        self.folder.close();
    }

    /// Tables go first and in order. A recording that does not fit keeps no table waiting.
    fn flush(&mut self) {
        let mut first_error = None;
        for tables in [true, false] {
            let is_its_turn = |file: &Waiting| matches!(file.kind, Kind::Table { .. }) == tables;
            while let Some(place) = self.waiting.iter().position(is_its_turn) {
                let Waiting { kind, time, bytes } = &self.waiting[place];
                if let Err(error) = self.folder.write(*kind, *time, bytes) {
                    first_error.get_or_insert(error);
                    break;
                }
                self.waiting.remove(place);
            }
        }
        match (&first_error, self.failed) {
            (Some(error), None) => notice(format_args!(
                "{error:#}; files wait in memory, and are lost if holdup ends first"
            )),
            (None, Some(_)) => {
                notice("the disk takes files again, and those that waited are written")
            }
            _ => {}
        }
        self.failed = first_error.map(|_| Instant::now());
    }

    fn give_up(&mut self, kind: Kind, time: Nanos, because: &str) -> String {
        let what = match kind {
            Kind::Table { .. } => "table",
            Kind::Recording { stalls } => {
                self.dropped_stalls += stalls;
                "recording"
            }
        };
        notice(format_args!("lost the {what} of {}: {because}", in_words(time)));
        "not saved".into()
    }
}
