//! Calls paired and summed in the kernel, by BPF on fentry, kprobes or uprobes.

mod deaths;
mod kernel;
mod links;
mod multi;
mod sites;
mod slowest;
mod sums;
mod uprobes;
mod user;
pub(crate) mod wire;

use std::error::Error;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use aya::programs::RawTracePoint;
use holdup_formats::HARD_INTERRUPTS;
use holdup_model::{
    Detail, FuncsNote, FunctionTable, HitCost, LiveNote, Loss, Name, Nanos, Note, Pid, Space,
    Split, Timestamp,
};
use holdup_symbols::NamerThread;
use zerocopy::{FromBytes, IntoBytes};

pub use kernel::KernelHook;

use super::{Backend, Job, KernelFunction, Setup, available, cost};
use crate::bpf::{Spec, load_failure, object_bytes, program};
use crate::engine::wire::Process;
use crate::engine::{Delivery, Engine};
use crate::{CaptureError, EngineOptions, Target, requirements};
use deaths::Deaths;
use kernel::KernelHooks;
use links::Links;
use slowest::Slowest;
use sums::{MAX_PATHS, Sums};
use user::UserHooks;

const MAX_KERNEL_FUNCTIONS: usize = 1000;
pub const MAX_USER_FUNCTIONS: usize = 10_000;
/// How many threads can be inside profiled functions at once. Each takes 5 KiB.
const MAX_THREADS: u32 = 4096;
/// How many calls of user functions can be open at once, in all threads, fibers and goroutines.
const MAX_OPEN_CALLS: u32 = 1 << 16;
/// How many rows are shared out among the functions, and how many `--per-cpu` or `--per-thread` adds.
const ROWS: u32 = 4096;
/// The ids after the profiled functions': a kernel function and a user function to measure the cost on.
const YARDSTICKS: u32 = 2;

pub struct BpfBackend {
    links: Links,
    user: Option<UserHooks>,
    engine: Engine,
    sums: Sums,
    setup: Setup,
    slowest: Slowest,
    /// Until the last table.
    namer: Option<NamerThread>,
    ended: Option<Timestamp>,
    notes: Loss,
    deaths: Deaths,
    target: Target,
}

fn load(job: &Job, functions: u32) -> Result<(Engine, u32), CaptureError> {
    let Detail { split, tree, slowest } = job.detail;
    let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32);
    let (ids, shards) = (functions + YARDSTICKS, (ROWS / functions.max(1)).clamp(1, cpus));
    let constants = wire::Job {
        functions,
        shards,
        crowd: MAX_THREADS / 2,
        split: split.map_or(0, |split| if split == Split::Cpu { 1 } else { 2 }),
        tree: tree.into(),
        unused: [0; 2],
    };
    let all_sites = || job.user.iter().flat_map(|file| file.sites.values());
    let room_if = |is_needed| if is_needed { MAX_OPEN_CALLS } else { 1 };
    let sizes = vec![
        ("sites", all_sites().count() as u32 + sites::OF_YARDSTICK),
        ("calls", room_if(all_sites().next().is_some())),
        ("goroutines", room_if(all_sites().any(|site| site.is_go))),
        ("rows", ids * shards),
        ("functions", ids),
        ("parts", if split.is_some() { ROWS } else { 1 }),
        ("paths", if tree { MAX_PATHS } else { 1 }),
        ("threads", MAX_THREADS),
        ("counters", wire::COUNT_STRAY_HITS + 1),
        ("anchors", user::MAX_PROCESSES),
        ("addresses", (job.kernel.len() as u32 + 1) * KernelHooks::ADDRESSES),
    ];
    let spec = Spec {
        bytes: object_bytes!("funcs"),
        constants: vec![("job", constants.as_bytes())],
        sizes,
    };
    let mut options = EngineOptions {
        user_stacks: slowest,
        follow_children: matches!(job.target, Target::Launched(_)),
        ..EngineOptions::default()
    };
    if !slowest {
        options.ring_size = 64 << 10;
    }
    Ok((Engine::load(spec, &job.target, options)?, shards))
}

