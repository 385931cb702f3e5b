// A thread's user stack: from a memo if there is one, else by sending a copy to be unwound.
#pragma once

#include "copy.h"
#include "mapping_calls.h"
#include "memo.h"
#include "python.h"
#include "tasks.h"

// Further from its top than this, the stack pointer is on a stack that the program made itself.
#define MAX_STACK (1ul << 28)
#define FOREIGN_COPY (32 * 1024)
#define MAX_RETURN_PROBES 64

enum {
	// The stack goes on beyond the copy.
	COPY_CUT = 1,
	// The thread is asleep and not the current one, so user space reads the memory itself.
	COPY_REMOTE = 2,
};

struct extent {
	u64 from, to;
	// The stack's outer end, if it is too long to copy or a signal handler has left it.
	u64 other_from, other_to;
	u64 flags;
	// How far the stack goes beyond `from`, copied or not.
	u64 reach;
};

struct user_stack_record {
	struct header header;
	u32 ticket, pid, tid, claimed;
	u64 key, initial_sp, switches, thread_pointer;
	struct extent extent;
	struct pt_regs regs;
};
RECORD(RECORD_USER_STACK, 2, struct user_stack_record)

struct probe_record {
	struct header header;
	u32 ticket, unused;
	u64 trampoline, slot, original;
};
RECORD(RECORD_PROBES, 4, struct probe_record)

INLINE bool has_user_stack(struct task_struct *task, struct pt_regs *regs)
{
	// Workers that the kernel starts for io_uring and vhost have an address space and no registers.
	return settings.user_stacks && task->mm && !(task->flags & PF_KTHREAD) && regs->ip;
}

// Its lowest bit is not part of it. address_space.h changes both.
INLINE u32 *generation(struct shared *shared, struct mm_struct *mm)
{
	return &shared->generations[address_space_id(mm) & (GENERATIONS - 1)];
}

// Returns what the same stack has in common in every thread: its depth, and what sort of stack it is on.
INLINE u64 measure_stack(struct task_struct *task, struct extent *extent)
{
	u64 sp = user_registers(task)->sp, initial = task->mm->start_stack + 8, control = thread_pointer(task);
	u64 top = initial - sp < control - sp ? initial : control;
	u64 shape = (top - sp) * 4 + (top == initial);
	*extent = (struct extent){ .from = sp - RED_ZONE };
	if (sp - task->sas_ss_sp < task->sas_ss_size) {
		extent->other_to = task->pid == task->tgid ? initial : control;
		extent->other_from = extent->other_to - FOREIGN_COPY;
		extent->flags = COPY_CUT;
		top = task->sas_ss_sp + task->sas_ss_size;
		// The distance to the thread's own stack is this thread's alone.
		shape = sp * 4 + 2;
	} else if (top - sp > MAX_STACK) {
		extent->flags = COPY_CUT;
		top = sp + FOREIGN_COPY;
		shape = sp % 16 * 4 + 3;
	}
	extent->reach = top - extent->from;
	if (top - sp > settings.max_copy) {
		// The bulk is often one frame with a huge array, which the unwinder steps over.
		if (!extent->flags) {
			extent->other_to = top;
			extent->other_from = top - settings.max_copy / 4;
		}
		top = sp + settings.max_copy - (extent->flags ? 0 : settings.max_copy / 4);
		extent->flags = COPY_CUT;
	}
	extent->to = top;
	return shape;
}

// Mixes in the return addresses that uretprobes have taken off the stack, since the trampoline's
// address, which replaces them, is the same for every caller. With a ticket, also sends them.
GLOBAL u64 visit_return_probes(u64 hash, u32 ticket)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct shared *shared = shared_state();
	if (!shared || !bpf_core_field_exists(task->utask))
		return hash;
	struct return_instance *probe = BPF_CORE_READ(task, utask, return_instances);
	struct probe_record record = { .ticket = ticket, .trampoline = BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr) };
	for (int i = 0; i < MAX_RETURN_PROBES && probe; i++, probe = BPF_CORE_READ(probe, next)) {
		record.slot = BPF_CORE_READ(probe, stack);
		record.original = BPF_CORE_READ(probe, orig_ret_vaddr);
		hash = mix(mix(hash, record.slot), record.original);
		if (ticket)
			send_record(shared, RECORD_PROBES, &record.header, sizeof(record), WAKE_NEVER);
	}
	return hash;
}

INLINE bool has_return_probes(struct task_struct *task)
{
	return bpf_core_field_exists(task->utask) && task->utask;
}

INLINE u32 send_user_stack(struct shared *shared, struct task_struct *task, u32 ticket, struct extent *extent, u64 key,
			   u32 claimed)
{
	struct ids ids = ids_of(task);
	struct user_stack_record *record = reserve_record(shared, RECORD_USER_STACK, sizeof(*record));
	if (!record)
		return STACK_LOST;
	record->ticket = ticket;
	record->pid = ids.pid;
	record->tid = ids.tid;
	record->claimed = claimed;
	record->key = key;
	record->initial_sp = task->mm->start_stack;
	record->switches = task->nvcsw + task->nivcsw;
	record->thread_pointer = thread_pointer(task);
	record->extent = *extent;
	bpf_probe_read_kernel(&record->regs, sizeof(record->regs), user_registers(task));
	submit_record(shared, record, WAKE_IF_ASLEEP);
	return ticket;
}

