//! From registers and a copy of a stack to the addresses of its frames.
//!
//! Unwind tables decide where they exist. Elsewhere a file's code is read, and generated code is
//! crossed by its frame pointers. A stack counts as whole only if it ends in a frame that says it
//! has no caller, and no step on the way can have skipped one.

mod arm64;
mod hotspot;
mod machine;
mod table;
#[cfg(test)]
mod tests;

use holdup_model::{Gap, Processor};

use self::hotspot::JavaFrames;
use self::machine::{Machine, Stop, Value};
pub(crate) use self::table::Table;
use self::table::Way;
use crate::cfi::Rule;
use crate::elf::Elf;
use crate::hotspot::SharedJvm;
use crate::processor::{self, Register, Registers};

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
    pub processor: Processor,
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
    /// Four bytes outside the stack, which change when the code that was found is freed.
    Word(u64, u32),
    /// Something outside the stack could not be read, so the next try may come out better.
    Unrepeatable,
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

    /// The JVM whose code cache the address lies in.
    fn jvm(&mut self, _address: u64) -> Option<SharedJvm> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub address: u64,
    /// If so the frame is one byte earlier, inside the call, which may be its function's last instruction.
    pub is_return_address: bool,
    /// Neither a table nor a frame pointer that its callee is known to keep led to it.
    pub guessed: bool,
}

pub(crate) struct Walk {
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub gap: Option<Gap>,
    pub inputs: Vec<Input>,
    pub java: JavaFrames,
}

/// How far into a function without a frame the program counter is believed to be.
const MAX_LEAF: u64 = 512;

enum Step {
    Caller,
    /// The callee's instructions led to it.
    GuessedCaller,
    /// A frame pointer led to it that may be an outer function's.
    SomeCaller,
    /// The frame is the first instruction of the function that ends a coroutine.
    CoroutineExit,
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
    /// A frame record has led here, and on this processor that does not tell the stack pointer.
    sp_is_too_low: bool,
    may_have_skipped: bool,
    java: JavaFrames,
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
        sp_is_too_low: false,
        may_have_skipped: false,
        java: JavaFrames::default(),
    };
    let mut frames = Vec::new();
    let gap = match walker.run(&mut frames, options.max_frames) {
        Ok(()) => walker.may_have_skipped.then_some(Gap::Broken),
        Err(Stop::TooDeep | Stop::OtherStack) => Some(Gap::Cut),
        Err(Stop::NotCopied) if snapshot.memory.cut => Some(Gap::Cut),
        Err(Stop::NotCopied | Stop::NoWayUp) => Some(Gap::Broken),
    };
    walker.java.finish(&mut walker.machine.inputs);
    Walk { frames, gap, inputs: walker.machine.inputs, java: walker.java }
}

