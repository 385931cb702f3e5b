//! One step up from a frame in HotSpot's code cache.
//!
//! A compiled frame's size follows from its address, and an interpreted frame has a frame pointer.
//! Compiled code may keep anything in that register, so a return address counts only at a call,
//! and an interpreted frame only if its bytecode lies in its method.

mod x86_64;

use holdup_model::{JAVA_METHODS, JVM_STUBS, Location, Module, Stacks, Symbol};

use self::x86_64::{BX, BYTECODE, Built, CALLER_SP, CALLING_SP, Leaving, METHOD, R13};
use super::machine::{Machine, Stop, Value};
use super::{Frame, Input};
use crate::Register;
use crate::hotspot::{Blob, Compiled, Jvm, Kind, SharedJvm};

/// A method has at most 65,535 words of arguments and variables.
const MAX_LOCALS: u64 = 8 << 16;
/// Stubs that only pass a call on, and make no frame.
const FRAMELESS: [&str; 5] = [
    "vtable chunks",
    "InlineCacheBuffer",
    "MethodHandles adapters",
    "native signature handlers",
    ADAPTERS,
];
/// They move arguments between the interpreter's places and compiled code's.
const ADAPTERS: &str = "I2C/C2I adapters";
/// It runs a virtual thread, whose frames are copied in below its own at a varying distance.
const ENTERS_CONTINUATION: &str = "jdk.internal.vm.Continuation.enterSpecial";

/// The names of one frame on the stack.
pub(crate) struct Named {
    module: &'static str,
    /// Outermost first.
    symbols: Vec<Symbol>,
}

impl Named {
    fn methods(symbols: Vec<Symbol>) -> Self {
        Self { module: JAVA_METHODS, symbols }
    }

    fn stub(name: &str) -> Self {
        let symbol = Symbol { function: format!("[{name}]").into(), ..Symbol::default() };
        Self { module: JVM_STUBS, symbols: vec![symbol] }
    }

    /// An inlined method is a location of its own, so that a stack stays the same when it is compiled.
    pub fn locations(self, stacks: &mut Stacks) -> impl Iterator<Item = Location> + use<> {
        let module = Some(stacks.add_module(Module { path: self.module.into(), build_id: None }));
        let location = move |it| Location { module, symbols: vec![it], ..Location::default() };
        self.symbols.into_iter().map(location)
    }
}

/// The Java frames of one stack.
#[derive(Default)]
pub(crate) struct JavaFrames {
    jvm: Option<SharedJvm>,
    /// Each with its place among the stack's frames, in order.
    named: Vec<(usize, Named)>,
    /// What could not be read may be readable next time.
    has_failed: bool,
}

impl JavaFrames {
    /// Names the frame at this place in the stack, and moves to its caller.
    pub(super) fn step(
        &mut self,
        jvm: SharedJvm,
        machine: &mut Machine<'_>,
        (place, frame): (usize, Frame),
    ) -> Result<(), Stop> {
        let mut jvm = self.jvm.insert(jvm).lock();
        let mut step = Step { jvm: &mut jvm, machine, named: None };
        let result = step.up(frame);
        self.named.extend(step.named.map(|named| (place, named)));
        self.has_failed |= matches!(result, Err(Stop::NoWayUp));
        result
    }

    /// Adds what the names rest on. It comes last, so that the hook reads the stack in one sweep.
    pub(super) fn finish(&self, inputs: &mut Vec<Input>) {
        let witnesses = self.jvm.iter().flat_map(|jvm| jvm.lock().end_stack());
        inputs.extend(witnesses.map(|witness| Input::Word(witness.address, witness.value)));
        inputs.extend(self.has_failed.then_some(Input::Unrepeatable));
    }

    /// Places are asked for from the outermost on.
    pub fn take(&mut self, place: usize) -> Option<Named> {
        self.named.pop_if(|named| named.0 == place).map(|named| named.1)
    }
}

struct Step<'a, 'b> {
    jvm: &'a mut Jvm,
    machine: &'a mut Machine<'b>,
    named: Option<Named>,
}

fn require(condition: bool) -> Result<(), Stop> {
    condition.then_some(()).ok_or(Stop::NoWayUp)
}

fn follows_call(blob: &Blob, address: u64) -> bool {
    x86_64::ends_with_call(blob.code(address.wrapping_sub(5)))
}