/// An error with its causes, as part of a sentence.
fn reason(error: &CaptureError) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl BpfBackend {
    pub fn start(job: &Job, hook: KernelHook) -> Result<Self, CaptureError> {
        let of_user =
            job.user.iter().flat_map(|file| &file.functions).map(|f| (f.name.clone(), Space::User));
        let mut functions: Vec<_> = of_user.collect();
        let users = functions.len();
        for (count, limit, kind) in [
            (job.kernel.len(), MAX_KERNEL_FUNCTIONS, "kernel"),
            (users, MAX_USER_FUNCTIONS, "user"),
        ] {
            if count > limit {
                let why = format!(
                    "{count} {kind} functions match, and BPF hooks {limit} at most; narrow the pattern"
                );
                return Err(CaptureError::Refused(why));
            }
        }
        let (mut kernel, unsafe_ones) = available::safe_for_bpf(&job.kernel);
        if kernel.is_empty()
            && let Some(first) = unsafe_ones.first()
        {
            return Err(CaptureError::Refused(format!(
                "BPF must not hook {first}; --method graph can"
            )));
        }
        kernel.sort_by_key(|function| (&function.name, &function.module));
        kernel.dedup_by_key(|function| (&function.name, &function.module));
        functions
            .extend(kernel.iter().map(|function| (Name::from(&*function.name), Space::Kernel)));

        let count = functions.len() as u32;
        if users > 0 {
            super::probe_uprobes()?;
        }
        let (mut engine, shards) = load(job, count)?;
        let mut backend = Self {
            sums: Sums::new(&mut engine.object, functions, shards, job.detail.split)?,
            links: Links::default(),
            user: None,
            engine,
            setup: Setup {
                method: "uprobe",
                description: String::new(),
                functions: users,
                cost: None,
            },
            slowest: Slowest::new(),
            namer: Some(NamerThread::spawn().map_err(CaptureError::of("cannot start a thread"))?),
            ended: None,
            notes: Loss::default(),
            deaths: Deaths::default(),
            target: job.target.clone(),
        };
        backend.attach_thread_hooks()?;
        let variant = if job.detail.slowest { "_stacks" } else { "" };
        let mut kinds = match kernel.is_empty() {
            true => Vec::new(),
            false => backend.hook_kernel(job, &kernel, unsafe_ones, hook, variant)?,
        };
        if users > 0 {
            let object = &mut backend.engine.object;
            let user = backend.user.insert(UserHooks::attach(object, job, variant)?);
            let added = user.measure(object, &job.user, count + 1);
            backend.set_cost(added, count + 1);
            let ends =
                if job.return_probes { "return probes" } else { "uprobes on entries and exits" };
            kinds.insert(0, ("uprobe", ends));
        }
        let descriptions: Vec<_> = kinds.iter().map(|kind| kind.1).collect();
        backend.setup.method = kinds[0].0;
        backend.setup.description = format!("{}, summed in BPF", descriptions.join(", "));
        Ok(backend)
    }

    /// The hooks that time sleep and interrupts, and those that follow a thread through exec and exit.
    fn attach_thread_hooks(&mut self) -> Result<(), CaptureError> {
        self.engine.object.attach("funcs_switch", "sched_switch")?;
        self.engine.object.attach("funcs_exec", "sched_process_exec")?;
        self.engine.object.attach("funcs_death", "sched_process_exit")?;
        for end in ["exit", "entry"] {
            for (kind, events) in [("hard", &HARD_INTERRUPTS[..]), ("soft", &["softirq"])] {
                let name = format!("funcs_{kind}_{end}");
                let hook: &mut RawTracePoint = program(&mut self.engine.object.ebpf, &name)?;
                hook.load().map_err(load_failure(&name))?;
                // No machine has all of them.
                events.iter().for_each(|event| drop(hook.attach(&format!("{event}_{end}"))));
            }
        }
        Ok(())
    }

    /// Returns the kinds of hook that it took: each one's method and description.
    fn hook_kernel(
        &mut self,
        job: &Job,
        functions: &[&KernelFunction],
        mut unhooked: Vec<String>,
        hook: KernelHook,
        variant: &'static str,
    ) -> Result<Vec<(&'static str, &'static str)>, CaptureError> {
        requirements::check(&[requirements::kernel_addresses()])?;
        let (object, symbols) = (&mut self.engine.object, self.engine.resolver.kernel_symbols());
        let wanted = functions.iter().copied().chain(job.yardstick());
        let mut hooks = KernelHooks::new(object, symbols, wanted, hook, variant)?;
        let (first, yardstick) = (self.setup.functions as u32, self.sums.functions.len() as u32);
        // First and alone, as it may also be one of the functions.
        let before = cost::KernelTimes::take();
        let measured =
            job.yardstick().and_then(|function| hooks.attach(object, function, yardstick).ok());
        let added = measured.map(|_links| cost::KernelTimes::take().added_since(before));

        let mut used = Vec::new();
        for (id, function) in (first..).zip(functions) {
            match hooks.attach(object, function, id) {
                Ok((kind, links)) => {
                    used.push(kind);
                    self.links.append(links);
                }
                Err(error) => unhooked.push(format!("{} ({})", function.name, reason(&error))),
            }
        }
        if used.is_empty() {
            return Err(CaptureError::Refused(format!("cannot hook {}", unhooked[0])));
        }
        if let [first, rest @ ..] = &unhooked[..] {
            let more =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            self.notes.note(FuncsNote::KernelRefused { functions: format!("{first}{more}") });
        }
        self.setup.functions += used.len();
        self.set_cost(added, yardstick);
        let kinds = [
            (KernelHook::Fentry, ("fentry", "fentry and fexit")),
            (KernelHook::Kprobe, ("kprobe", "kprobes")),
        ];
        Ok(kinds.into_iter().filter(|kind| used.contains(&kind.0)).map(|kind| kind.1).collect())
    }

    /// The kernel counts the hooks that it skips, but hooks on its functions run in every thread.
    /// A skip in a traced thread leaves a call with one end, so no more than those are ours.
    fn own_loss(&self, table: &FunctionTable) -> Result<Loss, CaptureError> {
        let mut loss = self.engine.loss();
        let cut: u64 = table.cut.values().map(|cut| cut.calls).sum();
        let unpaired = self.sums.unpaired().map_err(CaptureError::of("cannot read the sums"))?;
        let elsewhere = self.engine.skipped_hooks().saturating_sub(cut + unpaired);
        if elsewhere > 0 && self.target != Target::All {
            loss.events = loss.events.saturating_sub(elsewhere);
            loss.notes.retain(|note| !matches!(note, Note::Live(LiveNote::HooksSkipped { .. })));
            loss.note(FuncsNote::SkippedElsewhere { hooks: elsewhere });
        }
        Ok(loss)
    }

    fn set_cost(&mut self, added: Option<Nanos>, yardstick: u32) {
        let inside = self.sums.unsplit(yardstick).ok().and_then(|row| row.min());
        self.setup.cost = added.and_then(|added| HitCost::measured(added, inside));
    }
}

