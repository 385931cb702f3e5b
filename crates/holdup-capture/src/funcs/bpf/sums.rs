//! The hooks' maps, as a function table.

use aya::maps::{Array, HashMap, MapData, MapError};
use holdup_model::{
    CallPath, Cpu, FuncsNote, FunctionTable, Histogram, Lengths, Moments, Name, Nanos, Scope,
    Space, Split, Tally, Tid, Timestamp, list,
};
use rustc_hash::FxHashMap;

use super::wire;
use crate::CaptureError;
use crate::bpf::Object;

pub(super) const MAX_PATHS: u32 = 1 << 16;

pub(super) struct Sums {
    /// By id.
    pub functions: Vec<(Name, Space)>,
    shards: u32,
    split: Option<Split>,
    rows: Array<MapData, wire::Row>,
    parts: HashMap<MapData, wire::Part, wire::Row>,
    counts: Array<MapData, wire::Function>,
    paths: HashMap<MapData, u64, wire::Path>,
    threads: HashMap<MapData, u64, wire::Thread>,
    calls: HashMap<MapData, wire::CallKey, wire::Call>,
    counters: Array<MapData, u64>,
}

/// The times of only some calls would pass for those of all, so then there are none.
fn tally(row: &wire::Row) -> Tally {
    if row.only_counted > 0 {
        return Tally { hits: row.hits + row.only_counted, ..Tally::default() };
    }
    let squares = row.squares_high as f64 * 2f64.powi(32) + row.squares_low as f64;
    let histogram = Histogram::from_counts(&row.buckets);
    Tally {
        hits: row.hits,
        total: Some(Nanos(row.total.ns)),
        stated_average: None,
        own: Some(Nanos(row.own)),
        off_cpu: Some(Nanos(row.total.off_cpu)),
        interrupts: Some(Nanos(row.total.interrupts)),
        moments: Some(Moments { sum: row.sum as f64, squares }),
        lengths: Some(Lengths { min: Nanos(!row.not_min), max: Nanos(row.max), histogram }),
    }
}

impl Sums {
    pub fn new(
        object: &mut Object,
        functions: Vec<(Name, Space)>,
        shards: u32,
        split: Option<Split>,
    ) -> Result<Self, CaptureError> {
        Ok(Self {
            functions,
            shards,
            split,
            rows: object.take("rows")?,
            parts: object.take("parts")?,
            counts: object.take("functions")?,
            paths: object.take("paths")?,
            threads: object.take("threads")?,
            calls: object.take("calls")?,
            counters: object.take("counters")?,
        })
    }

    /// The calls of a function that are in no part.
    pub fn unsplit(&self, function: u32) -> Result<Tally, MapError> {
        (0..self.shards).try_fold(Tally::default(), |mut sum, shard| {
            sum.merge(&tally(&self.rows.get(&(function * self.shards + shard), 0)?));
            Ok(sum)
        })
    }

    /// The kernel calls of traced threads that lack an entry or a return, and are not counted as cut.
    pub fn unpaired(&self) -> Result<u64, MapError> {
        self.counters.get(&wire::COUNT_UNPAIRED, 0)
    }

    /// Known threads skip the target filter, so those that measured the cost must go.
    pub fn forget_threads(&mut self) {
        let tasks: Vec<_> = self.threads.keys().flatten().collect();
        tasks.iter().for_each(|task| drop(self.threads.remove(task)));
    }

