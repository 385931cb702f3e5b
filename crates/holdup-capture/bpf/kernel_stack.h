// Kernel stacks: from a memo if there is one, else from the kernel's own unwinder.
#pragma once

#include "copy.h"
#include "memo.h"
#include "tasks.h"

#define MAX_KERNEL_STACK (32 * 1024)

// Tells apart the hooks of one object, as each has its context at its own place on the stack.
// Count from 1. Only a tp_btf hook can have one: any other passes NO_SITE and always takes the slow way.
#define NO_SITE 0

// Where this CPU's stack for interrupts and softirqs ends, once that has been found.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} irq_stack_top SEC(".maps");

// For a hook that is not on the thread's stack. Nonzero unless it is on one that links to that.
GLOBAL int follow_irq_stack(struct scratch *scratch)
{
	u32 zero = 0;
	u64 word, *top = bpf_map_lookup_elem(&irq_stack_top, &zero);
	if (!scratch || !top)
		return -1;
	// A guard page follows the stack.
	u64 end = *top, page = scratch->base | (PAGE_SIZE - 1);
	for (int pages = 0; pages < MAX_KERNEL_STACK / PAGE_SIZE && end - scratch->base > MAX_KERNEL_STACK; pages++)
		if (bpf_probe_read_kernel(&word, 8, (void *)page + pages * PAGE_SIZE + 1))
			*top = end = page + pages * PAGE_SIZE + 1;
	// Its last word holds the stack pointer that it was entered with.
	if (end - scratch->base > MAX_KERNEL_STACK)
		return -1;
	word = PEEK_AT(u64, end - 8);
	scratch->kernel.irq_words = (end - scratch->base) / 8;
	scratch->kernel.link = word;
	return word % 8 || scratch->regs - word >= MAX_KERNEL_STACK;
}

INLINE bool is_irq_entry(struct shared *shared, u64 frame)
{
	struct code_range *first = &shared->irq_entries[0], *last = &shared->irq_entries[IRQ_ENTRY_RANGES - 1];
	return frame - first->start < first->size || frame - last->start < last->size;
}

// Hashes the frames. With `cut`, drops the ones beyond an interrupt's entry, which are a bystander's.
GLOBAL int hash_kernel_frames(struct scratch *scratch, u64 hash, int cut)
{
	struct shared *shared = shared_state();
	if (!scratch || !shared)
		return 0;
	struct kernel_stack_record *record = &scratch->kernel;
	record->interrupt = false;
	for (u32 i = 0; i < MAX_KERNEL_FRAMES && i < record->count; i++) {
		u64 frame = record->frames[i];
		hash = mix(hash, frame);
		if (cut && is_irq_entry(shared, frame)) {
			record->count = i + 1;
			record->interrupt = true;
			break;
		}
	}
	record->frames_key = hash;
	return 0;
}

// Names the frames in the scratch, sending them if they are new. Returns the name and MEMO_INTERRUPT.
GLOBAL u64 name_kernel_frames(struct scratch *scratch, s64 size, u32 tid, int cut)
{
	struct shared *shared = shared_state();
	if (!scratch || !shared || size <= 0)
		return STACK_LOST;
	struct kernel_stack_record *record = &scratch->kernel;
	record->count = size / 8ul;
	hash_kernel_frames(scratch, ~shared->seed + cut, cut);
	u64 known = memo_find(record->frames_key), flags = record->interrupt ? MEMO_INTERRUPT : 0;
	u32 sent = known ? 0 : ticket_if_sent(&scratch->sent_kernel, record->frames_key + tid);
	if (sent)
		return sent | flags;
	// A stack gets only so many copies, and needs them again when another splits its memo. A hit needs none.
	bool copy = record->key && !record->claimed && (!known || (known & MEMO_WANTS_COPY));
	u64 room = sizeof(*record) + (copy ? record->irq_words * 8 + record->regs - record->link : 0);
	if ((known && !copy && !record->claimed) || !may_copy(room))
		return ((u32)known ?: STACK_LOST) | flags;

	record->ticket = new_ticket(shared);
	record->tid = tid;
	if (!copy || send_memory(record->ticket, record->base, record->base + record->irq_words * 8, KERNEL_MEMORY) ||
	    send_memory(record->ticket, record->link, record->regs, KERNEL_MEMORY))
		record->key = 0;
	u64 length = __builtin_offsetof(struct kernel_stack_record, frames) + record->count * 8ul;
	if (length > sizeof(*record) || send_record(shared, RECORD_KERNEL_STACK, &record->header, length, WAKE_IF_ASLEEP))
		return ((u32)known ?: STACK_LOST) | flags;
	note_sent(&scratch->sent_kernel, record->frames_key + tid, record->ticket);
	return ((u32)known ?: record->ticket) | flags;
}

INLINE u64 take_kernel_stack(void *ctx, struct task_state *state, u32 site, bool cut)
{
	struct shared *shared = shared_state();
	if (!shared || shared->shed_stacks)
		return STACK_LOST;
	struct scratch *scratch = claim_scratch();
	if (!scratch)
		return STACK_LOST;
	struct kernel_stack_record *record = &scratch->kernel;
	u64 name = 0;
	record->key = 0;
	if (HAS_KERNEL_MEMOS && site != NO_SITE) {
		// Through memory, which turns the pointers into numbers.
		*(volatile u64 *)&scratch->base = (u64)ctx;
		*(volatile u64 *)&scratch->regs = (u64)user_registers(bpf_get_current_task_btf());
		record->base = record->link = *(volatile u64 *)&scratch->base;
		record->irq_words = scratch->reach = 0;
		record->regs = *(volatile u64 *)&scratch->regs;
		if (record->regs - record->base < MAX_KERNEL_STACK || !follow_irq_stack(scratch)) {
			scratch->in_kernel = true;
			record->key = mix(shared->seed, ~(2ull * site + (record->irq_words != 0)));
			// The second key is for frames that their alignment has moved by a word.
			if (settings.word_type || !fetch_kernel_window(scratch, 0))
				name = memo_recall(scratch, record->key) ?: memo_recall(scratch, record->key + 1);
		}
	}
	if (!name || settings.verify) {
		record->claimed = name;
		long size = bpf_get_stack(ctx, record->frames, sizeof(record->frames), 0);
		name = name_kernel_frames(scratch, size, state ? state->ids.tid : 0, cut);
	}
	RELEASE(scratch);
	return name;
}

// The current kernel stack. `state` is the current thread's, and may be null.
INLINE u32 kernel_stack(void *ctx, struct task_state *state, u32 site)
{
	return take_kernel_stack(ctx, state, site, false);
}

// The kernel stack of a thread that is off its CPU, for an iterator. `state` may be null.
INLINE u32 sleeping_kernel_stack(struct task_struct *task, struct task_state *state)
{
	struct scratch *scratch = claim_scratch();
	if (!scratch)
		return STACK_LOST;
	scratch->kernel.key = scratch->kernel.claimed = 0;
	long size = bpf_get_task_stack(task, scratch->kernel.frames, sizeof(scratch->kernel.frames), 0);
	u32 name = name_kernel_frames(scratch, size, state ? state->ids.tid : 0, false);
	RELEASE(scratch);
	return name;
}
