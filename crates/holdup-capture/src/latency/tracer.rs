//! One of the kernel's latency tracers, in a private instance.

use holdup_model::{Cpu, Hold, Nanos};

use crate::CaptureError;
use crate::requirements::{self, Requirement};
use crate::tracefs::{Guard, Tracefs};

const MAXIMUM: &str = "tracing_max_latency";
/// For each CPU, and twice, since the tracer keeps a snapshot. A section without calls has four entries.
const SMALL_BUFFER_KB: &str = "16";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracer {
    Irqsoff,
    Preemptoff,
    Preemptirqsoff,
    Wakeup,
    WakeupRt,
    WakeupDl,
}

impl Tracer {
    pub const ALL: [Self; 6] = [
        Self::Irqsoff,
        Self::Preemptoff,
        Self::Preemptirqsoff,
        Self::Wakeup,
        Self::WakeupRt,
        Self::WakeupDl,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Irqsoff => "irqsoff",
            Self::Preemptoff => "preemptoff",
            Self::Preemptirqsoff => "preemptirqsoff",
            Self::Wakeup => "wakeup",
            Self::WakeupRt => "wakeup_rt",
            Self::WakeupDl => "wakeup_dl",
        }
    }

    pub fn hold(self) -> Hold {
        Hold::of_tracer(self.name()).unwrap_or_default()
    }

    pub fn requirement(self, tracefs: &Tracefs) -> Requirement {
        let (name, option) = match self.hold() {
            Hold::IrqsOff => ("irqsoff tracer", "CONFIG_IRQSOFF_TRACER"),
            Hold::PreemptOff => ("preemptoff tracer", "CONFIG_PREEMPT_TRACER"),
            Hold::Wakeup => ("wakeup tracer", "CONFIG_SCHED_TRACER"),
            _ => ("preemptirqsoff tracer", "CONFIG_IRQSOFF_TRACER=y and CONFIG_PREEMPT_TRACER"),
        };
        Requirement::kernel(name, tracefs.has_tracer(self.name()), option)
    }
}

pub struct KernelTracer {
    instance: Guard,
    /// Held if the top level's `tracing_on` had to be set.
    _top_level: Option<Guard>,
    /// In microseconds, as the kernel shows them.
    threshold: u64,
    seen: u64,
    modules: String,
}

impl KernelTracer {
    /// Whether the irqsoff tracer is there for this user. Changes nothing.
    pub fn probe() -> Result<(), CaptureError> {
        requirements::check(&[Tracer::Irqsoff.requirement(&Tracefs::open()?)])
    }

    pub fn start(
        tracefs: &Tracefs,
        tracer: Tracer,
        cpus: &[Cpu],
        functions: bool,
    ) -> Result<Self, CaptureError> {
        let can_list_calls = !functions || tracefs.has_tracer("function");
        let calls =
            Requirement::kernel("function tracer", can_list_calls, "CONFIG_FUNCTION_TRACER");
        requirements::check(&[tracer.requirement(tracefs), calls])?;
        // First, because that clears away the instance of a holdup that was killed.
        let mut instance = tracefs.instance()?;
        refuse_if_taken(tracefs, tracer)?;
        // All instances share it, and under it the kernel keeps the last section and not the longest.
        tracefs.ensure_unused(&["tracing_thresh"])?;
        // The irqsoff family heeds the top level's switch even in an instance, and says nothing.
        let is_muted = tracer.hold() != Hold::Wakeup && tracefs.read("tracing_on")?.trim() == "0";
        let mut top_level =
            is_muted.then(|| tracefs.top_level(&["current_tracer", "set_event"])).transpose()?;
        top_level.iter_mut().try_for_each(|top| top.set("tracing_on", "1"))?;

        instance.set("tracing_cpumask", &mask(cpus))?;
        instance
            .set("trace_options", if functions { "function-trace" } else { "nofunction-trace" })?;
        if !functions {
            instance.set("buffer_size_kb", SMALL_BUFFER_KB)?;
        }
        instance.set("current_tracer", tracer.name())?;
        Ok(Self { instance, _top_level: top_level, threshold: 0, seen: 0, modules: modules() })
    }

    /// Forgets the worst section so far. The next one longer than `threshold` is kept.
    pub fn watch(&mut self, threshold: Nanos) -> Result<(), CaptureError> {
        (self.threshold, self.seen) = (threshold.micros(), threshold.micros());
        self.instance.set(MAXIMUM, &self.threshold.to_string())
    }

    /// Names are looked up when a trace is read, so a module that comes and goes must be caught in time.
    pub fn is_urgent(&self) -> bool {
        modules() != self.modules
    }

    /// The length and the text of a section that the tracer has kept since the last call.
    /// Reading pauses the tracer and turns interrupts off for a moment, so leave it to the end
    /// where possible.
    pub fn poll(&mut self) -> Result<Option<(Nanos, Vec<u8>)>, CaptureError> {
        let maximum = self.instance.read(MAXIMUM)?.trim().parse().unwrap_or(0);
        if std::mem::replace(&mut self.seen, maximum) == maximum || maximum < self.threshold {
            return Ok(None);
        }
        Ok(Some((Nanos::from_micros(maximum), self.instance.bytes("trace")?)))
    }
}

/// The loaded modules' names.
fn modules() -> String {
    let list = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().filter_map(|line| line.split(' ').next()).collect()
}

/// The kernel runs one tracer of each family, and would only say "busy".
fn refuse_if_taken(tracefs: &Tracefs, wanted: Tracer) -> Result<(), CaptureError> {
    let instances = tracefs.list("instances").unwrap_or_default();
    let folders = instances.iter().map(|name| format!("instances/{name}/")).chain([String::new()]);
    for path in folders.map(|folder| folder + "current_tracer") {
        let running = tracefs.read(&path).unwrap_or_default();
        let is_wakeup = |hold| hold == Hold::Wakeup;
        if Hold::of_tracer(running.trim())
            .is_some_and(|hold| is_wakeup(hold) == is_wakeup(wanted.hold()))
        {
            return Err(CaptureError::Refused(format!(
                "the {} tracer is already in use (tracefs {path}), and the kernel runs only one; \
                 wait for its owner, or use --method timer",
                running.trim()
            )));
        }
    }
    Ok(())
}

/// Hexadecimal groups of 32 CPUs, the highest first.
fn mask(cpus: &[Cpu]) -> String {
    let mut groups = vec![0u32; cpus.iter().map(|cpu| cpu.0 as usize / 32 + 1).max().unwrap_or(1)];
    cpus.iter().for_each(|cpu| groups[cpu.0 as usize / 32] |= 1 << (cpu.0 % 32));
    groups.iter().rev().map(|group| format!("{group:x}")).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_has_a_group_for_every_32_cpus() {
        assert_eq!([mask(&[Cpu(0), Cpu(4)]), mask(&[Cpu(1), Cpu(65)])], ["11", "2,0,2"]);
    }
}
