//! One file's ways from a frame to its caller, each from the best source that covers the address.
//!
//! A way depends on the file alone and never on a stack, so it is worked out once.

use std::rc::Rc;

use gimli::RegisterRule;
use holdup_model::Processor::{Arm64, X86_64};
use rustc_hash::FxHashMap;

use super::Frame;
use crate::cfi::{Cfi, Rule};
use crate::elf::Elf;
use crate::go::{self, GoFrame, GoTable};
use crate::x86_64::{self, Layout};
use crate::{Register, arm64, processor};

#[derive(Clone)]
pub(super) enum Way {
    Table(Rc<Rule>),
    /// The rule was read from the function's instructions.
    Guess(Rc<Rule>),
    /// Just after `clone`: the new thread has no caller, and the old one goes this way.
    Clone(Box<Way>),
    /// The function is known to keep a frame pointer.
    FramePointer,
    /// The same, but it may have left the stack that its frame record is on.
    MovedStack,
    SignalReturn,
    /// The caller is on a stack that was not copied.
    OtherStack,
    /// A coroutine's maker put this function's first address where a return address belongs.
    CoroutineExit,
    Outermost,
    Unknown,
}

pub(crate) struct Table {
    eh_frame: Option<Cfi>,
    debug_frame: Option<Cfi>,
    go: Option<GoTable>,
    is_go: bool,
    ways: FxHashMap<(u64, bool), Way>,
}

impl Table {
    pub fn read(elf: &Elf, debug_file: Option<&Elf>) -> Self {
        let is_go = go::is_go(elf);
        // Go's `.debug_frame` does not say where a stack ends or is switched.
        let mut files = debug_file.into_iter().chain([elf]).filter(|_| !is_go);
        Self {
            eh_frame: Cfi::eh_frame(elf),
            debug_frame: files.find_map(Cfi::debug_frame),
            go: GoTable::read(elf),
            is_go,
            ways: FxHashMap::default(),
        }
    }

    /// Frees the ways that were worked out so far.
    pub fn forget_rules(&mut self) {
        self.ways = FxHashMap::default();
    }

    /// How many bytes it holds, without its ways.
    pub fn size(&self) -> usize {
        let dwarf = [&self.eh_frame, &self.debug_frame].into_iter().flatten().map(Cfi::size);
        dwarf.sum::<usize>() + self.go.as_ref().map_or(0, GoTable::size)
    }

    /// The frame's address is the one that the file knows it by.
    pub(super) fn way(&mut self, elf: &Elf, frame: Frame) -> Way {
        let key = (frame.address, frame.is_return_address);
        if let Some(known) = self.ways.get(&key) {
            return known.clone();
        }
        let way = self.find(elf, frame);
        self.ways.insert(key, way.clone());
        way
    }

    fn find(&self, elf: &Elf, frame: Frame) -> Way {
        let Frame { address, is_return_address, .. } = frame;
        if elf.is_arm64() {
            // Some kernels give their trampoline a table that restores only two registers.
            let starts = if is_return_address { &[0][..] } else { &[0, 4, 8] };
            if starts
                .iter()
                .any(|&back| processor::is_signal_return(elf, address.wrapping_sub(back)))
            {
                return Way::SignalReturn;
            }
            if !is_return_address && arm64::tells_threads_apart(elf, address) {
                return Way::Clone(self.find_usual(elf, frame).into());
            }
        }
        self.find_usual(elf, frame)
    }