    /// `ended` is when the trace did, if it has. Calls that were open then are cut.
    pub fn table(&self, ended: Option<Timestamp>) -> Result<FunctionTable, MapError> {
        let mut table = FunctionTable::default();
        let name = |id: u32| self.functions.get(id as usize).map(|function| &function.0);
        for entry in self.parts.iter() {
            let (part, row) = entry?;
            let scope = match self.split {
                Some(Split::Thread) => Scope::Thread(Tid(part.scope), Name::from_bytes(&part.comm)),
                _ => Scope::Cpu(Cpu(part.scope)),
            };
            name(part.function).inspect(|name| table.add(name, Some(scope), &tally(&row)));
        }
        let mut switched = Vec::new();
        for (id, (name, _)) in (0..).zip(&self.functions) {
            let (rest, counts) = (self.unsplit(id)?, self.counts.get(&id, 0)?);
            table.add(name, None, &rest);
            if self.split.is_some() && rest.hits > 0 {
                table.loss.note(FuncsNote::SplitTablesFull);
            }
            if counts.untimed > 0
                && let Some(row) = table.rows.get_mut(name)
            {
                (row.hits, row.moments) = (row.hits + counts.untimed, None);
                table.loss.note(FuncsNote::DeepRecursion);
            }
            let calls = counts.cut + if ended.is_some() { counts.open } else { 0 };
            if calls > 0 {
                let cut = table.cut.entry(name.clone()).or_default();
                (cut.calls, cut.longest) =
                    (cut.calls + calls, cut.longest.max(Nanos(counts.longest_cut)));
            }
            if counts.has_switched != 0 {
                switched.push(name);
            }
        }
        switched.iter().for_each(|name| table.forget_thread_clocks(name));
        if !switched.is_empty() {
            table.loss.note(FuncsNote::Switched { functions: list(switched) });
        }
        table.stray_hits = self.counters.get(&wire::COUNT_STRAY_HITS, 0)?;
        if let missed @ 1.. = self.counters.get(&wire::COUNT_MISSED_SWITCHES, 0)? {
            table.loss.note(FuncsNote::UnseenSwitches { missed });
        }
        if let Some(ended) = ended {
            for entry in self.threads.iter() {
                let (_, thread) = entry?;
                for frame in thread.frames.iter().take(thread.depth as usize) {
                    let open =
                        name(frame.function).map(|name| table.cut.entry(name.clone()).or_default());
                    open.into_iter().for_each(|cut| cut.add(ended - Timestamp(frame.start)));
                }
            }
            self.settle_open_calls(&mut table, ended)?;
            self.add_tree(&mut table)?;
        }
        Ok(table)
    }

    /// They are among the cut calls already. This gives them their lengths, and makes hits of those
    /// that went out of sight, unless they may still run and would cost their function its times.
    fn settle_open_calls(
        &self,
        table: &mut FunctionTable,
        ended: Timestamp,
    ) -> Result<(), MapError> {
        for key in self.calls.keys() {
            let key = key?;
            let first = wire::CallKey { position: key.position & -wire::MAX_LINKS, ..key };
            let (Ok(call), Ok(first)) = (self.calls.get(&key, 0), self.calls.get(&first, 0)) else {
                continue;
            };
            let Some((name, _)) = self.functions.get(call.frame.function as usize) else {
                continue;
            };
            let Some(cut) = table.cut.get_mut(name) else { continue };
            let may_run = call.is_off_stack == 0 && call.is_overwritten == 0;
            let is_timed = table.rows.get(name).is_some_and(|row| row.total.is_some());
            if first.is_out_of_sight != 0 && !(may_run && is_timed) {
                cut.calls = cut.calls.saturating_sub(1);
                table.add(name, None, &Tally { hits: 1, ..Tally::default() });
            } else if may_run {
                cut.longest = cut.longest.max(ended - Timestamp(call.frame.start));
            }
        }
        table.cut.retain(|_, cut| cut.calls > 0);
        Ok(())
    }

    fn add_tree(&self, table: &mut FunctionTable) -> Result<(), MapError> {
        let mut callees = FxHashMap::<u64, Vec<_>>::default();
        for (count, entry) in (1..).zip(self.paths.iter()) {
            let (key, path) = entry?;
            callees.entry(path.parent).or_default().push((key, path));
            if count == MAX_PATHS {
                table.loss.note(FuncsNote::PathsLeftOut { limit: MAX_PATHS as usize });
            }
        }
        let mut ahead = vec![(0, None)];
        while let Some((key, parent)) = ahead.pop() {
            for (key, path) in callees.remove(&key).unwrap_or_default() {
                let Some((function, space)) = self.functions.get(path.function as usize).cloned()
                else {
                    continue;
                };
                ahead.push((key, Some(table.tree.len())));
                let (hits, total, own) = (path.hits, Nanos(path.total), Nanos(path.own));
                table.tree.push(CallPath { parent, function, space, hits, total, own });
            }
        }
        Ok(())
    }
}
