//! The JVM of a process, which is read when a frame first lands in generated code.

use holdup_model::Pid;

use super::Spaces;
use super::modules::Modules;
use super::process::Process;
use crate::JavaMonitor;
use crate::hotspot::{Attachment, SharedJvm};

/// The process's JVM, if the address lies in its code cache.
pub(super) fn jvm_at(
    pid: Pid,
    process: &mut Process,
    modules: &mut Modules,
    address: u64,
) -> Option<SharedJvm> {
    // The JVM has set up its code cache by the time that it runs code from there.
    if let Attachment::Mapped(library) = process.jvm
        && modules.live
        && process.resolve(address, modules).is_some_and(|at| modules.get(at.0).is_generated())
    {
        process.jvm = attach(pid, process, modules, library).unwrap_or_default();
    }
    let Attachment::Read(jvm) = &process.jvm else { return None };
    jvm.lock().has_code_at(address).then(|| jvm.clone())
}

fn attach(pid: Pid, process: &mut Process, modules: &mut Modules, at: u64) -> Option<Attachment> {
    let (module, known_as) = process.resolve(at, modules)?;
    let library = &modules.get(module).binary()?.elf;
    let attachment = Attachment::read(pid, library, at.wrapping_sub(known_as));
    attachment.map_err(|note| modules.jvm_notes.note(note)).ok()
}

impl Spaces {
    /// The process's threads that are blocked on a Java monitor now, each by the id that it has in
    /// its own PID namespace. There are none unless one of its Java stacks has been unwound.
    pub fn contended_monitors(&self, pid: Pid) -> Vec<(u32, JavaMonitor)> {
        match self.processes.get(&pid).map(|process| &process.jvm) {
            Some(Attachment::Read(jvm)) => jvm.lock().contended_monitors(),
            _ => Vec::new(),
        }
    }
}
