//! Loads `bpf/stream.bpf.c`, the object behind `Scheduler` and `Trace`, and attaches the hooks that
//! a run needs. The others are never verified and cost nothing.

pub mod message;
pub mod paths;
pub mod syscalls;

use holdup_formats::syscalls::Selection;
use zerocopy::IntoBytes;

use self::syscalls::Job;
use crate::bpf::{Spec, object_bytes};
use crate::engine::Engine;
use crate::sched::wire::Wanted;
use crate::{CaptureError, EngineOptions, Target};

const SUMS: u32 = 1 << 15;

pub struct Needs<'a> {
    pub scheduler: Wanted,
    /// Which system calls to trace, in the forms that `job` asks for.
    pub calls: &'a Selection,
    pub job: Job,
}

/// The engine has not started yet.
pub fn load(
    target: &Target,
    options: EngineOptions,
    Needs { scheduler, calls, job }: Needs<'_>,
) -> Result<Engine, CaptureError> {
    let spec = Spec {
        bytes: object_bytes!("stream"),
        constants: vec![("wanted", scheduler.as_bytes()), ("job", job.as_bytes())],
        sizes: vec![("sums", if job.sums { SUMS } else { 1 })],
    };
    let mut engine = Engine::load(spec, target, options)?;
    let has_calls = job.lines || job.sums || job.events;
    let times_call_waits = job.lines || job.kernel_stacks;
    if has_calls {
        syscalls::choose(&engine.object, calls)?;
    }
    if scheduler.events || times_call_waits {
        engine.attach_irq_hooks()?;
    }
    // Linux 5.19 brought it.
    let sees_locks = scheduler.events && engine.object.kernel_has_tracepoint("contention_begin");
    let hooks = [
        ("engine_contention", "contention_begin", sees_locks),
        ("engine_watch_calls", "sys_enter", options.user_stacks && !has_calls),
        ("sched_exec", "sched_process_exec", scheduler.events),
        ("engine_timer_exit", "hrtimer_expire_exit", scheduler.events),
        ("engine_timer_entry", "hrtimer_expire_entry", scheduler.events),
        ("sched_waking", "sched_waking", scheduler.events),
        ("sched_switch", "sched_switch", scheduler.events),
        ("sched_follow", "sys_exit", scheduler.follow),
        ("trace_waking", "sched_waking", times_call_waits),
        ("trace_switch", "sched_switch", times_call_waits),
        ("trace_exit", "sys_exit", has_calls),
        ("trace_enter", "sys_enter", has_calls),
    ];
    for (program, tracepoint, is_needed) in hooks {
        if is_needed {
            engine.object.attach(program, tracepoint)?;
        }
    }
    Ok(engine)
}
