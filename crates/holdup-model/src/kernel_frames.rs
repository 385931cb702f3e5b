//! The one table of kernel functions whose presence in a stack means something, over all the kernel
//! versions and processors whose traces holdup reads.

use crate::{Location, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameRole {
    /// The tracing itself, by BPF, ftrace or perf: the innermost frames of a stack that it took.
    Tracer,
    /// The tracer's if it is next to the tracer's frames. Elsewhere it may be working for a program.
    TracepointCall,
    /// Every part of BPF: the helpers that a hook calls, but also the system call.
    Bpf,
    /// Replaces a return address, under function_graph and kretprobes.
    ReturnTrampoline,
    /// Where an interrupt enters the kernel. The frames outside it are a bystander's.
    IrqEntry,
    /// Where a system call, an exception or a new thread enters it.
    ThreadEntry,
    /// Runs an interrupt's handler, and shows an interrupt where its entry is missing.
    IrqDispatch,
    SoftirqEntry,
    /// Every sleeper's stack ends in these.
    Scheduler,
    /// A wait for the disk, whichever kernel thread happens to end it.
    DiskWait,
    /// A wait for a timer, even if the trace ends before it fires.
    Sleep,
    /// A child tells its parent that it has ended or stopped, or lets it go on after vfork.
    NotifiesParent,
    /// A process ends of its own accord.
    Exit,
    /// A wait for the other end of a FIFO to be opened.
    FifoOpen,
    Epoll,
    /// poll and select.
    Poll,
    Accept,
    /// A wait for nothing but a signal.
    SignalWait,
    /// A cgroup is over its memory limit, and its thread must reclaim or is made to sleep.
    MemoryLimit,
    Compaction,
    Reclaim,
    /// A writer is held back until dirty pages have gone to the disk.
    DirtyThrottle,
    PageFault,
    /// A wait for a mutex or an rwsem.
    SleepingLock,
}

impl FrameRole {
    /// A name that ends in `*` stands for all that start so.
    fn functions(self) -> &'static [&'static str] {
        match self {
            Self::Tracer => &[
                "bpf_prog_*",
                "bpf_trace_run*",
                "bpf_trampoline*",
                "bpf_get_stack*",
                "__bpf_get_stack*",
                "__bpf_trace_*",
                "__traceiter_*",
                "__probestub_*",
                "perf_trace_*",
                "perf_tp_event*",
                "ftrace_trampoline*",
                "ftrace_raw_event_*",
                "__ftrace_trace_stack*",
                "__trace_stack*",
                "trace_buffer_unlock_commit*",
                "trace_event_*",
                "trace_syscall_*",
                "trace_sched_*",
                "trace_cpu_idle*",
                "trace_hardirqs_*",
                "trace_preempt_*",
                "tracer_hardirqs_*",
                "tracer_preempt_*",
                "probe_wakeup*",
                "timerlat_save_stack",
                "return_to_handler",
            ],
            Self::TracepointCall => &["trace_*"],
            Self::Bpf => &["bpf_*"],
            Self::ReturnTrampoline => {
                &["return_to_handler", "arch_rethook_trampoline", "__kretprobe_trampoline"]
            }
            Self::IrqEntry => &[
                "asm_common_interrupt",
                "asm_spurious_interrupt",
                "asm_sysvec_*",
                "fred_extint",
                "ret_from_intr",
                "apic_timer_interrupt",
                "el0_interrupt",
                "el1_interrupt",
            ],
            Self::ThreadEntry => &[
                "entry_SYSCALL*",
                "entry_SYSENTER*",
                "system_call*",
                "asm_exc_*",
                "ret_from_*",
                "retint_*",
                "page_fault*",
                "async_page_fault",
                "secondary_startup*",
                "el0t_64_*",
                "el0t_32_*",
            ],
            Self::IrqDispatch => &[
                "common_interrupt",
                "sysvec_*",
                "__sysvec_*",
                "do_IRQ",
                "smp_apic_timer_interrupt",
                "gic_handle_irq",
                "handle_irq_event*",
                "__handle_irq_event_percpu",
                "irq_thread_fn",
                "irq_forced_thread_fn",
            ],
            Self::SoftirqEntry => &["__do_softirq", "handle_softirqs"],
            Self::Scheduler => &[
                "schedule*",
                "__schedule*",
                "preempt_schedule*",
                "context_switch",
                "rt_mutex_schedule",
                "__cond_resched*",
            ],
            Self::DiskWait => &[
                "io_schedule",
                "io_schedule_timeout",
                "blk_io_schedule",
                "submit_bio_wait",
                "jbd2_log_wait_commit",
                "xlog_wait_on_iclog",
                "xfs_buf_iowait",
                "wb_wait_for_completion",
                "btrfs_sync_log",
            ],
            Self::Sleep => &["do_nanosleep", "hrtimer_nanosleep"],
            Self::NotifiesParent => &[
                "do_notify_parent*",
                "__wake_up_parent",
                "mm_release",
                "exec_mm_release",
                "exit_mm_release",
            ],
            Self::Exit => &[
                "__x64_sys_exit_group",
                "__ia32_sys_exit_group",
                "__arm64_sys_exit_group",
                "__do_sys_exit_group",
                "__se_sys_exit_group",
                "sys_exit_group",
            ],
            Self::FifoOpen => &["fifo_open"],
            Self::Epoll => &["ep_poll", "do_epoll_wait"],
            Self::Poll => &["do_sys_poll", "do_select", "core_sys_select"],
            Self::Accept => &["inet_csk_accept", "unix_accept", "do_accept", "__sys_accept4"],
            Self::SignalWait => &[
                "sigsuspend",
                "do_sigtimedwait",
                "__do_sys_pause",
                "__x64_sys_pause",
                "__ia32_sys_pause",
                "__arm64_sys_rt_sigsuspend",
                "__x64_sys_rt_sigsuspend",
            ],
            Self::MemoryLimit => &[
                "mem_cgroup_handle_over_high",
                "__mem_cgroup_handle_over_high",
                "try_to_free_mem_cgroup_pages",
                "mem_cgroup_oom_synchronize",
            ],
            Self::Compaction => {
                &["try_to_compact_pages", "__alloc_pages_direct_compact", "compact_zone"]
            }
            Self::Reclaim => &[
                "try_to_free_pages",
                "do_try_to_free_pages",
                "node_reclaim",
                "shrink_node",
                "reclaim_throttle",
            ],
            Self::SleepingLock => &[
                "__mutex_lock*",
                "mutex_lock*",
                "rwsem_down_*",
                "rt_mutex_slowlock*",
                "__rt_mutex_slowlock*",
                "rtlock_slowlock*",
                "__rwbase_read_lock",
                "rwbase_write_lock",
            ],
            Self::DirtyThrottle => &["balance_dirty_pages"],
            Self::PageFault => {
                &["filemap_fault", "do_swap_page", "shmem_swapin_folio", "__do_fault"]
            }
        }
    }

    /// Whether a kernel function has this role. What follows its name, such as `.cold` or `+0x1a`, does not matter.
    #[inline]
    pub fn has(self, function: impl AsRef<[u8]>) -> bool {
        let function = function.as_ref();
        let goes_on = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        self.functions().iter().any(|listed| match listed.as_bytes() {
            [start @ .., b'*'] => function.starts_with(start),
            whole => {
                function.strip_prefix(whole).is_some_and(|rest| !rest.first().is_some_and(goes_on))
            }
        })
    }

    /// Whether a location is in such a function, or in one that is inlined there.
    pub fn is_at(self, location: &Location) -> bool {
        location.space == Space::Kernel
            && location.symbols.iter().any(|symbol| self.has(symbol.function.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_name_allows_decorations_and_no_longer_name() {
        for name in ["io_schedule", "io_schedule.cold", "io_schedule+0x1a"] {
            assert!(FrameRole::DiskWait.has(name), "{name}");
        }
        for name in ["io_schedule_prepare", "aio_schedule", "io_", ""] {
            assert!(!FrameRole::DiskWait.has(name), "{name}");
        }
        assert!(FrameRole::IrqEntry.has("asm_sysvec_apic_timer_interrupt"));
    }

    #[test]
    fn a_programs_own_function_has_no_role() {
        let sleep = |space| Location::named(space, "do_nanosleep".into());
        assert!(FrameRole::Sleep.is_at(&sleep(Space::Kernel)));
        assert!(!FrameRole::Sleep.is_at(&sleep(Space::User)));
    }

    #[test]
    fn what_is_traced_is_not_taken_for_the_tracer() {
        for name in ["__schedule", "try_to_wake_up", "bpf_check", "trace_find_cmdline"] {
            assert!(!FrameRole::Tracer.has(name), "{name}");
        }
    }
}
