//! The steps that differ on arm64.
//!
//! A return address is in the link register until its function saves it, and may be signed. A frame
//! record can lie anywhere in its frame, so it gives only a lower bound on the caller's stack pointer.

use gimli::{CfaRule, RegisterRule};

use super::machine::{Stop, Value};
use super::{AddressSpace, Frame, MAX_LEAF, Step, Walker};
use crate::Register;
use crate::arm64::{ADDRESS_WIDTHS, LR};
use crate::cfi::Rule;

impl<S: AddressSpace> Walker<'_, S> {
    /// Nothing is mapped above the kernel's width, so the widest reading that finds code is right.
    pub(super) fn without_signature(&mut self, address: u64) -> u64 {
        let readings = ADDRESS_WIDTHS.map(|width| address % (1 << width));
        let is_code = |&address: &u64| self.space.code(address.wrapping_sub(1)).is_some();
        readings.into_iter().find(is_code).unwrap_or(readings[0])
    }

    /// For a frame that a frame record has led to. Its own record, if it has one, says where it is.
    pub(super) fn apply_after_record(&mut self, rule: &Rule, caller: Step) -> Result<Step, Stop> {
        let offset_of = |wanted| {
            rule.saved.iter().find_map(|(register, how)| match how {
                RegisterRule::Offset(offset) if *register == wanted => Some(*offset),
                _ => None,
            })
        };
        let (&CfaRule::RegisterAndOffset { register: gimli::AArch64::SP, offset: size }, Some(ip)) =
            (&rule.cfa, offset_of(Register::IP))
        else {
            return self.apply(rule, caller);
        };
        let least = self.machine.get(Register::SP)?;
        let (sp, caller) = match offset_of(Register::BP).filter(|&bp| bp.wrapping_add(8) == ip) {
            Some(record) => {
                let bp = self.machine.get(Register::BP)?;
                (bp.wrapping_sub(record as u64).wrapping_sub(size as u64), caller)
            }
            // Most code generators put the record at the top of the frame.
            None => (least, Step::GuessedCaller),
        };
        self.machine.set(Register::SP, Value::Known(sp));
        let step = self.apply(rule, caller)?;
        let address = self.return_address()?;
        if sp >= least && self.can_be_returned_to(address) { Ok(step) } else { Err(Stop::NoWayUp) }
    }

    /// For an interrupted frame in generated code, which may not have saved the link register yet.
    pub(super) fn leave_generated_leaf(&mut self, frame: Frame) -> Result<Step, Stop> {
        let link = self.machine.get(LR)?;
        let link = self.without_signature(link);
        let bp = self.machine.get(Register::BP)?;
        let saved = self.machine.load(bp.wrapping_add(8)).ok();
        if saved.is_some_and(|saved| self.without_signature(saved) == link) {
            return self.leave_frame_record(Step::Caller);
        }
        // A call that this code has made leaves an address in this code, never one in a file.
        if self.space.code(link.wrapping_sub(1)).is_some_and(|code| code.elf.is_some()) {
            self.machine.set(Register::IP, Value::Known(link));
            self.machine.set(LR, Value::Unknown);
            return Ok(Step::GuessedCaller);
        }
        let is_own = frame.address.wrapping_sub(link) < MAX_LEAF;
        self.leave_frame_record(if is_own { Step::Caller } else { Step::SomeCaller })
    }
}
