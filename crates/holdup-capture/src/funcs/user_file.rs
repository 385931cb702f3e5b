//! What is to be probed in a program or library.

use std::collections::BTreeMap;
use std::fs::File;

use holdup_model::Name;
use holdup_symbols::{Condition, Operand, ReturnSite};

pub struct UserFile {
    pub name: Name,
    /// Held open, so that the probes go into the file whose symbols were read.
    pub file: File,
    /// There are none in a library that is only reached by tail calls.
    pub functions: Vec<UserFunction>,
    /// By file offset. Return probes need none.
    pub sites: BTreeMap<u64, Site>,
}

pub struct UserFunction {
    pub name: Name,
    /// Of its entry's probe, in the file.
    pub offset: u64,
    /// Whether the kernel emulates the instruction there, which decides what a hit costs.
    pub is_emulated: bool,
}

/// All that one probed instruction means. Functions are indices into their file's list.
#[derive(Clone, Copy, Debug, Default)]
pub struct Site {
    pub after_call: Option<ReturnSite>,
    /// It is a return site's `loop_entry`.
    pub bypasses_call: bool,
    pub entry: Option<SiteEntry>,
    pub exit: Option<SiteExit>,
    pub owner: Owner,
    pub is_go: bool,
}

impl Site {
    /// Whether a call can end here on an instruction that the kernel single-steps.
    pub(super) fn has_stepped_end(&self) -> bool {
        matches!(self.exit, Some(SiteExit::Return))
            || self.after_call.is_some_and(|site| !site.is_emulated)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SiteEntry {
    pub function: u32,
    /// How many of the function's bytes come before the probe.
    pub skipped: u8,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    OnlyCounted,
    ByExits,
    /// Every call returns to a probed instruction, so its own exits need no probes.
    ByCallers,
}

#[derive(Clone, Copy, Debug)]
pub enum SiteExit {
    Return,
    Jump(Condition, JumpTarget),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JumpTarget {
    OwnEntry,
    Profiled,
    /// Code whose exits are probed too.
    Followed,
    Computed(Operand),
    Unknown,
}

/// The profiled function whose own code an exit is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    Nobody,
    Function(u32),
    Several,
}
