//! Decoding x86 code, and which of its instructions the kernel can probe.

mod tables;

use std::ops::Range;

use gimli::CfaRule;
use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction as Decoded, Mnemonic, OpKind,
    Register as Named,
};

use super::instruction::{Condition, Doubt, Entry, Flow, Instruction, Operand};
use crate::Register;
use crate::elf::Elf;

/// The unwind rule where only the return address is on the stack.
pub(super) const FRAME_AT_ENTRY: CfaRule<usize> =
    CfaRule::RegisterAndOffset { register: gimli::X86_64::RSP, offset: 8 };

/// How far into a function its entry's probe may be.
const MAX_SKIPPED: u64 = 128;
/// How many instructions apart an address may be made and used, for the two to be connected.
const NEAR: usize = 10;

fn decode(elf: &Elf, address: u64, bytes: &[u8]) -> Vec<Decoded> {
    let bits = if elf.is_64() { 64 } else { 32 };
    Decoder::with_ip(bits, bytes, address, DecoderOptions::NONE).into_iter().collect()
}

/// The instructions of a piece of code, and the addresses that it takes.
pub(super) fn decode_piece(
    elf: &Elf,
    bytes: &[u8],
    extent: &Range<u64>,
) -> Result<(Vec<Instruction>, Vec<u64>), Doubt> {
    let all = decode(elf, extent.start, bytes);
    check_for_data(&all, extent)?;
    let mut instructions = Vec::with_capacity(all.len());
    for (index, one) in all.iter().enumerate() {
        instructions.push(Instruction {
            address: one.ip(),
            end: one.next_ip(),
            flow: flow(elf, &all, index, extent)?,
            can_be_probed: can_be_probed(one),
            is_emulated: is_emulated(one),
            is_quick: is_quick(one),
        });
    }
    let taken = all.iter().filter(|one| one.mnemonic() == Mnemonic::Lea);
    Ok((instructions, taken.filter_map(fixed_address).collect()))
}

/// The address of a memory operand, or of the array that it indexes, if no base register is in it.
fn fixed_address(one: &Decoded) -> Option<u64> {
    let is_fixed = one.is_ip_rel_memory_operand() || one.memory_base() == Named::None;
    let is_in_memory = one.op_kinds().any(|kind| kind == OpKind::Memory);
    (is_in_memory
        && is_fixed
        && one.segment_prefix() != Named::FS
        && one.segment_prefix() != Named::GS)
        .then(|| one.memory_displacement64())
}

