//! What each process has mapped, at the point in the trace that the caller has reached.
//!
//! The caller reports changes in time order, and unwinds a stack before it reports later ones.
//! A file is opened when a frame first lands in it, and closed once no such mapping is left.

mod hotspot;
mod loaded;
mod modules;
mod namesakes;
mod process;
mod python;
mod spare_tables;

use std::ops::Range;

use holdup_model::{Additions, Gap, Location, Loss, Name, Pid, Space, StackId, Stacks};
use rustc_hash::FxHashMap;

use self::modules::Modules;
use self::process::Process;
use crate::hotspot::SharedJvm;
use crate::unwind::{self, Code, Input, Snapshot, UnwindOptions};
use crate::{Mapping, StackUpdate, namer};

pub struct Unwound {
    pub stack: StackId,
    pub gap: Option<Gap>,
    /// All that the result depends on besides the mappings, the stack pointer and the program
    /// counter, in the order of reading. Equal inputs give an equal stack.
    pub inputs: Vec<Input>,
}

pub struct Spaces {
    processes: FxHashMap<Pid, Process>,
    modules: Modules,
    keep_addresses: bool,
}

impl Spaces {
    /// For processes of this machine that may still be running.
    pub fn live() -> Self {
        Self { processes: FxHashMap::default(), modules: Modules::new(true), keep_addresses: false }
    }

    /// For a trace from a file: its ids mean nothing here, so `/proc` is not consulted.
    pub fn recorded() -> Self {
        Self { modules: Modules::new(false), ..Self::live() }
    }

    /// For another machine's trace: a folder that stands for its root.
    pub fn look_first_under(&mut self, folder: Option<std::path::PathBuf>) {
        self.modules.other_root = folder;
    }

    /// Gives each location its address in the process.
    pub fn keep_addresses(&mut self, keep: bool) {
        self.keep_addresses = keep;
    }

    /// Adds to what the stacks have gained the files that can name it.
    pub fn stack_update(&mut self, additions: Additions) -> StackUpdate {
        let files = self.modules.hand_over(&additions.locations);
        StackUpdate::with_files(additions, files)
    }

    /// For a trace from a file, which has no ring to keep up with: names every frame here and now.
    pub fn finish(mut self, stacks: &mut Stacks) -> Loss {
        let mut loss = namer::name_at_once(stacks, self.modules.hand_over(stacks.locations()));
        loss.merge(self.loss());
        loss
    }

    /// Comes straight after a `stack_update`. Later calls pass a fresh `Stacks`.
    pub fn end_epoch(&mut self, ended: &Stacks) {
        self.modules.end_epoch(ended);
    }

    /// Closes the files that no process maps any more, once the next `stack_update` is named.
    pub fn close_unused(&mut self) {
        let used = self.processes.values().flat_map(Process::open_mappings).map(|(index, _)| index);
        self.modules.close_all_but(&used.collect(), |pid| self.processes.contains_key(&pid));
    }

    /// For each open file that is deleted or on another file system, the mappings that keep it open.
    /// The kernel reports no unmapping, so somebody has to look whether they are still there.
    pub fn mappings_in_the_way(&self) -> Vec<Vec<(Pid, Range<u64>)>> {
        let mut files: FxHashMap<_, _> =
            self.modules.in_the_way().map(|index| (index, Vec::new())).collect();
        for (&pid, process) in &self.processes {
            for (index, range) in process.open_mappings() {
                files.entry(index).and_modify(|mappings| mappings.push((pid, range)));
            }
        }
        files.into_values().collect()
    }

    /// The mapping at `start` no longer keeps its file open.
    pub fn release(&mut self, pid: Pid, start: u64) {
        self.processes.entry(pid).and_modify(|process| process.release(start));
    }

    /// Which files could not be read.
    pub fn loss(&self) -> Loss {
        self.modules.loss()
    }

    pub fn map(&mut self, pid: Pid, mapping: Mapping) {
        self.processes.entry(pid).or_insert_with(|| Process::unseen(pid)).map(mapping);
    }

