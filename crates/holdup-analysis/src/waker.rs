//! What really caused a wakeup.
//!
//! An interrupt runs on whichever task had the CPU, and that task is a bystander. The waker's
//! kernel stack tells the two apart; without one, the event's context and the thread's name do.

use holdup_model::FrameRole::{IrqDispatch, IrqEntry, SoftirqEntry};
use holdup_model::{Name, Space, StackId, Stacks, Tid, WakeContext, Waker};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// The thread that was on the CPU. This includes the sender of loopback traffic.
    Thread,
    Timer,
    Disk,
    Net,
    Irq(Name),
    Softirq(Name),
}

const SENDERS: &[&str] = &["__dev_queue_xmit", "dev_queue_xmit", "netif_rx"];
const DISK: &[&str] = &["blk_", "bio_endio", "nvme_", "scsi_", "virtblk_", "ata_", "ahci_", "mmc_"];
const NET: &[&str] =
    &["net_rx_action", "net_tx_action", "__napi_", "napi_", "tcp_", "udp_", "ip_rcv", "sock_def_"];
const TIMER: &[&str] = &[
    "hrtimer_",
    "__hrtimer_",
    "call_timer_fn",
    "run_timer_",
    "process_timeout",
    "sysvec_apic_timer",
    "asm_sysvec_apic_timer",
    "smp_apic_timer",
];
const SOFTIRQ_NAMES: &[(&str, &str)] = &[
    ("rcu_core", "RCU"),
    ("tasklet_hi_action", "HI"),
    ("tasklet_action", "TASKLET"),
    ("irq_poll_softirq", "IRQ_POLL"),
    ("run_rebalance_domains", "SCHED"),
    ("sched_balance_softirq", "SCHED"),
];

pub(crate) fn is(function: &Name, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| function.as_str().starts_with(prefix))
}

/// A stack's kernel functions, one for each location, innermost first.
pub(crate) fn kernel_functions(stacks: &Stacks, stack: StackId) -> Vec<Name> {
    let kernel =
        stacks.walk(stack).map(|id| stacks.location(id)).take_while(|at| at.space == Space::Kernel);
    kernel
        .map(|at| at.symbols.first().map(|symbol| symbol.function.clone()).unwrap_or_default())
        .collect()
}

/// How many of the innermost functions belong to an interrupt.
fn handler_depth(functions: &[Name]) -> Option<usize> {
    let entry = functions.iter().position(|function| IrqEntry.has(function.as_str()));
    let inside = || {
        functions.iter().rposition(|function| {
            IrqDispatch.has(function.as_str()) || SoftirqEntry.has(function.as_str())
        })
    };
    entry.or_else(inside).map(|outermost| outermost + 1)
}

impl Source {
    /// `stack` and `comm` are those of the thread that was on the CPU.
    pub fn of(stacks: &Stacks, stack: StackId, context: &WakeContext, comm: &Name) -> Self {
        let functions = kernel_functions(stacks, stack);
        let Some(depth) = handler_depth(&functions) else {
            return Self::without_frames(context, comm);
        };
        let (handler, interrupted) = functions.split_at(depth);
        let has = |prefixes: &[&str]| handler.iter().any(|function| is(function, prefixes));
        let in_irq =
            handler.iter().any(|f| IrqEntry.has(f.as_str()) || IrqDispatch.has(f.as_str()));
        // Loopback traffic is received in a softirq that the sender runs before its send returns.
        if !in_irq
            && has(&["process_backlog"])
            && interrupted.iter().any(|function| is(function, SENDERS))
        {
            return Self::Thread;
        }
        // A softirq that runs at an interrupt's exit has nothing to do with that interrupt.
        let softirq = handler.iter().position(|function| SoftirqEntry.has(function.as_str()));
        let work = &handler[..softirq.unwrap_or(depth)];
        let causes = [(DISK, Self::Disk), (NET, Self::Net), (TIMER, Self::Timer)];
        if let Some((_, cause)) =
            causes.into_iter().find(|(marks, _)| work.iter().any(|f| is(f, marks)))
        {
            return cause;
        }
        match (softirq, Self::without_frames(context, comm)) {
            (Some(_), _) => Self::Softirq(softirq_name(work)),
            (None, named @ Self::Irq(_)) if named != Self::Irq(Name::default()) => named,
            (None, _) => Self::Irq(irq_name(work)),
        }
    }

    fn without_frames(context: &WakeContext, comm: &Name) -> Self {
        match context {
            WakeContext::Irq(name) => Self::Irq(name.clone().unwrap_or_default()),
            WakeContext::Softirq(Some(name)) => match name.as_str() {
                "TIMER" | "HRTIMER" => Self::Timer,
                "BLOCK" => Self::Disk,
                "NET_RX" | "NET_TX" => Self::Net,
                _ => Self::Softirq(name.clone()),
            },
            _ if per_cpu_thread(comm, "ktimers/") => Self::Timer,
            _ if let Some(name) = irq_thread(comm) => Self::Irq(name),
            WakeContext::Softirq(None) => Self::Softirq(Name::default()),
            WakeContext::Task if per_cpu_thread(comm, "ksoftirqd/") => {
                Self::Softirq(Name::default())
            }
            WakeContext::Task => Self::Thread,
        }
    }

    /// `[timer]`, `[irq eth0]` and so on. `None` for a thread, which goes by its own name.
    pub fn label(&self) -> Option<Name> {
        let named = |kind, name: &Name| {
            format!("[{}]", format!("{kind} {}", name.as_str()).trim_end()).into()
        };
        match self {
            Self::Thread => None,
            Self::Timer => Some("[timer]".into()),
            Self::Disk => Some("[disk]".into()),
            Self::Net => Some("[net]".into()),
            Self::Irq(name) => Some(named("irq", name)),
            Self::Softirq(name) => Some(named("softirq", name)),
        }
    }
}