GLOBAL u32 copy_user_stack(u64 key, u32 claimed, u32 ticket)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct shared *shared = shared_state();
	struct extent extent;
	measure_stack(task, &extent);
	if (!shared || !may_copy(extent.to - extent.from + extent.other_to - extent.other_from))
		return claimed ?: STACK_LOST;
	if (send_memory(ticket, extent.from, extent.to, USER_MEMORY) ||
	    send_memory(ticket, extent.other_from, extent.other_to, OUTER_USER_MEMORY))
		return STACK_LOST;
	if (has_return_probes(task))
		visit_return_probes(0, ticket);
	return send_user_stack(shared, task, ticket, &extent, key, claimed);
}

// A hash of all that a copy would have, or 0 if the stack is too long for that to be quick.
GLOBAL u64 hash_short_stack(struct scratch *scratch, u64 key)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 start = task->mm->start_stack;
	// Python's frames are not on the stack.
	if (!scratch || bpf_map_lookup_elem(&python_runtimes, &start))
		return 0;
	u64 size = scratch->reach, *words = scratch->window, registers = sizeof(struct pt_regs);
	barrier_var(size);
	if (size > sizeof(scratch->window) - registers || bpf_probe_read_kernel(words, registers, user_registers(task)) ||
	    bpf_probe_read_user((void *)words + registers, size, (void *)scratch->base))
		return 0;
	u64 hash = mix(key, task->pid), count = (registers + size) / 8;
	for (u32 chunk = 0; chunk < WINDOW_WORDS; chunk += 8) {
		barrier_var(count);
		if (chunk >= count)
			break;
		// What lies beyond the end is stale, and only makes equal stacks look different.
#pragma unroll
		for (u32 word = 0; word < 8; word++)
			hash = mix(hash, words[chunk + word]);
	}
	return hash;
}

// For take_user_stack(): exec or exit has not taken the stack away yet.
#define STILL_THERE (~0u)

// The current thread's user stack. Calls are dear under the mitigations for speculation, so this makes few.
GLOBAL u32 take_user_stack(u32 last_stack)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = user_registers(task);
	// Inside exec and exit the registers and the memory no longer belong together.
	if (last_stack != STILL_THERE && ends_address_space(call_number(regs)) && !in_32_bit_call(task))
		return last_stack;
	struct shared *shared = shared_state();
	if (!shared || !has_user_stack(task, regs))
		return STACK_NONE;
	if (shared->shed_stacks)
		return STACK_LOST;

	u64 key = mix(mix(shared->seed, address_space_id(task->mm)), *generation(shared, task->mm) >> 1);
	struct extent extent;
	key = mix(mix(key, regs->ip), measure_stack(task, &extent));
	if (has_return_probes(task))
		key = visit_return_probes(key, 0);

	struct scratch *scratch = claim_scratch();
	if (!scratch)
		return STACK_LOST;
	scratch->in_kernel = false;
	scratch->base = extent.from;
	scratch->reach = extent.reach;
	scratch->regs = (u64)regs;
	if (fetch_user_window(scratch, RED_ZONE / 8) < 0)
		scratch->window_size = 0;
	u64 payload = memo_recall(scratch, key);
	u32 known = payload & MEMO_PYTHON ? python_recall(payload) : payload;
	if (!known || settings.verify) {
		u64 hash = settings.verify ? 0 : hash_short_stack(scratch, key);
		u32 sent = ticket_if_sent(&scratch->sent_user, hash);
		u32 ticket = sent ?: new_ticket(shared);
		// The two calls are side by side, since Linux 6.1 has no room on the stack for one inside the other.
		known = sent ?: python_send(ticket) ? known ?: STACK_LOST : copy_user_stack(key, known, ticket);
		if (!sent && known & STACK_TICKET)
			note_sent(&scratch->sent_user, hash, known);
	}
	RELEASE(scratch);
	return known;
}

// The current thread's user stack. `state` may be null.
INLINE u32 user_stack(struct task_state *state)
{
	if (!settings.user_stacks)
		return STACK_NONE;
	return take_user_stack(!state ? STACK_NONE : state->has_last_stack ? state->last_stack : STILL_THERE);
}

// The user stack of a thread that is off its CPU, for an iterator.
INLINE u32 sleeping_user_stack(struct shared *shared, struct task_struct *task)
{
	struct extent extent;
	if (!has_user_stack(task, user_registers(task)))
		return STACK_NONE;
	measure_stack(task, &extent);
	extent.flags |= COPY_REMOTE;
	return send_user_stack(shared, task, new_ticket(shared), &extent, 0, 0);
}

#include "address_space.h"