    /// Whether a new mapping without a file lies where frames have been found in one.
    pub fn is_generated_over_file(&self, pid: Pid, mapping: &Mapping) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.is_generated_over_file(mapping))
    }

    /// A new process, not a new thread.
    pub fn fork(&mut self, parent: Pid, child: Pid) {
        let process =
            self.processes.entry(parent).or_insert_with(|| Process::unseen(parent)).fork(child);
        self.processes.insert(child, process);
    }

    pub fn exec(&mut self, pid: Pid) {
        self.processes.entry(pid).or_insert_with(|| Process::unseen(pid)).exec();
    }

    /// Drops what is known of the processes that `keep` refuses.
    pub fn retain(&mut self, mut keep: impl FnMut(Pid) -> bool) {
        self.processes.retain(|&pid, _| keep(pid));
    }

    /// Forgets every mapping, for when changes have gone missing.
    pub fn forget_mappings(&mut self) {
        self.processes.iter_mut().for_each(|(&pid, process)| *process = Process::unseen(pid));
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.processes.keys().copied()
    }

    /// If the process has mappings from before the trace that are still unknown: the processes
    /// whose `/proc/PID/maps` may show them, itself first and then those it was forked from.
    pub fn needs_seed(&self, pid: Pid) -> Option<Vec<Pid>> {
        self.processes.get(&pid).map_or_else(|| Some(vec![pid]), Process::seed_sources)
    }

    pub fn has_called_exec(&self, pid: Pid) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.has_called_exec)
    }

    /// Adds mappings from before the trace. Those that were reported with `map` win.
    pub fn seed(&mut self, pid: Pid, mappings: Vec<Mapping>) {
        self.processes.entry(pid).or_insert_with(|| Process::unseen(pid)).seed(mappings);
    }

    pub fn unwind(
        &mut self,
        pid: Pid,
        snapshot: &Snapshot<'_>,
        options: UnwindOptions,
        stacks: &mut Stacks,
    ) -> Unwound {
        let mut view = self.view(pid, stacks);
        let mut walk = unwind::walk(&mut view, snapshot, options);
        let gap = walk.gap.map(|gap| Location::gap(Space::User, gap));
        let mut locations = Vec::from_iter(gap);
        for (place, frame) in walk.frames.iter().enumerate().rev() {
            match walk.java.take(place) {
                Some(named) => locations.extend(named.locations(view.stacks)),
                None => locations.push(Location {
                    guessed: frame.guessed,
                    ..view.location(frame.address, frame.is_return_address)
                }),
            }
        }
        Unwound { stack: stacks.add(locations), gap: walk.gap, inputs: walk.inputs }
    }

    /// The location of one address, for call chains that somebody else has unwound.
    pub fn locate(
        &mut self,
        pid: Pid,
        address: u64,
        is_return_address: bool,
        stacks: &mut Stacks,
    ) -> Location {
        self.view(pid, stacks).location(address, is_return_address)
    }

    /// The global variable that an address lies in, such as `queue` or `queue+0x80`.
    pub fn variable(&mut self, pid: Pid, address: u64) -> Option<Name> {
        // Data is not among the mappings, but it lies above its module's code.
        let process = self.processes.get_mut(&pid)?;
        let code = process.mapping_below(address)?;
        let (module, known_as) = process.resolve(code, &mut self.modules)?;
        self.modules.get(module).binary()?.variable(known_as.wrapping_add(address - code))
    }

    fn view<'a>(&'a mut self, pid: Pid, stacks: &'a mut Stacks) -> View<'a> {
        let process = self.processes.entry(pid).or_insert_with(|| Process::unseen(pid));
        View {
            pid,
            process,
            modules: &mut self.modules,
            stacks,
            keep_addresses: self.keep_addresses,
        }
    }
}

/// One process, as the unwinder sees it.
struct View<'a> {
    pid: Pid,
    process: &'a mut Process,
    modules: &'a mut Modules,
    stacks: &'a mut Stacks,
    keep_addresses: bool,
}

impl View<'_> {
    fn location(&mut self, address: u64, is_return_address: bool) -> Location {
        let inside = address.wrapping_sub(is_return_address.into());
        let found = self.process.resolve(inside, self.modules);
        Location {
            module: found.map(|(module, _)| self.modules.get(module).id(self.stacks)),
            offset: found.map(|(_, offset)| offset),
            address: self.keep_addresses.then_some(address),
            ..Location::default()
        }
    }
}

impl unwind::AddressSpace for View<'_> {
    fn code(&mut self, address: u64) -> Option<Code<'_>> {
        let (module, offset) = self.process.resolve(address, self.modules)?;
        Some(self.modules.get(module).code(offset))
    }

    fn jvm(&mut self, address: u64) -> Option<SharedJvm> {
        hotspot::jvm_at(self.pid, self.process, self.modules, address)
    }
}
