//! Loads `bpf/stream.bpf.c`, the object behind `Scheduler` and `Trace`, and attaches the hooks that
//! a run needs. The others are never verified and cost nothing.

pub mod message;
pub mod paths;
pub mod syscalls;

use holdup_formats::syscalls::Selection;
use zerocopy::IntoBytes;

use self::syscalls::Job;
use crate::bpf::{Spec, Tracepoints, object_bytes};
use crate::engine::{Engine, Hook, Hooks, IRQ_HOOKS};
use crate::sched::wire::Wanted;
use crate::{CaptureError, EngineOptions, Target};

const SUMS: u32 = 1 << 15;
/// As in `bpf/arrivals.h`.
const ARRIVALS: u32 = 1 << 16;

const SCHEDULER: [Hook; 5] = [
    ("sched_exec", "sched_process_exec"),
    ("engine_timer_exit", "hrtimer_expire_exit"),
    ("engine_timer_entry", "hrtimer_expire_entry"),
    ("sched_waking", "sched_waking"),
    ("sched_switch", "sched_switch"),
];
const TRAFFIC: [Hook; 3] = [
    ("engine_socket_sent", "sock_send_length"),
    ("engine_socket_read", "sock_recv_length"),
    ("engine_file_written", "writeback_mark_inode_dirty"),
];

/// As in `bpf/socket_hooks.h`. They take the place of `TRAFFIC`, and of the hooks on system calls.
const SOCKETS: [Hook; 5] = [
    ("requests_state", "inet_sock_set_state"),
    ("requests_ready", "sk_data_ready"),
    ("requests_sent", "sock_send_length"),
    ("requests_read", "sock_recv_length"),
    ("engine_file_written", "writeback_mark_inode_dirty"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Requests {
    OverTcp,
    OnAnySocket,
}

pub struct Needs<'a> {
    pub scheduler: Wanted,
    pub requests: Option<Requests>,
    /// Which system calls to trace, in the forms that `job` asks for.
    pub calls: &'a Selection,
    pub job: Job,
}

/// The engine has not started yet.
pub fn load(
    target: &Target,
    options: EngineOptions,
    Needs { mut scheduler, requests, calls, job }: Needs<'_>,
) -> Result<Engine, CaptureError> {
    let has_calls = job.lines || job.sums || job.events;
    let offered = requests.and_then(|_| Tracepoints::read());
    let offers = |tracepoint| offered.as_ref().is_some_and(|offered| offered.has(tracepoint));
    let by_sockets =
        requests == Some(Requests::OverTcp) && SOCKETS.iter().all(|hook| offers(hook.1));
    let requests = requests.is_some();
    let sees_all_arrivals = offers("sk_data_ready");
    scheduler.unix_sends = requests && !sees_all_arrivals;
    scheduler.socket_hooks = by_sockets;
    let spec = Spec {
        bytes: object_bytes!("stream"),
        constants: vec![("wanted", scheduler.as_bytes()), ("job", job.as_bytes())],
        sizes: vec![
            ("sums", if job.sums { SUMS } else { 1 }),
            ("arrivals", if requests { ARRIVALS } else { 1 }),
            ("streams", if by_sockets { ARRIVALS } else { 1 }),
        ],
    };
    let times_call_waits = job.lines || job.kernel_stacks;
    let when = |is_needed, hooks: &[Hook]| if is_needed { hooks.to_vec() } else { Vec::new() };
    let by_calls = [
        when(sees_all_arrivals, &[("requests_data_ready", "sk_data_ready")]),
        when(scheduler.unix_sends, &[("requests_tcp_probe", "tcp_probe")]),
        when(requests, &[("requests_exit", "sys_exit"), ("requests_enter", "sys_enter")]),
    ]
    .concat();
    let always = [
        when(scheduler.events || times_call_waits, &IRQ_HOOKS),
        when(scheduler.events, &SCHEDULER),
        when(scheduler.follow, &[("sched_follow", "sys_exit")]),
        when(
            times_call_waits,
            &[("trace_waking", "sched_waking"), ("trace_switch", "sched_switch")],
        ),
        when(has_calls, &[("trace_exit", "sys_exit"), ("trace_enter", "sys_enter")]),
        when(!by_sockets, &by_calls),
    ];
    let optional = [
        // Linux 5.19 brought it.
        when(scheduler.events, &[("engine_contention", "contention_begin")]),
        when(by_sockets, &[("requests_ring", "io_uring_submit_req")]),
    ];
    let watches = options.user_stacks && !has_calls && !requests;
    let with_calls =
        [when(watches, &[("engine_watch_calls", "sys_enter")]), when(by_sockets, &by_calls)];
    let hooks = Hooks {
        optional: &optional.concat(),
        with_calls: &with_calls.concat(),
        without_calls: &when(scheduler.events, if by_sockets { &SOCKETS } else { &TRAFFIC }),
        always: &always.concat(),
        for_perf: if scheduler.events { &["sched_major_fault", "sched_sample"] } else { &[] },
    };
    let engine = Engine::with_hooks(spec, target, options, hooks)?;
    if has_calls {
        syscalls::choose(&engine.object, calls)?;
    }
    Ok(engine)
}

/// Every read on the machine passes this hook, so it is for a server that has been seen to splice.
pub fn watch_splices(engine: &mut Engine) -> Result<(), CaptureError> {
    engine.object.attach("requests_spliced", "tcp_rcv_space_adjust")
}

/// Whether requests are followed by the sockets' tracepoints alone.
pub fn uses_socket_hooks(engine: &Engine) -> bool {
    engine.object.is_loaded(SOCKETS[0].0)
}
