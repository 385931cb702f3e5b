// The three forms in which a system call that has ended leaves the kernel: as a line with its
// arguments, in a sum, or as an event without arguments. stream/syscalls.rs and trace/wire.rs mirror them.
#pragma once

#include "arguments.h"
#include "copy.h"
#include "syscall_job.h"

struct sum_key {
	u32 tid, number, user, kernel;
	u16 error, bucket;
	// Cut by an end of the trace.
	u32 partial;
};

struct sum {
	u64 count, total, min, max;
	char comm[16];
};

struct sum_record {
	struct header header;
	struct sum_key key;
	struct sum sum;
};

struct call_event_record {
	struct header header;
	u64 began, duration;
	s64 result;
	u32 tid, cpu, number, flags, user, unused;
	char comm[16];
};

RECORD(RECORD_CALL, FIRST_OWN_RECORD + 3, struct message_head)
RECORD(RECORD_EXEC_ARGUMENTS, FIRST_OWN_RECORD + 4, struct message_head)
RECORD(RECORD_SUM, FIRST_OWN_RECORD + 5, struct sum_record)
RECORD(RECORD_CALL_EVENT, FIRST_OWN_RECORD + 6, struct call_event_record)

// A key holds its thread's id, so only one CPU at a time adds to it.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct sum_key);
	__type(value, struct sum);
} sums SEC(".maps");

GLOBAL int append_arguments(struct message *message)
{
	struct plan *plan = message ? plan_of(message->head.number) : NULL;
	for (int i = 0; plan && i < 6; i++)
		if (plan->captures[i] > DESCRIPTOR)
			append_argument(message, i, plan->captures[i], job.max_buffer);
	return 0;
}

// `memory` says whether the arguments' memory is the current address space.
INLINE long send_call(struct shared *shared, struct task_struct *task, struct task_state *state, u32 kind,
		      struct sum_key *key, u64 duration, s64 result, bool memory)
{
	struct syscall_state *call = &state->own.call;
	struct plan *plan = plan_of(call->number);
	struct message *message = plan ? begin_message(kind) : NULL;
	if (!message)
		return -1;
	struct message_head *head = &message->head;
	describe_thread(head, task, state);
	head->flags = call->flags;
	head->began = call->entered;
	head->duration = duration;
	head->result = result;
	head->number = call->number;
	head->user = key->user;
	head->kernel = key->kernel;
	__builtin_memcpy(head->arguments, call->arguments, sizeof(call->arguments) + sizeof(call->files));
	if (plan->has_memory && memory)
		append_arguments(message);
	if (call->flags & HAS_TIME)
		append(message, ITEM_DATA, number_from(call->time), sizeof(call->time), KERNEL_BYTES);
	if (call->blocked.slept || call->blocked.runnable)
		append(message, ITEM_BLOCKED, number_from(&call->blocked), sizeof(call->blocked), KERNEL_BYTES);
	return send_message(shared, message);
}

INLINE long add_sum(struct shared *shared, struct task_struct *task, struct sum_record *record, u64 ns)
{
	// A ticket occurs once, so it would only fill the table.
	bool keep = !((record->key.user | record->key.kernel) & STACK_TICKET);
	struct sum *sum = keep ? bpf_map_lookup_elem(&sums, &record->key) : NULL;
	if (sum) {
		sum->count++;
		sum->total += ns;
		sum->min = ns < sum->min ? ns : sum->min;
		sum->max = ns > sum->max ? ns : sum->max;
		return 0;
	}
	record->sum = (struct sum){ 1, ns, ns, ns };
	bpf_probe_read_kernel_str(record->sum.comm, sizeof(record->sum.comm), task->comm);
	if (keep && !bpf_map_update_elem(&sums, &record->key, &record->sum, BPF_NOEXIST))
		return 0;
	return send_record(shared, RECORD_SUM, &record->header, sizeof(*record), WAKE_IF_FILLING);
}

INLINE long send_call_event(struct shared *shared, struct task_struct *task, struct task_state *state, u32 user,
			    u64 duration, s64 result)
{
	struct call_event_record *record = reserve_record(shared, RECORD_CALL_EVENT, sizeof(*record));
	if (!record)
		return -1;
	record->began = state->own.call.entered;
	record->duration = duration;
	record->result = result;
	record->tid = state->ids.tid;
	record->cpu = bpf_get_smp_processor_id();
	record->number = state->own.call.number;
	record->flags = state->own.call.flags;
	record->user = user;
	copy_comm(record->comm, task);
	submit_record(shared, record, WAKE_IF_FILLING);
	return 0;
}