impl Step<'_, '_> {
    fn up(&mut self, frame: Frame) -> Result<(), Stop> {
        let inside = frame.address.wrapping_sub(frame.is_return_address.into());
        let blob = self.jvm.blob(inside).ok_or(Stop::NoWayUp)?;
        let sp = self.machine.get(Register::SP)?;
        match &blob.kind {
            Kind::Interpreter if frame.is_return_address => self.interpreted(sp, None),
            Kind::Interpreter => self.interrupted_interpreter(&blob, frame.address, sp),
            Kind::Compiled(compiled) => self.compiled(&blob, compiled, frame, sp),
            Kind::Stub(name) => self.stub(&blob, name.as_str(), frame, sp),
        }
    }

    /// Java code saves no register but the frame pointer.
    fn return_to(&mut self, ip: Value, sp: u64, bp: Option<Value>) -> Result<(), Stop> {
        self.machine.set(Register::IP, ip);
        self.machine.set(Register::SP, Value::Known(sp));
        bp.into_iter().for_each(|bp| self.machine.set(Register::BP, bp));
        for register in (0..Register::COUNT as u8).map(Register) {
            if ![Register::IP, Register::SP, Register::BP].contains(&register) {
                self.machine.set(register, Value::Unknown);
            }
        }
        Ok(())
    }

    /// `bp` is the address of the saved frame pointer, which has the return address above it.
    fn leave(&mut self, bp: u64, caller_sp: u64) -> Result<(), Stop> {
        self.return_to(Value::Slot(bp.wrapping_add(8)), caller_sp, Some(Value::Slot(bp)))
    }

    fn leave_built(&mut self, built: Built, sp: u64, frame_size: u64) -> Result<(), Stop> {
        let size = match built {
            Built::Nothing => 8,
            Built::FramePointer => 16,
            Built::Room | Built::Whole => frame_size,
            Built::WholeAndWord => frame_size + 8,
        };
        let top = sp.wrapping_add(size);
        let is_saved = !matches!(built, Built::Nothing | Built::Room);
        let bp = is_saved.then_some(Value::Slot(top.wrapping_sub(16)));
        self.return_to(Value::Slot(top.wrapping_sub(8)), top, bp)
    }

    fn frame_pointer(&mut self, sp: u64) -> Result<u64, Stop> {
        let bp = self.machine.get(Register::BP)?;
        require(bp >= sp && bp % 8 == 0).map(|()| bp)
    }

    /// The interpreter pushes its return addresses itself, so those follow no call.
    fn is_return_address(&mut self, address: u64) -> bool {
        let blob = self.jvm.blob(address.wrapping_sub(1));
        blob.is_some_and(|it| matches!(it.kind, Kind::Interpreter) || follows_call(&it, address))
    }

    /// An innermost frame has its present bytecode in a register, and an older one in its slot.
    fn interpreted(&mut self, sp: u64, in_register: Option<u64>) -> Result<(), Stop> {
        let bp = self.frame_pointer(sp)?;
        let address = match bp - sp {
            METHOD.. => self.machine.load(bp - METHOD)?,
            _ => self.machine.get(BX)?,
        };
        let method = self.jvm.method(address).ok_or(Stop::NoWayUp)?;
        let bytecode = match in_register.filter(|it| method.bytecodes.contains(it)) {
            _ if method.bytecodes.is_empty() => None,
            Some(bytecode) => Some(bytecode),
            None if bp - sp < BYTECODE && in_register.is_some() => Some(method.bytecodes.start),
            None => Some(self.machine.load(bp.wrapping_sub(BYTECODE))?),
        };
        require(bytecode.is_none_or(|bytecode| method.bytecodes.contains(&bytecode)))?;
        let index = bytecode.map(|bytecode| (bytecode - method.bytecodes.start) as u32);
        self.named = Some(Named::methods(vec![method.symbol(index)]));
        let caller_sp = self.machine.load(bp.wrapping_sub(CALLER_SP))?;
        self.leave(bp, caller_sp)
    }

