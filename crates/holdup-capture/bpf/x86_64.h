// What the hooks know about the processor.
#pragma once

struct pt_regs {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

// Leaf functions keep data this far below the stack pointer.
#define RED_ZONE 128
#define TS_COMPAT 2
#define PROT_EXEC 4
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

INLINE bool maps_code(struct pt_regs *regs, long call)
{
	if (call == SYS_mmap || call == SYS_mprotect || call == SYS_pkey_mprotect)
		return regs->dx & PROT_EXEC;
	return call == SYS_shmat && (regs->dx & SHM_EXEC);
}

// The calls that take the caller's stack away before they are over.
INLINE bool ends_address_space(long call)
{
	return call == SYS_exit_group || call == SYS_exit || call == SYS_execve || call == SYS_execveat;
}
