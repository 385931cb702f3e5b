//! Function names as ids, and what the kernel's own names say about a call.

use std::hash::{Hash, Hasher};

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

/// All of a name of up to 32 bytes: its length, and four pieces that may overlap.
#[derive(PartialEq, Eq)]
struct Key(u8, [[u8; 8]; 4]);

impl Key {
    #[inline(always)]
    fn of(name: &[u8]) -> Option<Self> {
        let pieces = match name.len() {
            ..8 => {
                [name.iter().fold(0u64, |all, &byte| all << 8 | u64::from(byte)).to_ne_bytes(); 4]
            }
            length @ ..=32 => {
                let piece = |at: usize| name[at.min(length - 8)..].first_chunk().copied();
                [piece(0)?, piece(8)?, piece(16)?, piece(24)?]
            }
            _ => return None,
        };
        Some(Self(name.len() as u8, pieces))
    }
}

/// As bytes, because FxHash mixes the last byte of a word poorly, and numbered names differ there.
impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.1.as_flattened());
    }
}

#[derive(Default)]
pub(super) struct Names {
    /// A key spares following a pointer to the name.
    by_key: FxHashMap<Key, FunctionId>,
    long: FxHashMap<Box<[u8]>, FunctionId>,
    names: Vec<Name>,
    roles: Vec<Role>,
}

impl Names {
    #[inline]
    pub fn intern(&mut self, name: &[u8]) -> FunctionId {
        let known = match Key::of(name) {
            Some(key) => self.by_key.get(&key),
            None => self.long.get(name),
        };
        known.copied().unwrap_or_else(|| self.add(name))
    }

    #[cold]
    fn add(&mut self, bytes: &[u8]) -> FunctionId {
        if self.names.len() >= MAX_FUNCTIONS && bytes != OTHERS {
            return self.intern(OTHERS);
        }
        let (id, name) = (FunctionId(self.names.len() as u32), Name::from_bytes(bytes));
        match Key::of(bytes) {
            Some(key) => self.by_key.insert(key, id),
            None => self.long.insert(bytes.into(), id),
        };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_in_any_byte_or_in_length_stay_apart() {
        let mut all = Vec::new();
        for length in 1..40 {
            all.push("a".repeat(length));
            all.extend(
                (0..length).map(|at| format!("{}b{}", "a".repeat(at), "a".repeat(length - at - 1))),
            );
        }
        let mut names = Names::default();
        for (id, name) in (0..).zip(&all).chain((0..).zip(&all)) {
            assert_eq!(names.intern(name.as_bytes()), FunctionId(id), "{name}");
        }
    }
}