/// Code is jumped to and data is read, so this tells a label's address from a table's.
fn is_read_soon(pointer: Named, code: &[Decoded]) -> bool {
    for one in code.iter().take(NEAR) {
        if one.memory_base() == pointer && !matches!(one.mnemonic(), Mnemonic::Nop | Mnemonic::Lea)
        {
            return true;
        }
        let is_set = matches!(one.mnemonic(), Mnemonic::Lea | Mnemonic::Mov)
            && one.op0_register() == pointer;
        if is_set
            || !matches!(one.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
        {
            break;
        }
    }
    false
}

fn check_for_data(all: &[Decoded], extent: &Range<u64>) -> Result<(), Doubt> {
    for (index, one) in all.iter().enumerate() {
        let inside = |address: &u64| *address > extent.start && *address < extent.end;
        let Some(address) = fixed_address(one).filter(inside) else { continue };
        let is_read = match one.mnemonic() {
            Mnemonic::Nop => continue,
            // With an index it is arithmetic, whose constant only looks like an address.
            Mnemonic::Lea if one.memory_index() != Named::None => continue,
            Mnemonic::Lea => is_read_soon(one.op0_register(), &all[index + 1..]),
            _ => true,
        };
        if is_read || all.binary_search_by_key(&address, Decoded::ip).is_err() {
            return Err(Doubt::HoldsData);
        }
    }
    Ok(())
}

/// The instruction that a jump inside the piece leads to. Locking code jumps past a lock prefix.
fn landing(all: &[Decoded], address: u64) -> Result<u64, Doubt> {
    let around = all[..all.partition_point(|one| one.ip() <= address)].last();
    let fits =
        |one: &&Decoded| one.ip() == address || one.has_lock_prefix() && one.ip() + 1 == address;
    around.filter(fits).map(Decoded::ip).ok_or(Doubt::Undecodable)
}

fn flow(elf: &Elf, all: &[Decoded], index: usize, extent: &Range<u64>) -> Result<Flow, Doubt> {
    let (one, before) = (&all[index], all[..index].last());
    let is_direct = matches!(one.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    let to = one.near_branch_target();
    Ok(match one.flow_control() {
        _ if one.is_invalid() => return Err(Doubt::Undecodable),
        _ if matches!(one.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) => Flow::Padding,
        _ if one.mnemonic() == Mnemonic::Hlt => Flow::Stop,
        FlowControl::Exception => Flow::Stop,
        // A call into its own middle, as in a retpoline, comes back in a way that only running it shows.
        FlowControl::Call
            if is_direct && to > extent.start && to < extent.end && to != one.next_ip() =>
        {
            return Err(Doubt::Undecodable);
        }
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt => {
            Flow::Call(is_direct.then_some(to))
        }
        FlowControl::Return if before.is_some_and(|b| b.mnemonic() == Mnemonic::Push) => {
            Flow::Unknown
        }
        FlowControl::Return if one.mnemonic() == Mnemonic::Ret => Flow::Return,
        _ if is_direct => Flow::Jump {
            to: if extent.contains(&to) { landing(all, to)? } else { to },
            condition: match one.is_jcc_short_or_near() {
                true => Condition(one.condition_code() as u16 - 1),
                false => Condition::ALWAYS,
            },
            may_go_on: one.flow_control() != FlowControl::UnconditionalBranch,
        },
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::IndirectBranch => match tables::cases_outside(elf, &all[..=index], extent) {
            Some(cases) => Flow::Table(cases),
            None => Flow::Computed {
                operand: operand(one),
                slot: fixed_address(one).filter(|_| one.memory_index() == Named::None),
                ends_epilogue: before.is_some_and(|before| {
                    matches!(before.mnemonic(), Mnemonic::Pop | Mnemonic::Leave)
                        || before.op0_register() == Named::RSP
                }),
            },
        },
        _ => Flow::Unknown,
    })
}

fn operand(jump: &Decoded) -> Operand {
    const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let register = |named: Named| match named {
        Named::RIP => Some(Register::IP.0),
        _ => DWARF_NUMBERS.get(named.number()).filter(|_| named.is_gpr()).copied(),
    };
    let is_in_memory = jump.op0_kind() == OpKind::Memory;
    // The decoder has added the instruction's address, and the hook adds the real one.
    let own = if jump.is_ip_rel_memory_operand() { jump.ip() } else { 0 };
    Operand {
        base: register(if is_in_memory { jump.memory_base() } else { jump.op0_register() }),
        index: register(jump.memory_index()),
        scale: jump.memory_index_scale() as u8,
        displacement: jump.memory_displacement64().wrapping_sub(own) as i32,
        is_in_memory,
    }
}

/// The kernel refuses lock and most segment prefixes. It goes by the opcode's last byte to choose
/// what it emulates, and so takes some AVX instructions for jumps and an exchange for a nop. Newer
/// kernels turn a long nop into a call, which writes to the stack.
fn can_be_probed(one: &Decoded) -> bool {
    let is_special = match one.flow_control() {
        FlowControl::Interrupt | FlowControl::Exception | FlowControl::XbeginXabortXend => true,
        FlowControl::Call => !one.is_call_near(),
        _ => one.is_privileged() || one.mnemonic() == Mnemonic::Xchg,
    };
    let is_long_nop = one.mnemonic() == Mnemonic::Nop && one.len() > 1;
    one.encoding() == EncodingKind::Legacy
        && matches!(one.segment_prefix(), Named::None | Named::FS | Named::GS)
        && !(is_special || is_long_nop || one.has_lock_prefix())
}

fn is_emulated(one: &Decoded) -> bool {
    let is_push = one.mnemonic() == Mnemonic::Push && one.op0_kind() == OpKind::Register;
    let is_jump = one.is_jcc_short_or_near() || one.is_jmp_short_or_near() || one.is_call_near();
    is_push || is_jump || one.mnemonic() == Mnemonic::Nop
}

/// Whether the next instruction follows it, with the same stack pointer.
fn only_goes_on(one: &Decoded) -> bool {
    let registers = [one.op0_register(), one.op1_register()];
    let moves_stack =
        one.is_stack_instruction() || registers.iter().any(|r| r.full_register() == Named::RSP);
    one.flow_control() == FlowControl::Next && !one.is_privileged() && !moves_stack
}

fn is_quick(one: &Decoded) -> bool {
    let has_memory = one.op_kinds().any(|kind| kind == OpKind::Memory);
    let is_near = !has_memory
        || matches!(one.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
        || matches!(one.memory_base(), Named::RSP | Named::RIP);
    only_goes_on(one) && is_near && !one.is_string_instruction() && !one.has_lock_prefix()
}

pub(super) fn entry(elf: &Elf, start: u64) -> Option<Entry> {
    let all = decode(elf, start, &elf.code_from(start, MAX_SKIPPED)?);
    for (index, one) in all.iter().enumerate() {
        // A push is cheaper to probe than the marker before it.
        let is_marker = one.mnemonic() == Mnemonic::Endbr64
            && all.get(index + 1).is_some_and(|next| next.mnemonic() == Mnemonic::Push);
        if can_be_probed(one) && !is_marker {
            return Some(Entry { address: one.ip(), is_emulated: is_emulated(one) });
        }
        if !only_goes_on(one) {
            break;
        }
    }
    None
}

/// The slot of the global offset table through which a stub of the PLT jumps.
pub(super) fn slot_of_stub(elf: &Elf, stub: u64) -> Option<u64> {
    let all = decode(elf, stub, &elf.code_from(stub, 16)?);
    let jump = all.iter().find(|one| one.flow_control() != FlowControl::Next)?;
    (jump.is_jmp_near_indirect() && elf.is_64()).then(|| fixed_address(jump))?
}

/// Bytes that may be an instruction which leads to an address or takes it.
pub(super) struct Reference {
    pub to: u64,
    /// The instruction's address, if it would be a call.
    pub call: Option<u64>,
}

/// Reads every byte as if a distance started there, which is much faster than decoding.
pub(super) fn references(address: u64, code: &[u8], mut found: impl FnMut(Reference)) {
    for (at, &[opcode, a, b, c, d]) in (address..).zip(code.array_windows()) {
        let to = (at + 5).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
        found(Reference { to, call: (opcode == 0xe8).then_some(at) });
        if matches!(opcode, 0x70..=0x7f | 0xeb) {
            found(Reference { to: (at + 2).wrapping_add_signed((a as i8).into()), call: None });
        }
    }
}
