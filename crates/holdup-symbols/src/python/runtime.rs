//! A running interpreter's threads, frames and GIL. `bpf/python.h` walks the frames in the same way.

use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;

use holdup_model::Processor;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::layout::{ENTRY_FRAMES, FRAME_OBJECTS, GilPlace};
use super::{Code, Layout, Peek};

const MOST_INTERPRETERS: usize = 8;
const MOST_THREADS: usize = 4096;
const MOST_FRAMES: usize = 256;
/// From this owner on, a frame only marks where the evaluator was entered.
const OWNED_BY_C: u8 = 3;

const GIL_SIZE: u64 = 208;
const GIL_LAST_HOLDER: u8 = 8;
const GIL_LOCKED: u8 = 16;

/// The addresses are the process's. The hooks read this struct too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Runtime {
    /// Of `_PyRuntime`.
    pub address: u64,
    pub code_type: u64,
    pub layout: Layout,
}

pub struct Frame {
    /// `None` for a frame that only marks where the evaluator was entered.
    pub code: Option<Arc<Code>>,
    /// An index of the instruction, or its distance from the start of the code object.
    pub position: i32,
    pub mark: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    Cut,
    Broken,
}

pub struct Frames {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub ending: Ending,
}

impl Frames {
    /// Stands for frames that could not be read.
    pub const UNREAD: Self = Self { frames: Vec::new(), ending: Ending::Broken };
}

/// Whether `id` is the `pthread_t` of a running process's thread. On arm64 the control block that it
/// points to ends at the thread pointer, and has another size in each C library.
pub fn is_pthread(thread_pointer: u64, id: u64) -> bool {
    const LARGEST_CONTROL_BLOCK: u64 = 4096;
    match Processor::NATIVE {
        Processor::X86_64 => id == thread_pointer,
        Processor::Arm64 => thread_pointer.wrapping_sub(id) < LARGEST_CONTROL_BLOCK,
    }
}

fn list(first: Option<u64>, next: u32, memory: &impl Peek) -> impl Iterator<Item = u64> {
    successors(first, move |&at| memory.word(at, next)).take_while(|&at| at != 0)
}

impl Runtime {
    fn interpreters(&self, memory: &impl Peek) -> impl Iterator<Item = u64> {
        let first = memory.word(self.address, self.layout.first_interpreter);
        list(first, self.layout.next_interpreter, memory).take(MOST_INTERPRETERS)
    }

    /// A new thread's state has its maker's id at first, but no frames.
    fn innermost(&self, thread_pointer: u64, memory: &impl Peek) -> Option<u64> {
        let layout = &self.layout;
        let threads = |interpreter| {
            list(memory.word(interpreter, layout.first_thread), layout.next_thread.into(), memory)
        };
        self.interpreters(memory).flat_map(threads).take(MOST_THREADS).find_map(|thread| {
            is_pthread(thread_pointer, memory.word(thread, layout.thread_id)?).then_some(())?;
            let mut frame = memory.word(thread, layout.thread_frame)?;
            if layout.has_cframe != 0 {
                frame = memory.word(frame, layout.cframe_frame)?;
            }
            (frame != 0).then_some(frame)
        })
    }

    /// The frames of a thread that is not running.
    pub fn frames(&self, thread_pointer: u64, memory: &impl Peek) -> Frames {
        let (mut frames, mut at) =
            (Vec::new(), self.innermost(thread_pointer, memory).unwrap_or(0));
        while at != 0 {
            if frames.len() == MOST_FRAMES {
                return Frames { frames, ending: Ending::Cut };
            }
            let Some((frame, caller)) = self.frame(at, memory) else {
                return Frames { frames, ending: Ending::Broken };
            };
            frames.push(frame);
            at = caller;
        }
        Frames { frames, ending: Ending::Whole }
    }

    fn frame(&self, at: u64, memory: &impl Peek) -> Option<(Frame, u64)> {
        let layout = &self.layout;
        let ([mark], caller) =
            (memory.array(at, layout.frame_mark)?, memory.word(at, layout.frame_caller)?);
        if layout.style == ENTRY_FRAMES && mark >= OWNED_BY_C {
            return Some((Frame { code: None, position: 0, mark }, caller));
        }
        // From 3.14 on, the low bits are a tag.
        let address = memory.word(at, layout.frame_code)? & !7;
        let base = if layout.style == FRAME_OBJECTS { 0 } else { address };
        let position = memory.word(at, layout.frame_position)?.wrapping_sub(base) as i32;
        let code = Some(Arc::new(Code::read(self, address, memory)?));
        Some((Frame { code, position, mark }, caller))
    }

    /// Where the GILs are, with their mutexes and condition variables. There is usually one.
    pub fn gils(&self, memory: &impl Peek) -> Vec<Range<u64>> {
        let starts: Vec<_> = match self.layout.gil() {
            GilPlace::InRuntime(offset) => vec![self.address.wrapping_add(offset.into())],
            GilPlace::FromInterpreter(offset) => {
                self.interpreters(memory).filter_map(|it| memory.word(it, offset)).collect()
            }
        };
        let starts = starts.into_iter().filter(|&start| start != 0);
        starts.map(|start| start..start.saturating_add(GIL_SIZE)).collect()
    }

    /// The `pthread_t` of the thread that has the GIL at `gil`.
    pub fn gil_holder(&self, gil: u64, memory: &impl Peek) -> Option<u64> {
        (i32::from_le_bytes(memory.array(gil, GIL_LOCKED)?) == 1).then_some(())?;
        memory.word(memory.word(gil, GIL_LAST_HOLDER)?, self.layout.thread_id)
    }
}
