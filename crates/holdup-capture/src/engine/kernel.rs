//! Kernel stacks: their names, and where on the stack their return addresses lie.
//!
//! The kernel's unwinder gives addresses but not their slots, and a stack is littered with stale
//! copies of them. The distance from one return address to the next is fixed by the first, so the
//! candidates for it are narrowed with every sighting. A memo checks all that remain, the true one included.
//!
//! An interrupt's own stack is entered at a fixed depth on both sides, so it and the thread's count as one.
//!
//! A function that aligns its frame has two such distances, a word apart, and nothing read so far
//! tells which applies. Stacks with the second go under a second key, and the hook tries both.

use std::fs;

use holdup_model::{FrameRole, Gap, Location, Space, StackId, Stacks};
use holdup_symbols::KernelSymbols;
use rustc_hash::FxHashMap;

use super::memo::{Check, REGISTER_STEP};
use super::wire;
use crate::processor;

/// A stack whose memo still misses after this many copies is left to the kernel's unwinder.
const MAX_ATTEMPTS: u32 = 4096;
const MAX_FAILURES: u32 = 8;
const MAX_HOOK_FRAMES: usize = 6;

pub struct KernelStacks {
    pub symbols: KernelSymbols,
    pub keep_addresses: bool,
    trampolines: Vec<u64>,
    /// For a return address, or a hook's key: how many words further up the next one may be.
    distances: FxHashMap<u64, Vec<usize>>,
    attempts: FxHashMap<u64, u32>,
}

impl KernelStacks {
    pub fn new(keep_addresses: bool) -> Self {
        let symbols =
            KernelSymbols::parse(fs::read_to_string("/proc/kallsyms").unwrap_or_default());
        let trampolines = symbols
            .iter()
            .filter(|s| FrameRole::ReturnTrampoline.has(s.name))
            .map(|s| s.address)
            .collect();
        Self {
            symbols,
            keep_addresses,
            trampolines,
            distances: FxHashMap::default(),
            attempts: FxHashMap::default(),
        }
    }

    /// Most of what was learned is keyed by the memos' seed, and is of no use under another.
    pub fn end_epoch(&mut self) {
        self.distances.clear();
        self.attempts.clear();
    }

    fn function(&self, return_address: u64) -> Option<&str> {
        self.symbols.lookup(return_address.saturating_sub(1)).map(|symbol| symbol.name)
    }

    fn runs_hook(&self, frame: u64) -> bool {
        self.function(frame).is_some_and(|name| name.starts_with("bpf_trace_run"))
    }

    pub fn location(&self, frame: u64, is_return_address: bool, stacks: &mut Stacks) -> Location {
        let location = self.symbols.location(frame, is_return_address, stacks);
        Location { address: self.keep_addresses.then_some(frame), ..location }
    }

    /// Interns frames given innermost first, without those of the hook that took them.
    pub fn intern(&self, frames: &[u64], stacks: &mut Stacks) -> StackId {
        // Programs that were loaded after the symbols were read have no name.
        let is_tracer = |&frame: &u64| {
            self.function(frame).is_none_or(|name| {
                FrameRole::Tracer.has(name) || FrameRole::TracepointCall.has(name)
            })
        };
        let own = if self.symbols.is_empty() {
            0
        } else {
            frames.iter().take_while(|frame| is_tracer(frame)).count()
        };
        // Or the name of whatever lay before them, so the function that ran the hook is the surer mark.
        let runner = frames.iter().take(MAX_HOOK_FRAMES).position(|&frame| self.runs_hook(frame));
        let own = runner.map_or(own, |at| {
            at + frames[at..].iter().take_while(|frame| is_tracer(frame)).count()
        });
        let mut locations = Vec::new();
        let mut interrupted = false;
        let mut kept = frames[own..].to_vec();
        // The thread may have been interrupted or preempted inside another of the hooks.
        while let Some(runner) = kept.iter().position(|&frame| self.runs_hook(frame)) {
            let is_entry = |&frame: &u64| {
                self.function(frame).is_some_and(processor::is_entered_by_the_processor)
            };
            let entry = kept[..runner].iter().rposition(is_entry);
            let start =
                entry.map_or_else(|| kept[..runner].iter().position(is_tracer), |at| Some(at + 1));
            let end =
                runner + 1 + kept[runner + 1..].iter().take_while(|frame| is_tracer(frame)).count();
            kept.drain(start.unwrap_or(runner)..end);
        }
        for frame in kept {
            locations.push(self.location(frame, !interrupted, stacks));
            interrupted = self.function(frame).is_some_and(processor::is_entered_by_the_processor);
        }
        locations.extend(
            (frames.len() >= wire::MAX_KERNEL_FRAMES)
                .then(|| Location::gap(Space::Kernel, Gap::Cut)),
        );
        stacks.add(locations.into_iter().rev())
    }

    /// The key and memo for a stack, if it can have one.
    pub fn memo(
        &mut self,
        record: &wire::KernelStack,
        frames: &[u64],
        words: &[u64],
    ) -> Option<(u64, Vec<Check>)> {
        let whole = words.len() as u64
            == record.irq_words + record.registers_at.wrapping_sub(record.link) / 8;
        let checks = self
            .above_the_hook(frames)
            .filter(|_| whole)
            .and_then(|frames| self.locate(record.key, frames, words, record.interrupt != 0));
        let attempts = self.attempts.entry(record.frames_key).or_default();
        *attempts += if checks.is_some() { 1 } else { MAX_ATTEMPTS / MAX_FAILURES };
        checks
    }

