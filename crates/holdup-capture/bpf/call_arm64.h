// What the hooks on exits know about arm64. funcs/bpf/sites.rs encodes the operands.
#pragma once

#include "call_sites.h"

// A call leaves its return address in a register, and the function saves that where it likes.
#define RETURN_ADDRESS_SIZE 0
#define POPPED 0
#define GENERAL_REGISTERS 31

// The parts of a condition on a register, as arm64/word.rs in holdup-symbols makes them.
#define ON_REGISTER 0x8000
#define ON_ONE_BIT 0x4000
#define IF_NOT_ZERO 0x2000
#define FIRST_ALWAYS 14

// The number after the general registers' gives zero, as it does in an instruction.
INLINE u64 register_value(u32 number)
{
	u64 value = 0, regs = number_from(user_registers(bpf_get_current_task_btf()));
	if (number < GENERAL_REGISTERS)
		bpf_probe_read_kernel(&value, sizeof(value), (u64 *)regs + number);
	return value;
}

// A condition on the flags is the instruction's own, whose lowest bit negates it.
GLOBAL int jump_is_taken(u64 flags, u32 condition)
{
	if (condition & ON_REGISTER) {
		u64 top = register_value(condition & 31) << (63 - (condition >> 5 & 63));
		return !(condition & ON_ONE_BIT ? top >> 63 : top) == !(condition & IF_NOT_ZERO);
	}
	u32 negative = flags >> 31 & 1, zero = flags >> 30 & 1, carry = flags >> 29 & 1, overflow = flags >> 28 & 1;
	u32 at_least = negative ^ overflow ^ 1;
	u32 holding = zero | carry << 1 | negative << 2 | overflow << 3 | (carry & ~zero) << 4 | at_least << 5 |
		      (at_least & ~zero) << 6;
	return condition >= FIRST_ALWAYS || (holding >> (condition >> 1) ^ condition) & 1;
}

GLOBAL u64 jump_target(struct site *site)
{
	return site ? register_value(site->base) : 0;
}

// The low half of the return address, at an entry or an exit.
INLINE u32 return_address_at(struct pt_regs *regs)
{
	return regs->x[30];
}

// Go keeps the running goroutine here, even in its assembly functions.
INLINE u64 goroutine_register(struct pt_regs *regs)
{
	return regs->x[28];
}

INLINE u64 goroutine_slot(struct task_struct *task)
{
	return 0;
}
