//! The CPython that a process has mapped.

use holdup_model::{NameNote, Pid};

use super::Spaces;
use crate::python::image::Image;
use crate::python::{Interpreter, Runtime};

impl Spaces {
    /// Opens the files that are named like Python, so that it is known before a frame lands in it.
    pub fn open_python(&mut self, pid: Pid) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        for start in process.mappings_named(holdup_model::is_python_interpreter) {
            process.resolve(start, &mut self.modules);
        }
    }

    /// Looks among the files that frames have landed in. The note is for a version that is not known.
    pub fn python(&mut self, pid: Pid) -> Option<Result<Interpreter, NameNote>> {
        let process = self.processes.get_mut(&pid)?;
        let (_, range) = process.open_mappings().find(|&(index, _)| {
            self.modules.get(index).binary().is_some_and(|binary| binary.python().is_some())
        })?;
        // A mapping can start with the end of the segment before the code.
        let mut pages = range.step_by(4096).take(2);
        let ((index, known_as), address) =
            pages.find_map(|at| Some((process.resolve(at, &mut self.modules)?, at)))?;
        let (loaded, bias) = (self.modules.get(index), address.wrapping_sub(known_as));
        Some(match loaded.binary()?.python()? {
            Image::Known(known) => Ok(Interpreter {
                runtime: Runtime {
                    address: known.runtime.wrapping_add(bias),
                    code_type: known.code_type.wrapping_add(bias),
                    layout: known.layout,
                },
                module: loaded.id,
                evaluator: known.evaluator.clone(),
            }),
            Image::Unknown(what) => {
                Err(NameNote::UnknownPython { path: loaded.path.clone(), what: what.clone() })
            }
        })
    }
}