/// The waker to show: the thread itself, or an interrupt's label with only the handler's frames.
pub fn attribute(stacks: &mut Stacks, on_cpu: Waker, context: &WakeContext) -> Waker {
    let Some(comm) = Source::of(stacks, on_cpu.stack, context, &on_cpu.comm).label() else {
        return Waker { tid: on_cpu.tid.filter(|&tid| tid != Tid::IDLE), ..on_cpu };
    };
    let functions = kernel_functions(stacks, on_cpu.stack);
    let handler: Vec<_> = stacks
        .walk(on_cpu.stack)
        .take(handler_depth(&functions).unwrap_or(functions.len()))
        .collect();
    let stack =
        handler.into_iter().rev().fold(StackId::EMPTY, |callers, at| stacks.push(callers, at));
    Waker { comm, tid: None, stack }
}

fn per_cpu_thread(comm: &Name, prefix: &str) -> bool {
    comm.as_str().strip_prefix(prefix).is_some_and(|cpu| cpu.parse::<u32>().is_ok())
}

/// The handler's name in `irq/24-virtio0`.
fn irq_thread(comm: &Name) -> Option<Name> {
    let (number, name) = comm.as_str().strip_prefix("irq/")?.split_once('-')?;
    number.parse::<u32>().ok().map(|_| name.into())
}

fn softirq_name(work: &[Name]) -> Name {
    let known = SOFTIRQ_NAMES
        .iter()
        .find(|(action, _)| work.iter().any(|function| is(function, &[action])));
    known.map(|&(_, name)| name.into()).or_else(|| work.last().cloned()).unwrap_or_default()
}

/// A system vector's name, or else the function that the interrupt's core called.
fn irq_name(work: &[Name]) -> Name {
    let vector =
        work.iter().find_map(|function| Some(function.as_str().split_once("sysvec_")?.1.into()));
    let driver =
        || work.iter().take_while(|function| !IrqDispatch.has(function.as_str())).last().cloned();
    vector.or_else(driver).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use holdup_model::Location;

    use super::*;

    /// The waker's name and frames, for kernel frames given outermost first under `main`.
    fn waker(comm: &str, kernel: &str, context: WakeContext) -> (String, String) {
        let mut stacks = Stacks::default();
        let frames =
            kernel.split_whitespace().map(|name| Location::named(Space::Kernel, name.into()));
        let stack =
            stacks.add([Location::named(Space::User, "main".into())].into_iter().chain(frames));
        let waker =
            attribute(&mut stacks, Waker { comm: comm.into(), tid: Some(Tid(7)), stack }, &context);
        let names: Vec<_> =
            stacks.frames(waker.stack).map(|frame| frame.function().to_string()).collect();
        (waker.comm.to_string(), names.join(" "))
    }

    fn name(comm: &str, kernel: &str) -> String {
        waker(comm, kernel, WakeContext::Task).0
    }

    #[test]
    fn the_interrupted_task_is_left_out() {
        let handler =
            "asm_sysvec_apic_timer_interrupt hrtimer_interrupt hrtimer_wakeup try_to_wake_up";
        let found = waker(
            "spinner",
            &format!("do_syscall_64 blk_mq_submit_bio {handler}"),
            WakeContext::Task,
        );
        assert_eq!(found, ("[timer]".into(), handler.into()));
    }

    #[test]
    fn a_thread_that_only_handles_timers_or_disks_is_still_a_thread() {
        assert_eq!(
            name("db", "do_syscall_64 hrtimer_cancel blk_mq_run_hw_queue try_to_wake_up"),
            "db"
        );
    }

    #[test]
    fn loopback_belongs_to_its_sender_and_to_nobody_else() {
        let receive = "__local_bh_enable_ip do_softirq handle_softirqs net_rx_action process_backlog tcp_v4_rcv";
        assert_eq!(name("client", &format!("tcp_sendmsg __dev_queue_xmit {receive}")), "client");
        assert_eq!(name("bystander", &format!("release_sock {receive}")), "[net]");
        assert_eq!(
            name("ksoftirqd/0", "run_ksoftirqd handle_softirqs net_rx_action process_backlog"),
            "[net]"
        );
    }

    #[test]
    fn a_softirq_is_not_named_after_the_interrupt_that_it_follows() {
        let exit = "asm_sysvec_apic_timer_interrupt irq_exit_rcu __do_softirq";
        assert_eq!(name("x", &format!("{exit} rcu_core rcu_do_batch complete")), "[softirq RCU]");
        assert_eq!(name("x", &format!("{exit} blk_done_softirq bio_endio")), "[disk]");
    }

    #[test]
    fn real_time_handler_threads_go_by_their_cause() {
        assert_eq!(
            name("irq/24-virtio1", "irq_thread irq_forced_thread_fn vring_interrupt virtblk_done"),
            "[disk]"
        );
        assert_eq!(
            name("irq/4-ttyS0", "irq_thread irq_forced_thread_fn serial8250_interrupt"),
            "[irq ttyS0]"
        );
        assert_eq!(
            name("ktimers/1", "run_ktimerd handle_softirqs.constprop.0 hrtimer_run_softirq"),
            "[timer]"
        );
    }

    #[test]
    fn without_kernel_frames_the_context_decides() {
        assert_eq!(
            waker("x", "", WakeContext::Irq(Some("eth0".into()))),
            ("[irq eth0]".into(), String::new())
        );
        assert_eq!(waker("x", "", WakeContext::Softirq(Some("BLOCK".into()))).0, "[disk]");
        assert_eq!(waker("x", "", WakeContext::Irq(None)).0, "[irq]");
    }
}
