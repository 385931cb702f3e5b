//! Which interrupt a CPU is serving, from the flags and from the entry and exit events.

use holdup_model::{Name, Tid, WakeContext};

use crate::event::SOFTIRQS;
use crate::{Context, Tracepoint};

/// One CPU's state.
#[derive(Default)]
pub struct Interrupts {
    hard: Option<WakeContext>,
    /// With the thread that runs it, which a real-time kernel may preempt.
    soft: Option<(Option<Tid>, WakeContext)>,
    timer: Option<Option<Tid>>,
}

/// The model knows a timer by its softirq's name, wherever it expires.
fn timer() -> WakeContext {
    WakeContext::Softirq(Some("HRTIMER".into()))
}

impl Interrupts {
    pub fn follow(&mut self, event: &Tracepoint<'_>, context: &Context<'_>) {
        match event.name {
            b"irq_handler_entry" => {
                let name = event.field("name").map(|name| Name::from_bytes(&name));
                self.hard = Some(WakeContext::Irq(name));
            }
            b"local_timer_entry" => self.hard = Some(timer()),
            b"irq_handler_exit" | b"local_timer_exit" => self.hard = None,
            b"softirq_entry" => {
                let name = event.int("vec").and_then(|vector| SOFTIRQS.get(vector as usize));
                self.soft =
                    Some((context.tid, WakeContext::Softirq(name.map(|&name| name.into()))));
            }
            b"softirq_exit" => self.soft = None,
            b"hrtimer_expire_entry" | b"timer_expire_entry" => self.timer = Some(context.tid),
            b"hrtimer_expire_exit" | b"timer_expire_exit" => self.timer = None,
            _ => {}
        }
    }

    /// A switch ends what an exit event that was not recorded would have.
    pub fn switched(&mut self) {
        (self.hard, self.timer) = (None, None);
    }

    /// Where there are flags they decide the level, and the events only name it.
    pub fn context(&self, context: &Context<'_>) -> WakeContext {
        let soft = self.soft.as_ref().filter(|soft| soft.0 == context.tid).map(|soft| &soft.1);
        let in_timer = self.timer == Some(context.tid);
        let (in_hard, in_soft) = match context.flags {
            Some(flags) => (flags.hardirq() || flags.nmi(), flags.softirq()),
            None => (self.hard.is_some(), soft.is_some() || in_timer),
        };
        match &self.hard {
            Some(named) if in_hard => named.clone(),
            _ if in_timer && (in_hard || in_soft) => timer(),
            _ if in_soft && !in_hard => soft.cloned().unwrap_or(WakeContext::Softirq(None)),
            // The idle task wakes nobody of its own accord.
            _ if in_hard || context.tid == Some(Tid::IDLE) => WakeContext::Irq(None),
            _ => WakeContext::Task,
        }
    }
}
