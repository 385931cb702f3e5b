// What the hooks know about arm64. x86_64.h says what each name is for.
#pragma once

// The header of the numbers asks the compiler's target for this, and BPF is not one that it knows.
#undef __BITS_PER_LONG
#define __BITS_PER_LONG 64
#include <asm-generic/unistd.h>

// The kernel's goes on with fields that differ from version to version.
struct pt_regs {
	u64 x[31], sp, ip, flags, orig_x0;
	s32 syscallno;
	u32 unused;
};

struct sampled_registers {
	u64 x[31], sp, ip, flags;
};

#define RED_ZONE 0
// A signature depends on the stack pointer, so with it no two threads could share a memo.
#define ADDRESS_BITS ((1ull << 48) - 1)
// The kernel follows frame pointers here, which reads no more than a memo would.
#define HAS_KERNEL_MEMOS false
#define IRQ_ENTRY_RANGES 2
#define EXIT_GROUP_32_BIT 248
#define MODE_32_BIT 0x10
#define MODE_LEVEL 0xf

INLINE bool was_in_user_code(struct sampled_registers *sampled)
{
	return !(sampled->flags & MODE_LEVEL);
}

INLINE bool in_32_bit_call(struct task_struct *task)
{
	return user_registers(task)->flags & MODE_32_BIT;
}

INLINE s64 call_number(struct pt_regs *regs)
{
	return regs->syscallno;
}

// The result takes the first argument's place.
INLINE bool awaits_result(struct pt_regs *regs)
{
	return regs->syscallno >= 0 && regs->x[0] == regs->orig_x0;
}

INLINE u64 call_argument(struct pt_regs *regs, int index)
{
	return index ? regs->x[index] : regs->orig_x0;
}

INLINE void read_arguments(struct pt_regs *regs, bool is_32_bit, u64 arguments[6])
{
	u64 width = is_32_bit ? ~0u : ~0ull;
#pragma unroll
	for (int index = 0; index < 6; index++)
		arguments[index] = call_argument(regs, index) & width;
}

// The ASID with its generation. No ASID is given out twice in one generation. A living address space
// gets another id when a new generation begins, and its memos are then learned again.
INLINE u64 address_space_id(struct mm_struct *mm)
{
	return mm->context.id.counter;
}

INLINE u64 lasting_address_space_id(struct task_struct *task)
{
	return mix(mix(task->group_leader->start_time, task->tgid), task->self_exec_id);
}

// The control block lies between this and the stack. A program sets it without the kernel, which
// saves it at each switch. So a main thread's is stale until it has once been off its CPU.
INLINE u64 thread_pointer(struct task_struct *task)
{
	return task->thread.uw.tp_value;
}

INLINE bool is_in_control_block(struct task_struct *task, u64 address)
{
	return thread_pointer(task) - address < PAGE_SIZE;
}

// The second is never stale, but only glibc has it in a main thread's control block.
struct pthread_marks {
	u64 pointer, cleared_at_exit;
};

INLINE struct pthread_marks pthread_marks(struct task_struct *task)
{
	return (struct pthread_marks){ thread_pointer(task), (u64)BPF_CORE_READ(task, clear_child_tid) };
}

INLINE bool is_pthread(struct pthread_marks marks, u64 id)
{
	return id && (marks.pointer - id < PAGE_SIZE || marks.cleared_at_exit - id < PAGE_SIZE);
}
