//! Where each version of CPython keeps the fields that are read, on x86-64 and arm64 alike.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Frames are objects, and each has a native frame of the evaluator to itself.
pub(super) const FRAME_OBJECTS: u8 = 0;
/// A frame's mark says whether the evaluator was entered for it.
pub(super) const ENTRY_FLAGS: u8 = 1;
/// A frame's mark is its owner, and the evaluator adds a frame of its own when it is entered.
pub(super) const ENTRY_FRAMES: u8 = 2;

/// Offsets in bytes. The hooks read this struct too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct Layout {
    /// In `_PyRuntime`.
    pub first_interpreter: u32,
    pub next_interpreter: u32,
    pub first_thread: u32,
    pub style: u8,
    pub next_thread: u8,
    pub thread_id: u8,
    pub thread_frame: u8,
    /// If so, `thread_frame` leads to a `_PyCFrame`, which has the frame.
    pub has_cframe: u8,
    pub cframe_frame: u8,
    /// It covers the fields below.
    pub frame_size: u8,
    pub frame_caller: u8,
    pub frame_code: u8,
    /// An index in a frame object, and otherwise a pointer into the code object.
    pub frame_position: u8,
    pub frame_mark: u8,
    pub code_name: u8,
    pub code_file: u8,
    pub code_lines: u8,
    pub code_first_line: u8,
    pub code_instructions: u8,
    /// Where a string's characters start.
    pub ascii_text: u8,
    pub other_text: u8,
    pub minor: u8,
    unused: u8,
}

const V9: Layout = Layout {
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread: 8,
    style: FRAME_OBJECTS,
    next_thread: 8,
    thread_id: 176,
    thread_frame: 24,
    has_cframe: 0,
    cframe_frame: 0,
    frame_size: 112,
    frame_caller: 24,
    frame_code: 32,
    frame_position: 104,
    // There is no mark. This is the top byte of a pointer, which is zero.
    frame_mark: 39,
    code_name: 112,
    code_file: 104,
    code_lines: 120,
    code_first_line: 40,
    code_instructions: 0,
    ascii_text: 48,
    other_text: 72,
    minor: 9,
    unused: 0,
};
const V10: Layout = Layout { minor: 10, frame_position: 96, ..V9 };
const V11: Layout = Layout {
    minor: 11,
    first_interpreter: 40,
    first_thread: 16,
    style: ENTRY_FLAGS,
    thread_id: 152,
    thread_frame: 56,
    has_cframe: 1,
    cframe_frame: 8,
    frame_size: 72,
    frame_caller: 48,
    frame_position: 56,
    frame_mark: 68,
    code_name: 120,
    code_file: 112,
    code_lines: 136,
    code_first_line: 72,
    code_instructions: 184,
    ..V10
};
const V12: Layout = Layout {
    minor: 12,
    first_thread: 72,
    style: ENTRY_FRAMES,
    thread_id: 136,
    cframe_frame: 0,
    frame_caller: 8,
    frame_code: 0,
    frame_mark: 70,
    code_first_line: 68,
    code_instructions: 192,
    ascii_text: 40,
    other_text: 56,
    ..V11
};
const V13: Layout = Layout {
    minor: 13,
    first_interpreter: 632,
    next_interpreter: 7264,
    first_thread: 7344,
    thread_id: 152,
    thread_frame: 72,
    has_cframe: 0,
    code_instructions: 200,
    ..V12
};
const V14: Layout = Layout {
    minor: 14,
    first_interpreter: 808,
    next_interpreter: 7272,
    frame_size: 80,
    frame_mark: 74,
    code_instructions: 208,
    ..V13
};

pub(super) enum GilPlace {
    InRuntime(u32),
    /// Each interpreter has a pointer to its own or to a shared one.
    FromInterpreter(u32),
}

impl Layout {
    /// For Python 3.`minor`.
    pub fn of(minor: u8) -> Option<Self> {
        [V9, V10, V11, V12, V13, V14].into_iter().find(|layout| layout.minor == minor)
    }

    pub(super) fn gil(&self) -> GilPlace {
        match self.minor {
            ..=10 => GilPlace::InRuntime(352),
            11 => GilPlace::InRuntime(360),
            12 => GilPlace::FromInterpreter(384),
            _ => GilPlace::FromInterpreter(16),
        }
    }

    /// From 3.13 on, `_PyRuntime` starts with a table of offsets. The result has the ones in use here,
    /// with the three of the lists as this build has them. `None` if any other differs.
    pub(super) fn as_published(self, word: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        let [thread, frame, code] = match self.minor {
            ..=12 => return Some(self),
            13 => [21, 29, 35],
            _ => [24, 32, 40],
        };
        let is_free_threaded = (2, 0);
        let expected = [
            is_free_threaded,
            (thread, self.next_thread),
            (thread + 2, self.thread_frame),
            (thread + 3, self.thread_id),
            (frame, self.frame_caller),
            (frame + 1, self.frame_code),
            (frame + 2, self.frame_position),
            (frame + 4, self.frame_mark),
            (code, self.code_file),
            (code + 1, self.code_name),
            (code + 3, self.code_lines),
            (code + 4, self.code_first_line),
            (code + 8, self.code_instructions),
        ];
        let offset = |index| u32::try_from(word(index)?).ok();
        expected.iter().all(|&(index, value)| word(index) == Some(value.into())).then_some(Self {
            first_interpreter: offset(5)?,
            next_interpreter: offset(8)?,
            first_thread: offset(9)?,
            ..self
        })
    }
}
