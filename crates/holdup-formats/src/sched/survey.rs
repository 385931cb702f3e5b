//! What a trace's first switches say about all of them.

use holdup_model::{Cpu, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::fields::{self, State};
use super::numbering::Numbering;
use crate::tracepoint::Fields;
use crate::{Context, Tracepoint};

#[derive(Clone, Debug, Default)]
pub struct SwitchSurvey {
    pub(super) numbering: Numbering,
    /// The threads that were seen leaving a CPU.
    pub(super) leavers: FxHashSet<Tid>,
    /// Those of them that have not come back since.
    away: FxHashSet<Tid>,
    last_arrivals: FxHashMap<Cpu, Tid>,
    /// The threads that got a CPU, and were not the next to leave it.
    vanished: FxHashSet<Tid>,
    /// Some thread left twice in a row.
    lacks_arrivals: bool,
}

impl SwitchSurvey {
    pub(crate) fn add(&mut self, event: &Tracepoint<'_>, context: &Context<'_>) -> Option<()> {
        let prev = fields::task(event, fields::PREV)?.0;
        let next = fields::task(event, fields::NEXT)?.0;
        if let Fields::Text(_) = event.fields
            && let Some(State::Number(number)) = fields::state(event)
        {
            self.numbering.learn(number);
        }
        self.leavers.insert(prev);
        self.lacks_arrivals |= !self.away.insert(prev);
        self.away.remove(&next);
        let expected = self.last_arrivals.insert(context.cpu?, next);
        self.vanished.extend(expected.filter(|&tid| tid != prev));
        Some(())
    }

    /// Whatever is odd after lost events says nothing about how the trace was made.
    pub(crate) fn lose_track(&mut self) {
        self.away.clear();
        self.last_arrivals.clear();
    }

    /// Whether the trace follows some threads and not the CPUs, as `perf record` does without `-a`.
    /// It then has every switch away from those threads, and no other.
    pub fn has_only_switch_outs(&self) -> bool {
        self.lacks_arrivals
            && !self.leavers.contains(&Tid::IDLE)
            && self.vanished.is_disjoint(&self.leavers)
    }
}
