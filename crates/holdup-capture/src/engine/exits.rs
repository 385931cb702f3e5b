//! Which processes have gone, so that their mappings can be dropped and their files closed.
//!
//! The kernel reports the exit of each thread, and does not say which is the last.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use holdup_model::{Pid, Timestamp};
use rustc_hash::FxHashMap;

/// A thread's exit is reported a moment before /proc shows it, so its process gets this many looks.
const LOOKS: u8 = 4;

#[derive(Default)]
pub struct Exits {
    /// Each with the looks that it has left.
    suspects: FxHashMap<Pid, u8>,
    /// Each with when it was found gone. Its stacks from before then may still be in the ring.
    gone: FxHashMap<Pid, Timestamp>,
}

impl Exits {
    pub fn thread_exited(&mut self, pid: Pid) {
        self.suspects.insert(pid, LOOKS);
    }

    /// For a process whose exit may not have been reported.
    pub fn look_once(&mut self, pid: Pid) {
        self.suspects.entry(pid).or_insert(1);
    }

    /// A new process has taken the id.
    pub fn reused(&mut self, pid: Pid) {
        self.gone.remove(&pid);
    }

    pub fn look(&mut self) {
        self.suspects.retain(|&pid, looks| {
            *looks -= 1;
            let is_gone = is_gone(pid);
            if is_gone {
                self.gone.entry(pid).or_insert_with(crate::now);
            }
            !is_gone && *looks > 0
        });
    }

    /// Those that were gone by `time`, each once.
    pub fn take_gone(&mut self, time: Timestamp) -> impl Iterator<Item = Pid> {
        self.gone.extract_if(move |_, found| *found < time).map(|(pid, _)| pid)
    }
}

/// A zombie counts as gone, since its parent may never reap it.
fn is_gone(pid: Pid) -> bool {
    let has_no_program =
        fs::read_link(format!("/proc/{pid}/exe")).is_err_and(|e| e.kind() == ErrorKind::NotFound);
    // The folder has two links of its own and one for each thread. The first thread may exit early.
    let has_other_threads =
        || fs::metadata(format!("/proc/{pid}/task")).is_ok_and(|f| f.nlink() > 3);
    has_no_program && !has_other_threads()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    #[test]
    fn a_process_is_gone_before_it_is_reaped() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert!(!is_gone(Pid(child.id())));
        drop(child.stdin.take());
        let id = WaitId::Pid(rustix::process::Pid::from_child(&child));
        waitid(id, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        assert!(is_gone(Pid(child.id())));
        child.wait().unwrap();
        assert!(is_gone(Pid(child.id())));
    }
}