impl<S: AddressSpace> Walker<'_, S> {
    fn run(&mut self, frames: &mut Vec<Frame>, max_frames: usize) -> Result<(), Stop> {
        let address = self.machine.get(Register::IP)?;
        let mut frame = Frame { address, is_return_address: false, guessed: false };
        loop {
            if frames.len() >= max_frames {
                return Err(Stop::TooDeep);
            }
            let sp = self.machine.get(Register::SP)?;
            let step = match self.space.jvm(frame.address) {
                Some(jvm) => {
                    let place = (frames.len(), frame);
                    self.java.step(jvm, &mut self.machine, place).map(|()| Step::Caller)
                }
                None => self.step(frame),
            };
            let interrupted = matches!(step, Ok(Step::Interrupted));
            // A signal trampoline and a coroutine's exit are entered with no call before them.
            let is_entered = interrupted || matches!(step, Ok(Step::CoroutineExit));
            frames
                .push(Frame { is_return_address: frame.is_return_address && !is_entered, ..frame });
            let step = step?;
            if let Step::Outermost | Step::CoroutineExit = step {
                return Ok(());
            }
            let address = self.return_address()?;
            let guessed = matches!(step, Step::GuessedCaller | Step::SomeCaller);
            self.may_have_skipped |= matches!(step, Step::SomeCaller);
            // Runtimes that make their own stacks end them with a zero.
            if address == 0 && !guessed && self.machine.get(Register::BP)? == 0 {
                return Ok(());
            }
            // Only a frame that holds its return address in a register takes no room.
            let risen = self.machine.get(Register::SP)?
                >= sp.saturating_add(frame.is_return_address.into());
            frame = Frame { address, is_return_address: !interrupted, guessed };
            if !interrupted && (!risen || self.space.code(address.wrapping_sub(1)).is_none()) {
                return Err(Stop::NoWayUp);
            }
            if matches!(step, Step::SomeCaller) && !self.can_be_returned_to(address) {
                return Err(Stop::NoWayUp);
            }
        }
    }

    fn is_arm64(&self) -> bool {
        self.machine.processor() == Processor::Arm64
    }

    fn return_address(&mut self) -> Result<u64, Stop> {
        let address = self.machine.return_address()?;
        Ok(if self.is_arm64() { self.without_signature(address) } else { address })
    }

    fn step(&mut self, frame: Frame) -> Result<Step, Stop> {
        let back = u64::from(frame.is_return_address);
        let own = self.machine.processor();
        // Only the code says whether a function has saved the link register yet.
        let method =
            if self.is_arm64() && !frame.is_return_address { Method::Tables } else { self.method };
        let code = self.space.code(frame.address.wrapping_sub(back)).ok_or(Stop::NoWayUp)?;
        let address = code.address.wrapping_add(back);
        let way = match (code.elf, code.table, method) {
            (Some(elf), ..) if elf.processor() != Some(own) => return Err(Stop::NoWayUp),
            (Some(elf), Some(table), Method::Tables) => table.way(elf, Frame { address, ..frame }),
            (.., Method::Tables) if code.unreadable => return Err(Stop::NoWayUp),
            (Some(elf), ..) if processor::is_signal_return(elf, address) => Way::SignalReturn,
            (None, _, Method::Tables) => return self.leave_generated_code(frame),
            _ => return self.follow_frame_pointer(frame, Step::Caller),
        };
        self.go(way, frame)
    }

    fn go(&mut self, way: Way, frame: Frame) -> Result<Step, Stop> {
        match way {
            Way::Table(rule) if self.sp_is_too_low => self.apply_after_record(&rule, Step::Caller),
            Way::Table(rule) => self.apply(&rule, Step::Caller),
            Way::Guess(_) if self.is_at_initial_sp()? => Ok(Step::Outermost),
            Way::Guess(rule) if self.sp_is_too_low => {
                self.apply_after_record(&rule, Step::GuessedCaller)
            }
            Way::Guess(rule) => self.try_guess(&rule),
            Way::Clone(_) if self.machine.get(Register::AX)? == 0 => Ok(Step::Outermost),
            Way::Clone(way) => self.go(*way, frame),
            Way::FramePointer => self.leave_frame_record(Step::Caller),
            Way::MovedStack => self.leave_frame_record(Step::Caller).or(Err(Stop::OtherStack)),
            Way::Unknown => self.follow_frame_pointer(frame, Step::SomeCaller),
            // The kernel's frame record leads to the interrupted function's caller.
            Way::SignalReturn if self.sp_is_too_low => self.leave_frame_record(Step::SomeCaller),
            Way::SignalReturn => {
                let (sp, processor) = (self.machine.get(Register::SP)?, self.machine.processor());
                self.machine
                    .replace(|it| Value::Slot(sp.wrapping_add(it.in_signal_frame(processor))));
                Ok(Step::Interrupted)
            }
            Way::OtherStack => Err(Stop::OtherStack),
            Way::CoroutineExit => Ok(Step::CoroutineExit),
            Way::Outermost => Ok(Step::Outermost),
        }
    }

    fn apply(&mut self, rule: &Rule, caller: Step) -> Result<Step, Stop> {
        (self.in_chain, self.sp_is_too_low) = (false, false);
        Ok(match self.machine.apply(rule)? {
            false => Step::Outermost,
            true if rule.signal => Step::Interrupted,
            true => caller,
        })
    }

    /// A guess that leads to no return address gives way to the frame pointer.
    fn try_guess(&mut self, rule: &Rule) -> Result<Step, Stop> {
        let before = self.machine.values;
        let step = self.apply(rule, Step::GuessedCaller)?;
        let caller = self.return_address()?;
        if self.can_be_returned_to(caller) {
            return Ok(step);
        }
        self.machine.values = before;
        self.leave_frame_record(Step::SomeCaller)
    }

    /// The dynamic loader's entry point has no table.
    fn is_at_initial_sp(&mut self) -> Result<bool, Stop> {
        let sp = self.machine.get(Register::SP)?;
        Ok(self.initial_sp.is_some_and(|initial| sp.abs_diff(initial) < 16))
    }

    /// Generated code cannot be read, so it is taken to keep frame pointers unless the stack
    /// shows otherwise.
    fn leave_generated_code(&mut self, frame: Frame) -> Result<Step, Stop> {
        if self.is_arm64() && !frame.is_return_address {
            return self.leave_generated_leaf(frame);
        }
        let sp = self.machine.get(Register::SP)?;
        // A return address on top belongs to a function that has made no frame record.
        let is_frameless = !frame.is_return_address
            && self.machine.load(sp).is_ok_and(|top| self.can_be_returned_to(top));
        let step =
            self.leave_frame_record(if is_frameless { Step::SomeCaller } else { Step::Caller })?;
        if let Step::Caller = step {
            // Compiled code reaches generated code through a pointer, never by a direct call.
            let caller = self.return_address()?;
            if self.called_before(caller).is_some_and(|callee| self.has_table_at(callee)) {
                return Ok(Step::SomeCaller);
            }
        }
        Ok(step)
    }

    fn has_table_at(&mut self, address: u64) -> bool {
        let Some(Code { address, elf: Some(elf), table: Some(table), .. }) =
            self.space.code(address)
        else {
            return false;
        };
        let frame = Frame { address, is_return_address: false, guessed: false };
        matches!(table.way(elf, frame), Way::Table(_))
    }

    /// Code that cannot be read gets the benefit of the doubt.
    fn can_be_returned_to(&mut self, address: u64) -> bool {
        let Some(Code { address, elf, .. }) = self.space.code(address.wrapping_sub(1)) else {
            return false;
        };
        let address = address.wrapping_add(1);
        elf.is_none_or(|elf| {
            processor::follows_call(elf, address) || processor::is_signal_return(elf, address)
        })
    }

    /// For code that may or may not have a frame record. `caller` says how far one is trusted.
    fn follow_frame_pointer(&mut self, frame: Frame, caller: Step) -> Result<Step, Stop> {
        let sp = self.machine.get(Register::SP)?;
        if self.is_at_initial_sp()? {
            return Ok(Step::Outermost);
        }
        if !frame.is_return_address && !self.is_arm64() && self.is_frameless(frame.address, sp) {
            self.machine.set(Register::IP, Value::Slot(sp));
            self.machine.set(Register::SP, Value::Known(sp.wrapping_add(8)));
            return Ok(Step::GuessedCaller);
        }
        self.leave_frame_record(caller)
    }

    fn leave_frame_record(&mut self, caller: Step) -> Result<Step, Stop> {
        let (sp, bp) = (self.machine.get(Register::SP)?, self.machine.get(Register::BP)?);
        if bp == 0 && self.in_chain {
            return Ok(Step::Outermost);
        }
        if bp < sp || bp % 8 != 0 {
            return Err(Stop::NoWayUp);
        }
        (self.in_chain, self.sp_is_too_low) = (true, self.is_arm64());
        self.machine.replace(|register| match register {
            Register::BP => Value::Slot(bp),
            Register::IP => Value::Slot(bp.wrapping_add(8)),
            Register::SP => Value::Known(bp.wrapping_add(16)),
            _ => Value::Unknown,
        });
        Ok(caller)
    }

    /// Whether the top of the stack returns to a call of this very function, whose caller the frame
    /// pointer would skip.
    fn is_frameless(&mut self, ip: u64, sp: u64) -> bool {
        let Ok(top) = self.machine.load(sp) else { return false };
        self.called_before(top).is_some_and(|start| ip.wrapping_sub(start) < MAX_LEAF)
    }

    /// The target of the direct call that ends at a return address.
    fn called_before(&mut self, address: u64) -> Option<u64> {
        let code = self.space.code(address.wrapping_sub(1))?;
        let in_file = code.address.wrapping_add(1);
        Some(
            processor::called_before(code.elf?, in_file)?
                .wrapping_add(address.wrapping_sub(in_file)),
        )
    }
}
