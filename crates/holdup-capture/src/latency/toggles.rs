//! Every section of a tracer's kind, timed by BPF at the tracepoints where it begins and ends.

use holdup_model::{Cpu, Hold};

use super::{Feed, Tracer, wire};
use crate::CaptureError;
use crate::bpf::object_bytes;

/// The kernel's priorities: deadline threads are below 0, real-time ones below 100.
const FIRST_REAL_TIME: i32 = 0;
const FIRST_NORMAL: i32 = 100;

pub fn every_section(tracer: Tracer, cpus: &[Cpu]) -> Result<Feed, CaptureError> {
    // Each end is hooked before its beginning, so no section can be left open.
    let tracepoints: &[&str] = match tracer.hold() {
        Hold::IrqsOff => &["cpu_idle", "irq_enable", "irq_disable"],
        Hold::PreemptOff => &["cpu_idle", "preempt_enable", "preempt_disable"],
        Hold::Wakeup => &["sched_switch", "sched_wakeup", "sched_wakeup_new"],
        _ => &["cpu_idle", "irq_enable", "preempt_enable", "irq_disable", "preempt_disable"],
    };
    let lowest_priority = match tracer {
        Tracer::WakeupDl => FIRST_REAL_TIME,
        Tracer::WakeupRt => FIRST_NORMAL,
        _ => i32::MAX,
    };
    let wanted = wire::HOLDS.iter().position(|&hold| hold == tracer.hold()).unwrap_or_default();
    let (wanted, lowest_priority) = ((wanted as u32).to_ne_bytes(), lowest_priority.to_ne_bytes());
    let constants = vec![("wanted", &wanted[..]), ("lowest_priority", &lowest_priority[..])];
    Feed::load(object_bytes!("sections"), constants, tracepoints, cpus)
}
