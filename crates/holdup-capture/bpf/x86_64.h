// What the hooks know about the processor.
#pragma once

#include <asm/unistd_64.h>

struct pt_regs {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

// Leaf functions keep data this far below the stack pointer.
#define RED_ZONE 128
#define TS_COMPAT 2
#define PROT_EXEC 4
#define MAP_ANONYMOUS 0x20
#define SHM_EXEC 0100000

enum {
	SYS_mmap = 9,
	SYS_mprotect = 10,
	SYS_shmat = 30,
	SYS_execve = 59,
	SYS_exit = 60,
	SYS_exit_group = 231,
	SYS_execveat = 322,
	SYS_pkey_mprotect = 329,
};

INLINE struct pt_regs *user_registers(struct task_struct *task)
{
	return (struct pt_regs *)bpf_task_pt_regs(task);
}

// Whether the system call in progress came through the 32-bit entry, whose numbers differ.
INLINE bool in_32_bit_call(struct task_struct *task)
{
	return task->thread_info.status & TS_COMPAT;
}

// Never reused, unlike a pid or the mm's address, and new at every exec.
INLINE u64 address_space_id(struct mm_struct *mm)
{
	return mm->context.ctx_id;
}

// glibc and musl put a thread's control block right above its stack.
INLINE u64 thread_pointer(struct task_struct *task)
{
	return task->thread.fsbase;
}

// The last word of an interrupt's stack holds the stack pointer that it was entered with.
INLINE u64 irq_stack_link(u64 top)
{
	return top - 8;
}

enum mapping_call { MAPS_NO_FILE, MAPS_FILE, MAPS_FILE_AS_CODE, MAKES_CODE };

INLINE enum mapping_call mapping_call(struct pt_regs *regs, long call)
{
	if (call == SYS_mmap && !(regs->r10 & MAP_ANONYMOUS))
		return regs->dx & PROT_EXEC ? MAPS_FILE_AS_CODE : MAPS_FILE;
	if (call == SYS_mprotect || call == SYS_pkey_mprotect)
		return regs->dx & PROT_EXEC ? MAKES_CODE : MAPS_NO_FILE;
	return call == SYS_shmat && regs->dx & SHM_EXEC ? MAPS_FILE_AS_CODE : MAPS_NO_FILE;
}

// The calls that take the caller's stack away before they are over.
INLINE bool ends_address_space(long call)
{
	return call == SYS_exit_group || call == SYS_exit || call == SYS_execve || call == SYS_execveat;
}

INLINE bool never_returns(u32 call, bool is_32_bit)
{
	return is_32_bit ? call == 1 || call == 252 : call == SYS_exit || call == SYS_exit_group;
}

// Negative if the kernel was entered in another way.
INLINE s64 call_number(struct pt_regs *regs)
{
	return regs->orig_ax;
}

// Of a 64-bit call, from 0. The index must be a constant.
INLINE u64 call_argument(struct pt_regs *regs, int index)
{
	return index == 0 ? regs->di : index == 1 ? regs->si : index == 2 ? regs->dx :
	       index == 3 ? regs->r10 : index == 4 ? regs->r8 : regs->r9;
}

INLINE void read_arguments(struct pt_regs *regs, bool is_32_bit, u64 arguments[6])
{
	// Each load is pinned to its register: the verifier refuses a pointer that is chosen first.
	volatile struct pt_regs *from = regs;
	u64 bx = from->bx, cx = from->cx, dx = from->dx, si = from->si, di = from->di, bp = from->bp;
	u64 r10 = from->r10, r8 = from->r8, r9 = from->r9;
	arguments[0] = is_32_bit ? (u32)bx : di;
	arguments[1] = is_32_bit ? (u32)cx : si;
	arguments[2] = is_32_bit ? (u32)dx : dx;
	arguments[3] = is_32_bit ? (u32)si : r10;
	arguments[4] = is_32_bit ? (u32)di : r8;
	arguments[5] = is_32_bit ? (u32)bp : r9;
}
