// Noticing that a process's uprobes have stopped working.
//
// The kernel ties the probes of one process to one of its threads, the anchor, and goes by that
// thread's address space. So they end when the anchor exits, as it also does when another thread
// calls exec. User space then places them again.
#pragma once

#include "call_frames.h"

#define PF_SIGNALED 0x400
#define SIGNAL_GROUP_EXIT 4

// The endings keep these apart from kernel.h's types. The loader ignores them.
struct signal_struct___anchors {
	struct {
		int counter;
	} __attribute__((preserve_access_index)) live;
	int group_exit_code;
	unsigned int flags;
} __attribute__((preserve_access_index));

struct task_struct___anchors {
	struct signal_struct___anchors *signal;
} __attribute__((preserve_access_index));

INLINE struct signal_struct___anchors *group_of(struct task_struct *task)
{
	return BPF_CORE_READ((struct task_struct___anchors *)task, signal);
}

INLINE bool is_group_exit(struct task_struct *task)
{
	struct signal_struct___anchors *group = group_of(task);
	return BPF_CORE_READ(group, flags) & SIGNAL_GROUP_EXIT;
}

RECORD(RECORD_PROBES_ENDED, FIRST_OWN_RECORD + 2, struct process_record)

// The anchor's id by the process's. It is zero where only exec ends the probes.
MAP(anchors, HASH, u32, u32);

INLINE void send_probes_ended(u32 pid)
{
	struct process_record record = { .pid = pid };
	struct shared *shared = shared_state();
	if (shared && !shared->ended &&
	    send_record(shared, RECORD_PROBES_ENDED, &record.header, sizeof(record), WAKE_ALWAYS))
		count_lost_event(shared);
}

SEC("tp_btf/sched_process_exit")
int funcs_exit(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct ids ids = ids_of(task);
	u32 *anchor = bpf_map_lookup_elem(&anchors, &ids.pid);
	// A thread that was killed goes with its process, or makes way for an exec.
	if (!anchor || *anchor != ids.tid || task->flags & PF_SIGNALED)
		return 0;
	struct signal_struct___anchors *group = group_of(task);
	if (BPF_CORE_READ(group, live.counter) && !is_group_exit(task))
		send_probes_ended(ids.pid);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int funcs_exec(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	int old_id = ctx[1];
	if (old_id == task->pid)
		return 0;
	// It has taken over the main thread's id.
	struct ids ids = ids_of(task);
	struct thread *thread = thread_at(ctx[0]);
	if (thread)
		thread->ids = ids;
	if (bpf_map_lookup_elem(&anchors, &ids.pid))
		send_probes_ended(ids.pid);
	return 0;
}
