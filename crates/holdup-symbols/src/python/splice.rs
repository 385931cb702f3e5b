//! Puts Python's frames under the native frames of the evaluator that runs them.

use std::ops::Range;

use holdup_model::{
    Gap, Location, LocationId, Module, ModuleId, PYTHON_CODE, Space, StackId, Stacks,
};

use super::layout::{ENTRY_FLAGS, FRAME_OBJECTS};
use super::{Ending, Frame, Frames, Runtime};

/// CPython, as one process has it mapped.
pub struct Interpreter {
    pub runtime: Runtime,
    /// In the present epoch.
    pub(crate) module: Option<ModuleId>,
    pub(crate) evaluator: Vec<Range<u64>>,
}

impl Interpreter {
    fn is_evaluator(&self, at: &Location) -> bool {
        let within = |offset| self.evaluator.iter().any(|part| part.contains(&offset));
        at.module.is_some() && at.module == self.module && at.offset.is_some_and(within)
    }

    /// Whether a thread with this native stack can be running Python code.
    pub fn may_be_in(&self, stack: StackId, stacks: &Stacks) -> bool {
        let mut locations = stacks.walk(stack).map(|id| stacks.location(id));
        locations.any(|at| at.gap.is_some() || self.is_evaluator(at))
    }

    /// The frames of each run of the evaluator. Both are outermost first.
    fn runs(&self, frames: &[Frame], stacks: &mut Stacks) -> Vec<Vec<LocationId>> {
        let module = python_module(stacks);
        let mut runs: Vec<Vec<_>> = Vec::new();
        for frame in frames.iter().rev() {
            let is_entry = match self.runtime.layout.style {
                FRAME_OBJECTS => true,
                ENTRY_FLAGS => frame.mark != 0,
                _ => frame.code.is_none(),
            };
            if is_entry || runs.is_empty() {
                runs.push(Vec::new());
            }
            if let Some(code) = frame.code.as_ref().filter(|code| !code.is_hidden()) {
                let symbols = vec![code.symbol(frame.position)];
                let location = Location { module, symbols, ..Location::default() };
                runs.last_mut()
                    .into_iter()
                    .for_each(|it| it.push(stacks.add_location(location.clone())));
            }
        }
        runs
    }

    /// If any of Python's frames are missing, the result starts with a gap.
    pub fn splice(&self, native: StackId, python: &Frames, stacks: &mut Stacks) -> StackId {
        let (path, has_gap) = (stacks.path(native), stacks.gap(native).is_some());
        let mut runs = self.runs(&python.frames, stacks);
        let mut places: Vec<_> =
            (0..path.len()).filter(|&it| self.is_evaluator(stacks.location(path[it]))).collect();
        let gap = match python.ending {
            _ if has_gap => None,
            Ending::Cut => Some(Gap::Cut),
            Ending::Broken => Some(Gap::Broken),
            Ending::Whole => (runs.is_empty() && !places.is_empty()).then_some(Gap::Broken),
        };
        // The innermost evaluator has no frame while it starts and ends. Otherwise it is the outer
        // ends of the two lists that may be missing.
        if !has_gap && gap.is_none() && places.len() == runs.len() + 1 {
            places.pop();
        }
        places.drain(..places.len().saturating_sub(runs.len()));
        let unplaced = runs.drain(..runs.len() - places.len()).flatten().collect();
        let in_module = |id: &LocationId| stacks.location(*id).module == self.module;
        let unplaced_at = match places.first() {
            _ if has_gap => 1,
            Some(&first) => first,
            None => path.iter().rposition(in_module).map_or(path.len(), |last| last + 1),
        };
        let mut parts: Vec<_> = path.into_iter().map(|id| vec![id]).collect();
        places.into_iter().zip(runs).for_each(|(place, run)| parts[place].extend(run));
        parts.insert(unplaced_at, unplaced);
        let module = python_module(stacks);
        let start =
            stacks.add(gap.map(|gap| Location { module, ..Location::gap(Space::User, gap) }));
        parts.into_iter().flatten().fold(start, |callers, id| stacks.push(callers, id))
    }
}

fn python_module(stacks: &mut Stacks) -> Option<ModuleId> {
    Some(stacks.add_module(Module { path: PYTHON_CODE.into(), build_id: None }))
}

impl From<Runtime> for Interpreter {
    /// Nothing is known of its native code.
    fn from(runtime: Runtime) -> Self {
        Self { runtime, module: None, evaluator: Vec::new() }
    }
}
