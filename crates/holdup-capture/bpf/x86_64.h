// What the hooks know about x86-64. arm64.h has the same names, and no other file may name a
// register but `ip` and `sp`, or give a system call by its number.
#pragma once

#include <asm/unistd_64.h>

struct pt_regs {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

// What the context of a perf event starts with.
struct sampled_registers {
	struct pt_regs regs;
};

// Leaf functions keep data this far below the stack pointer.
#define RED_ZONE 128
// The bits of a return address that are not a signature.
#define ADDRESS_BITS (~0ull)
#define HAS_KERNEL_MEMOS true
// In how many stretches of the kernel's code the entries of interrupts lie.
#define IRQ_ENTRY_RANGES 1
#define EXIT_GROUP_32_BIT 252
#define TS_COMPAT 2

INLINE bool was_in_user_code(struct sampled_registers *sampled)
{
	return sampled->regs.cs & 3;
}

// Whether the system call in progress came through the 32-bit entry, whose numbers differ.
INLINE bool in_32_bit_call(struct task_struct *task)
{
	return task->thread_info.status & TS_COMPAT;
}

// Negative if the kernel was entered in another way.
INLINE s64 call_number(struct pt_regs *regs)
{
	return regs->orig_ax;
}

INLINE bool awaits_result(struct pt_regs *regs)
{
	return regs->ax == -ENOSYS;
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

// Never reused, unlike a pid or the mm's address, and new at every exec.
INLINE u64 address_space_id(struct mm_struct *mm)
{
	return mm->context.ctx_id;
}

// The same, for uses that cannot bear a change during the address space's life.
INLINE u64 lasting_address_space_id(struct task_struct *task)
{
	return address_space_id(task->mm);
}

// glibc and musl put a thread's control block right above its stack.
INLINE u64 thread_pointer(struct task_struct *task)
{
	return task->thread.fsbase;
}

INLINE bool is_in_control_block(struct task_struct *task, u64 address)
{
	return address - thread_pointer(task) < PAGE_SIZE;
}

// What it takes to recognise a thread's `pthread_t`.
struct pthread_marks {
	u64 pointer;
};

INLINE struct pthread_marks pthread_marks(struct task_struct *task)
{
	return (struct pthread_marks){ thread_pointer(task) };
}

INLINE bool is_pthread(struct pthread_marks marks, u64 id)
{
	return id == marks.pointer;
}
