//! Sections from one CPU's events: preemptirq pairs, and what timerlat, osnoise and hwlat measured.
//!
//! Nothing is paired across lost events.

use std::collections::VecDeque;

use holdup_model::{Hold, Name, Section, Stacks, Step, StepKind, Tid, Timestamp};

use super::frames::interrupted;
use super::noise;

/// How far back a section can be explained.
const RECENT_STEPS: usize = 4096;

struct Open {
    hold: Hold,
    since: Timestamp,
    started_at: Option<Name>,
    /// The idle task ran, and nothing says whether it slept.
    may_have_slept: bool,
}

#[derive(Default)]
pub(super) struct CpuEvents {
    open: Vec<Open>,
    /// Ended, and waiting for a stack that may follow.
    ended: Option<Section>,
    sees_idle: bool,
    recent: VecDeque<Step>,
}

impl CpuEvents {
    /// Returns a section that is now complete. Call `steps_of` before `remember`.
    pub fn step(&mut self, step: &Step, stacks: &Stacks) -> Option<Section> {
        if let StepKind::Stack(stack) = step.kind {
            let section = self.ended.as_mut()?;
            let from_timer = matches!(section.hold, Hold::TimerIrq | Hold::TimerThread);
            section.stack = interrupted(stacks, stack).filter(|_| from_timer).unwrap_or(stack);
            return self.ended.take();
        }
        let ending = self.pair(step);
        // timerlat prints its stack some events after the latency that it belongs to.
        let waits = self.ended.as_ref().is_some_and(|ended| ended.hold == Hold::TimerThread);
        if waits && ending.is_none() { None } else { std::mem::replace(&mut self.ended, ending) }
    }

    pub fn finish(&mut self) -> Option<Section> {
        self.ended.take()
    }

    fn pair(&mut self, step: &Step) -> Option<Section> {
        let is_idle = step.tid == Tid::IDLE && !self.sees_idle;
        self.open.iter_mut().for_each(|open| open.may_have_slept |= is_idle);
        let ending = |hold, length| Section {
            hold,
            length,
            end: step.time,
            cpu: step.cpu.unwrap_or_default(),
            tid: step.tid,
            comm: step.comm.clone(),
            ..Section::default()
        };
        match step.kind {
            StepKind::Measured(Hold::Noise, length) => {
                let end = noise::end_of_longest(&self.recent, length).unwrap_or(step.time);
                return Some(Section { end, ..ending(Hold::Noise, length) });
            }
            StepKind::Measured(hold, length) => return Some(ending(hold, length)),
            StepKind::Begin(hold) => self.begin(hold, step, is_idle),
            StepKind::Finish(hold) => {
                let open = self.open.remove(self.open.iter().position(|open| open.hold == hold)?);
                // The idle loop always has preemption off. Before 6.2, cpuidle also slept with
                // interrupts marked off.
                let woke =
                    step.caller.as_ref().is_some_and(|at| at.as_str().starts_with("cpuidle_"));
                let slept = open.may_have_slept && (hold == Hold::PreemptOff || woke);
                return Some(Section {
                    started_at: open.started_at,
                    ended_at: step.caller.clone(),
                    ..ending(if slept { Hold::Idle } else { hold }, step.time - open.since)
                });
            }
            StepKind::IdleEntry => {
                self.sees_idle = true;
                self.open.clear();
            }
            StepKind::IdleExit => {
                self.sees_idle = true;
                self.begin(
                    Hold::PreemptOff,
                    &Step { caller: Some("do_idle".into()), ..step.clone() },
                    false,
                );
            }
            StepKind::Hole => self.open.clear(),
            _ => {}
        }
        None
    }

    fn begin(&mut self, hold: Hold, step: &Step, may_have_slept: bool) {
        self.open.retain(|open| open.hold != hold);
        let started_at = step.caller.clone();
        self.open.push(Open { hold, since: step.time, started_at, may_have_slept });
    }

    pub fn remember(&mut self, step: Step) {
        if self.recent.len() == RECENT_STEPS {
            self.recent.pop_front();
        }
        self.recent.push_back(step);
    }

    pub fn steps_of(&self, section: &Section) -> Vec<Step> {
        let start = section.start();
        let is_before = |step: &&Step| step.kind != StepKind::Hole && step.time < start;
        let inside = self.recent.iter().rev().take_while(|step| !is_before(step));
        let mut steps: Vec<_> = inside.filter(|step| step.time <= section.end).cloned().collect();
        if steps.len() + 1 >= RECENT_STEPS {
            steps.push(Step { kind: StepKind::Hole, ..Step::default() });
        }
        let is_noise =
            |step: &Step| matches!(step.kind, StepKind::Noise(..) | StepKind::Interruption(_));
        match section.hold {
            Hold::TimerIrq | Hold::TimerThread => {
                steps.push(Step { time: start, name: "[timer due]".into(), ..Step::default() });
            }
            Hold::Noise if steps.iter().any(|step| is_noise(step) && step.time == section.end) => {
                steps.retain(is_noise);
            }
            // These give a length, and not when in their period it fell.
            Hold::Noise | Hold::Hardware => steps.clear(),
            _ => {}
        }
        steps.reverse();
        steps
    }
}
