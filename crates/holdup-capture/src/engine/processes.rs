//! Keeps the address spaces in step with the stacks being unwound.

use std::fs;

use holdup_model::{Nanos, Pid, Tid, Timestamp};
use holdup_symbols::{Mapping, Spaces, proc_folder};
use rustc_hash::FxHashSet;

use super::exits::Exits;
use super::sideband::{Change, Sideband};
use super::unmapped::Unmapped;

/// A file is closed within two of these of its last mapping's end.
const SWEEP: Nanos = Nanos::from_millis(250);
/// Every process is looked at once in this many sweeps, in case its exit was not reported.
const SWEEPS_PER_CENSUS: u32 = 40;

pub struct Processes {
    pub spaces: Spaces,
    pub sideband: Sideband,
    /// Threads whose exit has been applied. The engine takes them.
    pub exited: Vec<Tid>,
    /// How often changes went missing, so that everything had to be read from /proc again.
    pub resets: u64,
    /// Generated code has taken the place of a file's, which the hooks do not notice.
    pub has_stale_memos: bool,
    exits: Exits,
    unmapped: Unmapped,
    sweeps_until_census: u32,
    swept: Timestamp,
    read: Timestamp,
}

impl Processes {
    pub fn new(spaces: Spaces, sideband: Sideband) -> Self {
        Self {
            spaces,
            sideband,
            exited: Vec::new(),
            resets: 0,
            has_stale_memos: false,
            exits: Exits::default(),
            unmapped: Unmapped::default(),
            sweeps_until_census: SWEEPS_PER_CENSUS,
            swept: Timestamp::default(),
            read: Timestamp::default(),
        }
    }

    /// Applies the changes up to `time`, and none after.
    pub fn advance(&mut self, time: Timestamp) {
        if time >= self.read {
            self.read_sideband();
        }
        while let Some((_, pid, change)) =
            self.sideband.queue.pop_front_if(|change| change.0 <= time)
        {
            match change {
                Change::Map(mapping) => {
                    self.has_stale_memos |= self.spaces.is_generated_over_file(pid, &mapping);
                    self.spaces.map(pid, mapping)
                }
                Change::Exec => self.spaces.exec(pid),
                Change::Forked { parent } => {
                    self.exits.reused(pid);
                    self.spaces.fork(parent, pid);
                }
                Change::Exit(tid) => {
                    self.exited.push(tid);
                    self.exits.thread_exited(pid);
                }
                Change::Lost => self.reset(),
            }
        }
        if time - self.swept > SWEEP {
            self.swept = time;
            self.sweep(time);
        }
    }

    fn sweep(&mut self, time: Timestamp) {
        let gone: FxHashSet<_> = self.exits.take_gone(time).collect();
        self.spaces.retain(|pid| !gone.contains(&pid));
        self.unmapped.sweep(&mut self.spaces, time);
        self.spaces.close_unused();
        self.sweeps_until_census -= 1;
        if self.sweeps_until_census == 0 {
            self.sweeps_until_census = SWEEPS_PER_CENSUS;
            self.spaces.pids().for_each(|pid| self.exits.look_once(pid));
        }
        self.exits.look();
    }

    pub fn read_sideband(&mut self) {
        self.read = crate::now();
        self.sideband.read();
    }

    pub fn reset(&mut self) {
        (self.resets, self.has_stale_memos) = (self.resets + 1, true);
        self.spaces.forget_mappings();
        self.sweeps_until_census = 1;
    }

    /// Reads the mappings that a process had before the trace, if they are still unknown.
    ///
    /// /proc shows a later moment than the one we are at. The changes in between are all in the
    /// queue, so whatever they touched is left out: a frame there is unknown, never misnamed.
    pub fn seed(&mut self, pid: Pid) {
        for source in self.spaces.needs_seed(pid).unwrap_or_default() {
            let mut mappings = Mapping::parse_all(&maps(source));
            self.read_sideband();
            for (.., change) in self.sideband.queue.iter().filter(|change| change.1 == source) {
                match change {
                    Change::Map(later) => {
                        mappings.retain(|old| old.end <= later.start || later.end <= old.start)
                    }
                    Change::Exec | Change::Forked { .. } => mappings.clear(),
                    Change::Exit(_) | Change::Lost => {}
                }
            }
            // An ancestor that has called exec since the fork has nothing in common with its child.
            if !mappings.is_empty() && (source == pid || !self.spaces.has_called_exec(source)) {
                return self.spaces.seed(pid, mappings);
            }
        }
    }
}

pub fn maps(pid: Pid) -> Vec<u8> {
    fs::read(proc_folder(pid).join("maps")).unwrap_or_default()
}