    fn interrupted_interpreter(&mut self, blob: &Blob, ip: u64, sp: u64) -> Result<(), Stop> {
        self.named = Some(Named::stub("Interpreter"));
        let r13 = self.machine.get(R13)?;
        if let Some(leaving) = x86_64::leaving(blob.code(ip.wrapping_sub(1))) {
            let caller_sp = self.machine.get(BX)?;
            let ip = match leaving {
                Leaving::OnStack => Value::Slot(sp),
                Leaving::InR13 => Value::Known(r13),
            };
            return self.return_to(ip, caller_sp, None);
        }
        if r13.wrapping_sub(sp) < MAX_LOCALS && self.entering(sp, r13)? {
            return Ok(());
        }
        // A frame that is in the middle of a call is somebody else's, unless the call is just
        // beginning or ending.
        let bp = self.frame_pointer(sp)?;
        if bp - sp >= CALLING_SP {
            let calling_sp = self.machine.load(bp - CALLING_SP)?;
            let has_returned = blob.contains(r13);
            require(calling_sp == 0 || calling_sp.abs_diff(sp) <= 16 || has_returned)?;
        }
        self.interpreted(sp, Some(r13))
    }

    /// Leaves a method that has no frame yet, if its return address is in one of the places that it
    /// passes through.
    fn entering(&mut self, sp: u64, caller_sp: u64) -> Result<bool, Stop> {
        let bp = self.machine.get(Register::BP)?;
        if bp.wrapping_sub(sp) <= CALLING_SP && bp < caller_sp {
            return self.leave(bp, caller_sp).map(|()| true);
        }
        let top = self.machine.load(sp)?;
        let address = match top {
            _ if top == bp => self.machine.load(sp.wrapping_add(8))?,
            _ if self.is_return_address(top) => top,
            _ => self.machine.get(Register::AX)?,
        };
        if !self.is_return_address(address) {
            return Ok(false);
        }
        self.return_to(Value::Known(address), caller_sp, None).map(|()| true)
    }

    fn compiled(&mut self, blob: &Blob, code: &Compiled, at: Frame, sp: u64) -> Result<(), Stop> {
        let mut ip = at.address;
        if at.is_return_address {
            if code.deopt_handlers.contains(&ip) {
                ip = self.machine.load(sp.wrapping_add(code.original_pc))?;
            }
            require(code.describes(ip) || follows_call(blob, ip))?;
        }
        let inside = ip.wrapping_sub(at.is_return_address.into());
        let symbols = self.jvm.symbols(blob, code, inside).ok_or(Stop::NoWayUp)?;
        let enters_continuation = symbols[0].function.as_str() == ENTERS_CONTINUATION;
        self.named = Some(Named::methods(symbols));
        if enters_continuation && at.is_return_address {
            let bp = self.frame_pointer(sp)?;
            return self.leave(bp, bp.wrapping_add(16));
        }
        let reserved = ip.wrapping_sub(x86_64::RESERVE_LENGTH);
        let built = match () {
            _ if at.is_return_address => Built::Whole,
            // The JVM's own methods that link a method handle's call have no frame.
            _ if ip <= code.verified_entry || blob.frame_size == 0 => Built::Nothing,
            _ if x86_64::saves_frame_pointer_next(blob.code(reserved)) => Built::Room,
            _ => x86_64::built(blob.code(ip), blob.frame_size),
        };
        self.leave_built(built, sp, blob.frame_size)
    }

    fn stub(&mut self, blob: &Blob, name: &str, at: Frame, sp: u64) -> Result<(), Stop> {
        // A virtual thread's frames that are still in the heap lie behind a return to a stub's start.
        require(!at.is_return_address || follows_call(blob, at.address))?;
        // The stubs' blobs are numbered, and the numbers mean nothing to a user.
        self.named = Some(Named::stub(name.split(" (").next().unwrap_or(name)));
        let built = match at.is_return_address {
            true => Built::Whole,
            false if FRAMELESS.contains(&name) => Built::Nothing,
            false => x86_64::built(blob.code(at.address), blob.frame_size),
        };
        if name == ADAPTERS && !at.is_return_address {
            let r13 = self.machine.get(R13)?;
            if r13.wrapping_sub(sp) < MAX_LOCALS && self.entering(sp, r13)? {
                return Ok(());
            }
        }
        if blob.frame_size > 0 || matches!(built, Built::Nothing | Built::FramePointer) {
            return self.leave_built(built, sp, blob.frame_size);
        }
        // If the stub has not set the frame pointer, that belongs to some frame further out.
        let bp = self.frame_pointer(sp)?;
        let address = self.machine.load(bp.wrapping_add(8))?;
        let caller = self.jvm.blob(address.wrapping_sub(1));
        require(caller.map_or(at.is_return_address, |caller| follows_call(&caller, address)))?;
        self.leave(bp, bp.wrapping_add(16))
    }
}