impl Backend for BpfBackend {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn begin(&mut self) -> Result<(), CaptureError> {
        self.sums.forget_threads();
        self.engine.start()?;
        self.drain()
    }

    fn pause(&self) -> (Option<BorrowedFd<'_>>, Duration) {
        let (source, tick) = self.engine.pause();
        (Some(source), tick)
    }

    fn drain(&mut self) -> Result<(), CaptureError> {
        let (mut children, mut unprobed) = (Vec::new(), Vec::new());
        self.engine.drain(|delivery, resolver| {
            match delivery {
                Delivery::Record { kind: wire::RECORD_CHILD, bytes } => {
                    children.push(Pid(Process::ref_from_bytes(bytes).ok()?.pid));
                }
                Delivery::Record { kind: wire::RECORD_PROBES_ENDED, bytes } => {
                    unprobed.push(Pid(Process::ref_from_bytes(bytes).ok()?.pid));
                }
                Delivery::Record { kind: wire::RECORD_SLOW_CALL, bytes } => {
                    let call = wire::SlowCall::ref_from_bytes(bytes).ok()?;
                    let function = self.sums.functions.get(call.function as usize)?;
                    slowest::add(&mut self.slowest, call, function, resolver);
                }
                Delivery::Record { kind: wire::RECORD_DEATH, bytes } => {
                    self.deaths.add(wire::Death::ref_from_bytes(bytes).ok()?, &self.target);
                }
                Delivery::Record { .. } => return None,
                Delivery::Lost { .. } => {}
            }
            Some(())
        });
        self.namer.iter().for_each(|namer| namer.send(self.engine.stack_update()));
        let Some(user) = &mut self.user else { return Ok(()) };
        let (object, has_stopped) = (&mut self.engine.object, self.ended.is_some());
        if !has_stopped {
            children.into_iter().for_each(|child| user.add_child(object, child));
        }
        unprobed.into_iter().try_for_each(|pid| user.probe_again(object, pid, has_stopped))
    }

    fn stop(&mut self) -> Result<(), CaptureError> {
        self.drain()?;
        self.ended = Some(self.engine.stop()?);
        self.drain()
    }

    fn table(&mut self) -> Result<FunctionTable, CaptureError> {
        let mut table =
            self.sums.table(self.ended).map_err(CaptureError::of("cannot read the sums"))?;
        self.deaths.note(&mut table.loss);
        table.loss.merge(self.notes.clone());
        let loss = self.own_loss(&table)?;
        table.loss.merge(loss);
        self.user.iter().for_each(|user| user.note(&mut table.loss));
        if let Some(namer) = self.namer.take_if(|_| self.ended.is_some()) {
            let (stacks, unnamed) = namer.finish();
            table.stacks = stacks;
            table.loss.merge(unnamed);
            table.slowest.clone_from(&self.slowest);
        }
        Ok(table)
    }
}
