//! The sections that BPF hooks report, with their addresses named.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use aya::maps::{MapData, RingBuf};
use holdup_model::{
    Cpu, Gap, LatencyNote, Location, Loss, Module, Name, Nanos, Section, Space, StackId, Stacks,
    Tid, Timestamp,
};
use zerocopy::FromBytes;

use super::wire::{self, Mode};
use crate::bpf::{Mapped, Object, Spec};
use crate::engine::KernelStacks;
use crate::{CaptureError, requirements};

pub struct Feed {
    object: Object,
    ring: RingBuf<MapData>,
    states: Mapped<wire::Cpu>,
    cpus: Vec<Cpu>,
    kernel: KernelStacks,
    undecodable: u64,
}

impl Feed {
    /// Attaches `on_NAME` to each tracepoint. Nothing is reported until [`Feed::watch`].
    pub(super) fn load(
        bytes: &[u8],
        constants: Vec<(&str, &[u8])>,
        tracepoints: &[&str],
        cpus: &[Cpu],
    ) -> Result<Self, CaptureError> {
        let slots = cpus.iter().map(|cpu| cpu.0 + 1).max().unwrap_or(1);
        let mut object = Object::load(&Spec { bytes, constants, sizes: vec![("cpus", slots)] })?;
        for tracepoint in tracepoints {
            object.attach(&format!("on_{tracepoint}"), tracepoint)?;
        }
        let (ring, states) = (object.take("ring")?, object.map_array::<wire::Cpu>("cpus")?);
        let kernel = KernelStacks::new(false);
        // A kernel without modules has no such tracepoint.
        if let Some(end) = kernel.symbols.iter().filter(|symbol| symbol.module.is_none()).last()
            && object.attach("on_module_load", "module_load").is_ok()
        {
            states.iter().for_each(|state| state.kernel_end.store(end.address, Relaxed));
        }
        Ok(Self { object, ring, states, cpus: cpus.to_vec(), kernel, undecodable: 0 })
    }

    pub(super) fn states(&self) -> impl Iterator<Item = (Cpu, &wire::Cpu)> {
        self.cpus.iter().map(|&cpu| (cpu, &self.states[cpu.0 as usize]))
    }

    pub(super) fn set_mode(&self, mode: Mode) {
        self.states().for_each(|(_, state)| state.mode.store(mode as u64, Relaxed));
    }

    /// From now on, reports the sections that last at least `threshold`.
    pub fn watch(&self, threshold: Nanos) {
        let threshold = threshold.0.min(i64::MAX as u64);
        self.states().for_each(|(_, state)| state.threshold.store(threshold, Relaxed));
        self.set_mode(Mode::Watched);
    }

    /// Readable when sections are waiting. It wakes a sleeper only once there are many.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the ring owns the descriptor and outlives the borrow.
        unsafe { BorrowedFd::borrow_raw(self.ring.as_raw_fd()) }
    }

    /// What has been reported since the last call, as far as one ring holds it.
    pub fn drain(&mut self, stacks: &mut Stacks) -> Vec<Section> {
        self.records(stacks).into_iter().map(|(_, section)| section).collect()
    }

    /// Each with its `enum hold`.
    pub(super) fn records(&mut self, stacks: &mut Stacks) -> Vec<(u32, Section)> {
        let mut sections = Vec::new();
        while sections.len() < wire::RING_RECORDS
            && let Some(bytes) = self.ring.next()
        {
            let Ok((record, _)) = wire::Section::ref_from_prefix(&bytes) else {
                self.undecodable += 1;
                continue;
            };
            sections.push((record.hold, section(record, &self.kernel, stacks)));
        }
        sections
    }

    /// Stops reporting. Drain once more afterwards.
    pub fn stop(&self) -> Loss {
        self.set_mode(Mode::Ignored);
        let events = self.states().map(|(_, state)| state.lost.load(Relaxed)).sum();
        let mut loss = Loss { events, ..Loss::default() };
        if events > 0 {
            loss.note(LatencyNote::SectionsOverrun);
        }
        if let records @ 1.. = self.undecodable {
            loss.events += records;
            loss.note(holdup_model::LiveNote::Undecodable { records });
        }
        let skipped = self.object.statistic("recursion_misses", |_| true);
        if skipped > 0 {
            loss.note(LatencyNote::HooksSkipped { skipped });
        }
        if let Some(problem) = requirements::kernel_addresses().problem {
            loss.note(LatencyNote::NoKernelNames { problem });
        }
        loss
    }
}

/// The function and module that the hook itself found for an address.
fn late_name(record: &wire::Section, address: u64) -> Option<(Name, Name)> {
    let mut names = record.names.iter().take(record.name_count as usize);
    let text = Name::from_bytes(&names.find(|name| name.address == address)?.text);
    let (function, module) = text.as_str().split_once(' ')?;
    Some((function.into(), module.into()))
}

fn stack(record: &wire::Section, kernel: &KernelStacks, stacks: &mut Stacks) -> StackId {
    let count = usize::try_from(record.stack_size).unwrap_or(0) / size_of::<u64>();
    let Some(frames @ [_, ..]) = record.frames.get(..count) else {
        return stacks.add([Location::gap(Space::Kernel, Gap::Lost)]);
    };
    let stack = kernel.intern(frames, stacks);
    if record.name_count == 0 {
        return stack;
    }
    // `intern` has left out the innermost frames that it could not name, a late module's too.
    let path = stacks.path(stack).into_iter().map(|id| stacks.location(id).clone());
    let (mut locations, known): (Vec<_>, Vec<_>) =
        path.partition(|location| location.gap.is_some());
    let mut known = known.into_iter();
    for &address in frames.iter().rev() {
        let late = late_name(record, address).map(|(function, path)| {
            let module = Some(stacks.add_module(Module { path, build_id: None }));
            Location { module, ..Location::named(Space::Kernel, function) }
        });
        locations.extend(late.or(known.next()));
    }
    stacks.add(locations)
}

fn section(record: &wire::Section, kernel: &KernelStacks, stacks: &mut Stacks) -> Section {
    let known = |address| Some(Name::from(kernel.symbols.lookup(address)?.name));
    let name = |address| late_name(record, address).map(|late| late.0).or_else(|| known(address));
    let hold = wire::HOLDS.get(record.hold as usize).copied().unwrap_or_default();
    let stack = stack(record, kernel, stacks);
    Section {
        hold,
        length: Nanos(record.length),
        slack: Nanos::ZERO,
        end: Timestamp(record.end),
        cpu: Cpu(record.cpu),
        tid: Tid(record.tid),
        comm: Name::from_bytes(&record.comm),
        started_at: name(record.started_at),
        ended_at: name(record.ended_at),
        callers: [record.started_by, record.ended_by].map(name),
        stack,
    }
}
