//! From registers and a copy of a stack to the addresses of its frames.
//!
//! Unwind tables decide where they exist, frame pointers where they do not. A stack counts as
//! whole only if it ends in a frame that says it has no caller.

mod machine;
mod stubs;
#[cfg(test)]
mod tests;

use holdup_model::Gap;

use self::machine::{Machine, Stop, Value};
use self::stubs::StubFrame;
use crate::cfi::Table;
use crate::elf::Elf;
use crate::x86_64::{self, Register, Registers};

/// The pieces of a thread's memory that were copied.
#[derive(Default)]
pub struct Memory<'a> {
    /// Each with its address.
    pub pieces: Vec<(u64, &'a [u8])>,
    /// The stack goes on beyond the copy.
    pub cut: bool,
}

/// Return addresses that uretprobes have replaced with their trampoline's.
#[derive(Default)]
pub struct ReturnProbes {
    pub trampoline: u64,
    /// Each slot's address and what it held, innermost first.
    pub replaced: Vec<(u64, u64)>,
}

#[derive(Default)]
pub struct Snapshot<'a> {
    pub registers: Registers,
    pub memory: Memory<'a>,
    pub probes: ReturnProbes,
    /// The stack pointer with which the process started, if known.
    pub initial_sp: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Tables,
    FramePointers,
}

#[derive(Clone, Copy, Debug)]
pub struct UnwindOptions {
    pub method: Method,
    pub max_frames: usize,
}

impl Default for UnwindOptions {
    fn default() -> Self {
        Self { method: Method::Tables, max_frames: 512 }
    }
}

/// Something that the unwinder read, and what it found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Register(Register, u64),
    /// `None` if the word at the address was not in the copy.
    Slot(u64, Option<u64>),
}

/// What is known about the code at one address.
pub(crate) struct Code<'a> {
    /// As the module knows it.
    pub address: u64,
    pub elf: Option<&'a Elf>,
    pub table: Option<&'a mut Table>,
    /// A file that could not be opened, which probably has tables and no frame pointers.
    pub unreadable: bool,
}

pub(crate) trait AddressSpace {
    /// `None` if nothing executable is mapped there.
    fn code(&mut self, address: u64) -> Option<Code<'_>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub address: u64,
    /// If so the frame is one byte earlier, inside the call, which may be its function's last instruction.
    pub is_return_address: bool,
}

pub(crate) struct Walk {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub gap: Option<Gap>,
    pub inputs: Vec<Input>,
}

/// How far into a function without a frame the program counter is believed to be.
const MAX_LEAF: u64 = 512;

enum Step {
    Caller,
    /// The frame was a signal trampoline, and the next one was interrupted.
    Interrupted,
    Outermost,
}

struct Walker<'a, S> {
    space: &'a mut S,
    machine: Machine<'a>,
    method: Method,
    initial_sp: Option<u64>,
    /// Whether the frame pointer came from a frame record, so that zero means the chain's end.
    in_chain: bool,
}

pub(crate) fn walk(
    space: &mut impl AddressSpace,
    snapshot: &Snapshot<'_>,
    options: UnwindOptions,
) -> Walk {
    let machine = Machine::new(snapshot);
    let mut walker = Walker {
        space,
        machine,
        method: options.method,
        initial_sp: snapshot.initial_sp,
        in_chain: false,
    };
    let mut frames = Vec::new();
    let gap = match walker.run(&mut frames, options.max_frames) {
        Ok(()) => None,
        Err(Stop::TooDeep) => Some(Gap::Cut),
        Err(Stop::NotCopied) if snapshot.memory.cut => Some(Gap::Cut),
        Err(Stop::NotCopied | Stop::NoWayUp) => Some(Gap::Broken),
    };
    Walk { frames, gap, inputs: walker.machine.inputs }
}

