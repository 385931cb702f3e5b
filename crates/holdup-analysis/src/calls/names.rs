//! Function names as ids, and what the kernel's own names say about a call.

use holdup_model::{FunctionId, Level, Name};
use rustc_hash::FxHashMap;

/// More than any kernel has. Names past it share one row.
pub(super) const MAX_FUNCTIONS: usize = 500_000;
const OTHERS: &[u8] = b"[other functions]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    /// An interrupt starts here.
    Interrupt(Level),
    /// Switches to another thread, so its own time is time off the CPU.
    Scheduler,
    /// The first call of a thread that has just been switched in.
    Resume,
}

impl Role {
    fn of(name: &str) -> Self {
        let stem = name.split('.').next().unwrap_or(name);
        match stem {
            "schedule"
            | "__schedule"
            | "schedule_idle"
            | "schedule_rtlock"
            | "preempt_schedule_irq"
            | "preempt_schedule_common" => Self::Scheduler,
            "finish_task_switch" => Self::Resume,
            "__do_softirq" | "handle_softirqs" => Self::Interrupt(Level::Softirq),
            "irq_enter"
            | "irq_enter_rcu"
            | "irq_exit"
            | "irq_exit_rcu"
            | "do_IRQ"
            | "common_interrupt"
            | "__common_interrupt"
            | "xen_evtchn_do_upcall"
            | "gic_handle_irq"
            | "do_interrupt_handler"
            | "handle_IPI" => Self::Interrupt(Level::Hardirq),
            _ if stem.trim_start_matches('_').starts_with("sysvec_")
                || (stem.starts_with("smp_") && stem.ends_with("_interrupt")) =>
            {
                Self::Interrupt(Level::Hardirq)
            }
            _ => Self::Plain,
        }
    }
}

#[derive(Default)]
pub(super) struct Names {
    ids: FxHashMap<Box<[u8]>, FunctionId>,
    names: Vec<Name>,
    roles: Vec<Role>,
}

impl Names {
    #[inline]
    pub fn intern(&mut self, name: &[u8]) -> FunctionId {
        match self.ids.get(name) {
            Some(&id) => id,
            None => self.add(name),
        }
    }

    #[cold]
    fn add(&mut self, bytes: &[u8]) -> FunctionId {
        if self.names.len() >= MAX_FUNCTIONS && bytes != OTHERS {
            return self.intern(OTHERS);
        }
        let (id, name) = (FunctionId(self.names.len() as u32), Name::from_bytes(bytes));
        self.ids.insert(bytes.into(), id);
        self.roles.push(Role::of(name.as_str()));
        self.names.push(name);
        id
    }

    pub fn name(&self, id: FunctionId) -> &Name {
        &self.names[id.0 as usize]
    }

    #[inline]
    pub fn role(&self, id: FunctionId) -> Role {
        self.roles[id.0 as usize]
    }

    pub fn overflowed(&self) -> bool {
        self.names.len() > MAX_FUNCTIONS
    }
}