    fn find_usual(&self, elf: &Elf, frame: Frame) -> Way {
        let Frame { address, is_return_address, .. } = frame;
        let inside = address.wrapping_sub(is_return_address.into());
        let eh_frame = |address| self.eh_frame.as_ref()?.rule(address);
        let found = match eh_frame(inside) {
            Some((rule, function)) if function.contains(&address) => {
                return Way::Table(rule.into());
            }
            found => found.map(|found| found.0),
        };
        // musl's `.debug_frame` describes its trampoline and the start of its threads as ordinary
        // functions, so these come first.
        if processor::is_signal_return(elf, address) {
            return Way::SignalReturn;
        }
        if is_return_address
            && eh_frame(address).is_some_and(|(_, function)| function.start == address)
            && !processor::follows_call(elf, address)
        {
            return Way::CoroutineExit;
        }
        if let Some(rule) = found {
            return Way::Table(rule.into());
        }
        if let Some(frame) = self.go.as_ref().and_then(|go| go.frame(inside, is_return_address)) {
            return if elf.is_arm64() { go_way_on_arm64(frame) } else { go_way(frame) };
        }
        if elf.is_arm64() {
            return self.without_eh_frame(elf, frame);
        }
        if x86_64::starts_thread(elf, address) {
            return Way::Outermost;
        }
        if !is_return_address && elf.code(address.wrapping_sub(2)) == Some(x86_64::SYSCALL) {
            // A table can end at a system call: one that does not return, or glibc's clone.
            if let Some((rule, _)) =
                [1, 3].iter().find_map(|back| eh_frame(address.wrapping_sub(*back)))
            {
                return Way::Clone(Way::Table(rule.into()).into());
            }
            if x86_64::tells_threads_apart(elf, address) {
                return Way::Clone(self.without_eh_frame(elf, frame).into());
            }
        }
        self.without_eh_frame(elf, frame)
    }

    fn without_eh_frame(&self, elf: &Elf, frame: Frame) -> Way {
        let inside = frame.address.wrapping_sub(frame.is_return_address.into());
        if let Some((rule, _)) = self.debug_frame.as_ref().and_then(|cfi| cfi.rule(inside)) {
            return Way::Table(rule.into());
        }
        // In a Go of unknown layout, every function that makes a call has a frame pointer.
        if self.is_go && self.go.is_none() && frame.is_return_address {
            return Way::FramePointer;
        }
        if elf.is_arm64() {
            let rule = arm64::frame_layout(elf, frame.address, frame.is_return_address);
            return rule.map_or(Way::Unknown, |rule| Way::Guess(rule.into()));
        }
        match x86_64::frame_layout(elf, frame.address, frame.is_return_address) {
            Some(Layout::FramePointer) => Way::FramePointer,
            Some(Layout::Rule(rule)) => Way::Guess(rule.into()),
            None => Way::Unknown,
        }
    }
}

fn go_way(frame: GoFrame) -> Way {
    let sized = |size: u64, signal| {
        // Every frame with a size starts with its caller's frame pointer.
        let bp = if size > 0 { RegisterRule::Offset(-16) } else { RegisterRule::SameValue };
        let saved = vec![(Register::IP, RegisterRule::Offset(-8)), (Register::BP, bp)];
        let mut rule = Rule::new(X86_64, Register::SP, size as i64 + 8, saved);
        rule.signal = signal;
        Way::Table(rule.into())
    };
    match frame {
        GoFrame::Sized(size) => sized(size, false),
        GoFrame::Injected(size) => sized(size, true),
        GoFrame::Moved => Way::MovedStack,
        GoFrame::Switched => Way::OtherStack,
        GoFrame::Clone => Way::Clone(sized(0, false).into()),
        GoFrame::Outermost => Way::Outermost,
    }
}

/// A frame starts with its return address. A made-up call first pushes the link register.
fn go_way_on_arm64(frame: GoFrame) -> Way {
    let sized = |size: u64, is_made_up: bool| {
        let top = size as i64 + if is_made_up { 16 } else { 0 };
        let link = RegisterRule::Register(arm64::DWARF_LR);
        let ip = if size > 0 { RegisterRule::Offset(-top) } else { link };
        let mut saved = vec![(Register::IP, ip), (Register::BP, RegisterRule::Undefined)];
        saved.extend(is_made_up.then_some((arm64::LR, RegisterRule::Offset(-16))));
        let mut rule = Rule::new(Arm64, Register::SP, top, saved);
        rule.signal = is_made_up;
        Way::Table(rule.into())
    };
    match frame {
        GoFrame::Sized(size) => sized(size, false),
        GoFrame::Injected(size) => sized(size, true),
        GoFrame::Moved | GoFrame::Switched => Way::OtherStack,
        GoFrame::Clone => Way::Clone(sized(0, false).into()),
        GoFrame::Outermost => Way::Outermost,
    }
}