impl<S: AddressSpace> Walker<'_, S> {
    fn run(&mut self, frames: &mut Vec<Frame>, max_frames: usize) -> Result<(), Stop> {
        let mut frame =
            Frame { address: self.machine.get(Register::IP)?, is_return_address: false };
        loop {
            if frames.len() >= max_frames {
                return Err(Stop::TooDeep);
            }
            let sp = self.machine.get(Register::SP)?;
            let step = self.step(frame);
            let interrupted = matches!(step, Ok(Step::Interrupted));
            // The kernel enters a signal trampoline at its start, with no call before it.
            frames.push(Frame {
                is_return_address: frame.is_return_address && !interrupted,
                ..frame
            });
            if let Step::Outermost = step? {
                return Ok(());
            }
            let address = self.machine.return_address()?;
            // Runtimes that make their own stacks end them with a zero.
            if address == 0 && self.in_chain && self.machine.get(Register::BP)? == 0 {
                return Ok(());
            }
            // Only a frame that holds its return address in a register takes no room.
            let risen = self.machine.get(Register::SP)?
                >= sp.saturating_add(frame.is_return_address.into());
            frame = Frame { address, is_return_address: !interrupted };
            if !interrupted && (!risen || self.space.code(address.wrapping_sub(1)).is_none()) {
                return Err(Stop::NoWayUp);
            }
        }
    }

    fn step(&mut self, frame: Frame) -> Result<Step, Stop> {
        let back = u64::from(frame.is_return_address);
        let mut code = self.space.code(frame.address.wrapping_sub(back)).ok_or(Stop::NoWayUp)?;
        let exact = code.address.wrapping_add(back);
        if let Some(table) = code.table.as_mut().filter(|_| self.method == Method::Tables) {
            let mut rule = table.rule(code.address);
            // A table can end at a system call: one that does not return, or glibc's clone, which returns twice.
            if rule.is_none()
                && !frame.is_return_address
                && code.elf.and_then(|elf| elf.code(exact.wrapping_sub(2))) == Some(x86_64::SYSCALL)
            {
                if self.machine.get(Register::AX)? == 0 {
                    return Ok(Step::Outermost);
                }
                rule =
                    table.rule(exact.wrapping_sub(1)).or_else(|| table.rule(exact.wrapping_sub(3)));
            }
            if let Some(rule) = rule {
                self.in_chain = false;
                return Ok(match self.machine.apply(&rule, table)? {
                    false => Step::Outermost,
                    true if rule.signal => Step::Interrupted,
                    true => Step::Caller,
                });
            }
            let stub = code.elf.filter(|_| !frame.is_return_address);
            if let Some(stub) = stub.and_then(|elf| stubs::frame_at(elf, exact)) {
                return self.leave_stub(stub);
            }
        }
        if code.unreadable && self.method == Method::Tables {
            return Err(Stop::NoWayUp);
        }
        if code.elf.and_then(|elf| elf.code(exact)) == Some(x86_64::SIGNAL_RETURN) {
            let sp = self.machine.get(Register::SP)?;
            self.machine
                .replace(|register| Value::Slot(sp.wrapping_add(register.in_signal_frame())));
            return Ok(Step::Interrupted);
        }
        self.follow_frame_pointer(frame)
    }

    fn leave_stub(&mut self, stub: StubFrame) -> Result<Step, Stop> {
        let sp = self.machine.get(Register::SP)?;
        if let Some(above) = stub.frame_pointer {
            self.machine.set(Register::BP, Value::Slot(sp.wrapping_add(above)));
        }
        let slot = sp.wrapping_add(stub.return_address);
        self.machine.set(Register::IP, Value::Slot(slot));
        self.machine.set(Register::SP, Value::Known(slot.wrapping_add(8)));
        Ok(Step::Caller)
    }

    fn follow_frame_pointer(&mut self, frame: Frame) -> Result<Step, Stop> {
        let sp = self.machine.get(Register::SP)?;
        // The dynamic loader's entry point has no table.
        if self.initial_sp.is_some_and(|initial| sp.abs_diff(initial) < 16) {
            return Ok(Step::Outermost);
        }
        if !frame.is_return_address && self.is_frameless(frame.address, sp) {
            self.machine.set(Register::IP, Value::Slot(sp));
            self.machine.set(Register::SP, Value::Known(sp.wrapping_add(8)));
            return Ok(Step::Caller);
        }
        let bp = self.machine.get(Register::BP)?;
        if bp == 0 && self.in_chain {
            return Ok(Step::Outermost);
        }
        if bp < sp || bp % 8 != 0 {
            return Err(Stop::NoWayUp);
        }
        self.in_chain = true;
        self.machine.replace(|register| match register {
            Register::BP => Value::Slot(bp),
            Register::IP => Value::Slot(bp.wrapping_add(8)),
            Register::SP => Value::Known(bp.wrapping_add(16)),
            _ => Value::Unknown,
        });
        Ok(Step::Caller)
    }

    /// Whether the top of the stack returns to a call of this very function. Go's system call
    /// wrappers are like that, and the frame pointer would skip their caller.
    fn is_frameless(&mut self, ip: u64, sp: u64) -> bool {
        let Ok(top) = self.machine.load(sp) else { return false };
        let call =
            self.space.code(top.wrapping_sub(5)).and_then(|code| code.elf?.code(code.address));
        call.and_then(|call| x86_64::call_target(call, top))
            .is_some_and(|start| ip.wrapping_sub(start) < MAX_LEAF)
    }
}
