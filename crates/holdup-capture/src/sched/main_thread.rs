//! A main thread stands for its process, which can outlive it in two ways.
//!
//! If it exits first, it shows as waiting for the other threads until the last one ends. If another
//! thread calls exec, that one takes over its id, and the main thread's life goes on from there.

use std::fs;
use std::sync::Arc;

use holdup_model::{
    EventKind, Intake, Name, ObjectKind, Pid, StackId, TaskState, Tid, WaitObject, WakeContext,
};

use super::decode::Decoder;

fn other_threads() -> Option<Arc<WaitObject>> {
    Some(Arc::new(WaitObject { kind: ObjectKind::OtherThreads, key: 0, name: Name::default() }))
}

fn dies(next: Tid) -> EventKind {
    EventKind::Switch {
        next,
        state: TaskState::Dead,
        stack: StackId::EMPTY,
        object: None,
        quiet: false,
    }
}

impl Decoder {
    /// `tid` has left its CPU to `next` for good.
    pub(super) fn death(&mut self, pid: Pid, tid: Tid, next: Tid, process_lives: bool) {
        let (main, known) = (Tid(pid.0), self.threads.known.entry(tid).or_default());
        if tid == main && process_lives && known.traced && self.whole_processes {
            known.outlived = true;
            let (state, stack) = (TaskState::Sleeping, StackId::EMPTY);
            return self.push(
                tid,
                EventKind::Switch { next, state, stack, object: other_threads(), quiet: false },
            );
        }
        self.futexes.remove_thread(pid, known.join_address, tid);
        self.threads.known.remove(&tid);
        if !process_lives {
            self.futexes.forget_process(pid);
            if self.wake_main_thread(tid, main) {
                self.push(main, EventKind::Resumed { since: self.now() });
                self.push(main, dies(Tid::IDLE));
                self.threads.known.remove(&main);
            }
        }
        self.push(tid, dies(next));
    }

    /// The thread that was `former` has called exec.
    pub(super) fn take_over(&mut self, former: Tid, main: Tid) {
        self.wake_main_thread(former, main);
        self.push(former, dies(Tid::IDLE));
        self.threads.known.remove(&former);
        self.push(main, EventKind::Resumed { since: self.now() });
    }

    /// The hooks do not find a main thread that had exited before the trace.
    pub(super) fn look_for_main_thread(&mut self, pid: Pid) {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let Some((start, end)) =
            stat.iter().position(|&b| b == b'(').zip(stat.iter().rposition(|&b| b == b')'))
        else {
            return;
        };
        if !stat[end..].starts_with(b") Z") {
            return;
        }
        let (main, comm) = (Tid(pid.0), Name::from_bytes(&stat[start + 1..end]));
        let known = self.threads.known.entry(main).or_default();
        (known.traced, known.outlived) = (true, true);
        self.push(main, EventKind::Named { pid: Some(pid), comm });
        let (state, stack) = (Some(TaskState::Sleeping), StackId::EMPTY);
        self.push(main, EventKind::Traced { state, stack, object: other_threads() });
    }

    /// Whether a main thread still stands for a process that has no other threads left.
    pub(super) fn awaits_a_last_thread(&self) -> bool {
        let threads = |main| fs::read_dir(format!("/proc/{main}/task")).map_or(0, Iterator::count);
        self.threads.known.iter().any(|(main, known)| known.outlived && threads(main) <= 1)
    }

    /// Returns whether it was waiting for the other threads.
    fn wake_main_thread(&mut self, waker: Tid, main: Tid) -> bool {
        let waits = self
            .threads
            .known
            .get_mut(&main)
            .is_some_and(|main| std::mem::take(&mut main.outlived));
        if waits {
            let (context, stack) = (WakeContext::Task, StackId::EMPTY);
            self.push(
                waker,
                EventKind::Waking { target: main, context, stack, intake: Intake::Unknown },
            );
        }
        waits
    }
}
