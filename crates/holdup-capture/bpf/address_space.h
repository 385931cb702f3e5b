// What user stacks need to know at once: that code is being replaced, or that a stack is about to go.
//
// A hook on system calls slows down every call of every thread, so newer kernels get two others.
#pragma once

// In a generation's word: a file has been mapped since it last changed.
#define HAS_NEW_FILE 1

// User space hears of a new mapping too late to withdraw the memos of the old one. Code that a JIT
// makes is known by its address alone, so only a file can give an address another meaning.
INLINE void watch_mappings(struct pt_regs *regs, long call)
{
	enum mapping_call sort = mapping_call(regs, call);
	if (sort == MAPS_NO_FILE)
		return;
	struct mm_struct *mm = bpf_get_current_task_btf()->mm;
	struct shared *shared = shared_state();
	if (!shared || !mm)
		return;
	u32 *word = generation(shared, mm);
	if (sort == MAPS_FILE_AS_CODE)
		__sync_fetch_and_add(word, 2);
	else if (sort == MAKES_CODE && *word & HAS_NEW_FILE)
		__sync_fetch_and_add(word, 1);
	else if (sort == MAPS_FILE && !(*word & HAS_NEW_FILE))
		__sync_fetch_and_or(word, HAS_NEW_FILE);
}

INLINE void keep_last_stack(struct task_struct *task)
{
	struct task_state *state = state_of(task);
	if (!state)
		return;
	state->last_stack = is_traced(task, state) && tracing() ? take_user_stack(STILL_THERE) : STACK_NONE;
	state->has_last_stack = true;
}

// For every system call of every thread, so it returns early.
INLINE void watch_address_space(struct pt_regs *regs, long call)
{
	if (ends_address_space(call))
		keep_last_stack(bpf_get_current_task_btf());
	else
		watch_mappings(regs, call);
}

// A collector with its own sys_enter hook calls watch_address_space() from there instead.
#ifndef OWN_SYS_ENTER
HOOK("tp_btf/sys_enter", engine_sys_enter, u64 *ctx)
{
	watch_address_space((struct pt_regs *)ctx[0], ctx[1]);
	return 0;
}
#endif

// For two tracepoints, so that it is verified once. sched_prepare_exec names the current thread. The
// other is for the lock that every change of the mappings takes, and exit too, just before it lets go of them.
HOOK("raw_tp/mmap_lock_start_locking", engine_address_space, u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = user_registers(task);
	bool is_exec = ctx[0] == bpf_get_current_task();
	if (!is_exec && !(task->flags & PF_EXITING))
		watch_mappings(regs, call_number(regs));
	else if (is_exec || (task->mm && ends_address_space(call_number(regs))))
		keep_last_stack(task);
	return 0;
}