    /// Whether a copy could still help, the next time that the stack misses.
    pub fn wants_copy(&self, frames_key: u64) -> bool {
        self.attempts.get(&frames_key).is_none_or(|&attempts| attempts < MAX_ATTEMPTS)
    }

    /// The frames whose slots lie above the hook's context, if they are all plain calls.
    fn above_the_hook<'a>(&self, frames: &'a [u64]) -> Option<&'a [u64]> {
        let frames = &frames[frames.iter().position(|&frame| self.runs_hook(frame))? + 1..];
        // The processor aligns the stack when it enters an exception, so distances across one vary.
        let is_entry =
            |&frame: &u64| self.function(frame).is_none_or(processor::is_entered_by_the_processor);
        (!frames.split_last()?.1.iter().any(is_entry)).then_some(frames)
    }

    /// A stack that `is_cut` at an interrupt's entry ends anywhere, and any other just below the registers.
    fn locate(
        &mut self,
        key: u64,
        frames: &[u64],
        words: &[u64],
        is_cut: bool,
    ) -> Option<(u64, Vec<Check>)> {
        let (frames, outermost) = frames.split_at(frames.len().checked_sub((!is_cut).into())?);
        if !words.ends_with(outermost) || words.iter().any(|word| self.trampolines.contains(word)) {
            return None;
        }
        let (mut checks, mut realigned) = (Vec::new(), false);
        // Places count from 1, so that 0 can be the context itself.
        let (mut callee, mut places) = (key, vec![0]);
        for &frame in frames {
            let found =
                (1..).zip(words).filter(|&(_, &word)| word == frame).map(|(place, _)| place);
            let pairs: Vec<(usize, usize)> = found
                .flat_map(|at: usize| {
                    places.iter().filter(move |&&from| from < at).map(move |from| (at, at - from))
                })
                .collect();
            let seen = || pairs.iter().map(|pair| pair.1);
            let distances = self.distances.entry(callee).or_insert_with(|| seen().collect());
            distances.retain(|distance| seen().any(|seen| seen.abs_diff(*distance) <= 1));
            let near = |seen: usize| distances.iter().any(|distance| distance.abs_diff(seen) <= 1);
            realigned |= !seen().any(|seen| distances.contains(&seen));
            places = pairs.iter().filter(|pair| near(pair.1)).map(|pair| pair.0).collect();
            places.dedup();
            places.first()?;
            checks.extend(
                places.iter().map(|place| Check { step: (place - 1) as u32, value: frame }),
            );
            callee = frame;
        }
        // The entry code's return address is found from the top: a random gap may lie below it.
        checks.extend(outermost.iter().map(|&value| Check { step: REGISTER_STEP, value }));
        Some((key.wrapping_add(realigned.into()), checks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(kernel: &mut KernelStacks, words: &[u64]) -> Option<Vec<u32>> {
        Some(
            kernel
                .locate(1, &[10, 20, 30], words, false)?
                .1
                .iter()
                .map(|check| check.step)
                .collect(),
        )
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_hook_that_was_interrupted_leaves_no_frames() {
        let names = [
            "schedule",
            "asm_sysvec_apic_timer_interrupt",
            "copy_from_user",
            "bpf_trace_run2",
            "mmap_region",
        ];
        let table =
            names.iter().zip(1..).map(|(name, place)| format!("ffffffff8100{place}000 T {name}\n"));
        let (distances, attempts) = Default::default();
        let symbols =
            KernelSymbols::parse(table.collect::<String>() + "ffffffff81006000 T _etext\n");
        let kernel = KernelStacks {
            symbols,
            keep_addresses: false,
            trampolines: Vec::new(),
            distances,
            attempts,
        };
        let mut stacks = Stacks::default();
        let frames =
            [4, 1, 1, 1, 1, 1, 2, 3, 4, 5].map(|place| 0xffff_ffff_8100_0010 + place * 0x1000);
        let stack = kernel.intern(&frames, &mut stacks);
        let found: Vec<_> =
            stacks.frames(stack).map(|frame| frame.function().to_string()).collect();
        assert_eq!(found[..3], [names[4], names[1], names[0]]);
    }

    #[test]
    fn stale_copies_are_checked_until_a_sighting_rules_them_out() {
        let (symbols, distances, attempts) = Default::default();
        let mut kernel = KernelStacks {
            symbols,
            keep_addresses: false,
            trampolines: vec![99],
            distances,
            attempts,
        };
        assert_eq!(
            steps(&mut kernel, &[0, 10, 20, 0, 20, 0, 30]),
            Some(vec![1, 2, 4, REGISTER_STEP])
        );
        // Another random gap below the entry's frame, and the stale copy is elsewhere.
        assert_eq!(
            steps(&mut kernel, &[0, 10, 0, 0, 20, 0, 0, 0, 20, 0, 30]),
            Some(vec![1, 4, REGISTER_STEP])
        );
        let realigned = kernel.locate(1, &[10, 20, 30], &[0, 0, 10, 0, 0, 20, 30], false).unwrap();
        assert_eq!((realigned.0, realigned.1[0].step), (2, 2));
        // A tracer has replaced the true slot, and only a stale copy is left.
        assert_eq!(steps(&mut kernel, &[0, 10, 20, 0, 99, 0, 30]), None);
        assert_eq!(steps(&mut kernel, &[0, 10, 20, 0, 20, 0, 30]), Some(vec![1, 4, REGISTER_STEP]));
    }
}
