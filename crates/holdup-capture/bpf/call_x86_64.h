// What the hooks on exits know about x86-64. funcs/bpf/sites.rs encodes the operands.
#pragma once

#include "call_sites.h"

#define RETURN_ADDRESS_SIZE 8
// A return pops its address, and on 32-bit x86 perhaps a word more.
#define POPPED 8
#define ALWAYS 16
#define REGISTERS (sizeof(struct pt_regs) / sizeof(u64))

// The condition is the low half of a conditional jump's opcode, whose lowest bit negates it.
GLOBAL int jump_is_taken(u64 flags, u32 condition)
{
	u32 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
	u32 overflow = flags >> 11 & 1, less = sign ^ overflow;
	u32 holding = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 | less << 6 |
		      (less | zero) << 7;
	return condition >= ALWAYS || (holding >> (condition >> 1) ^ condition) & 1;
}

// A register by its place in pt_regs. Any other number gives zero.
INLINE u64 register_value(u32 number)
{
	u64 value = 0, regs = number_from(user_registers(bpf_get_current_task_btf()));
	if (number < REGISTERS)
		bpf_probe_read_kernel(&value, sizeof(value), (u64 *)regs + number);
	return value;
}

GLOBAL u64 jump_target(struct site *site)
{
	if (!site)
		return 0;
	u64 target = register_value(site->base) + register_value(site->index) * site->scale + site->displacement;
	if (site->is_in_memory)
		bpf_probe_read_user(&target, sizeof(target), (void *)target);
	return target;
}

// The low half of the return address, at an entry or an exit.
INLINE u32 return_address_at(struct pt_regs *regs)
{
	u32 address = 0;
	bpf_probe_read_user(&address, sizeof(address), (void *)regs->sp);
	return address;
}

// Go's register ABI keeps the running goroutine here.
INLINE u64 goroutine_register(struct pt_regs *regs)
{
	return regs->r14;
}

// Go's assembly functions may use that register for something else, and then only this slot has it.
INLINE u64 goroutine_slot(struct task_struct *task)
{
	return thread_pointer(task) - sizeof(u64);
}
