// Which threads are traced, and the state kept for each.
//
// Before including this, a collector defines `struct task_own`, its part of that state. Afterwards
// it defines the three functions declared below. State is created only at fork and by the
// iterator, never under the scheduler's locks.
#pragma once

#include "hook.h"

#define INITIAL_PID_NAMESPACE 0xeffffffc
#define MAX_NAMESPACE_DEPTH 8
#define MAX_CGROUP_DEPTH 24

// In holdup's PID namespace. Zero for a thread outside it.
struct ids {
	u32 pid, tid;
};

enum mark { UNTRACED, TRACED, TRACED_FROM_EXEC };

struct task_state {
	struct ids ids;
	u32 mark;
	// The user stack from before exec or exit took it away.
	u32 last_stack, has_last_stack;
	struct task_own own;
};

// A traced thread that was there when the trace started. It may be running.
INLINE void on_existing(struct shared *shared, struct task_struct *task, struct task_state *state);
// A traced thread that is still there when the trace has ended.
INLINE void on_remaining(struct shared *shared, struct task_struct *task, struct task_state *state);
// A new thread or process that is traced. The current task made it, and may not be traced.
INLINE void on_forked(struct shared *shared, struct task_struct *child, struct task_state *state);

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct task_state);
} task_states SEC(".maps");

// The processes or threads that were asked for, each with its mark.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u8);
} listed SEC(".maps");

GLOBAL u32 id_in_own_namespace(u64 address)
{
	struct pid *pid = (struct pid *)address;
	u32 deepest = BPF_CORE_READ(pid, level);
	for (u32 level = 0; level < MAX_NAMESPACE_DEPTH; level++) {
		// Keeps the two bounds apart. Linux 6.1 cannot see that their minimum is one.
		barrier_var(deepest);
		if (level > deepest)
			break;
		struct upid *id = (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
		if (BPF_CORE_READ(id, ns, ns.inum) == settings.pid_namespace)
			return BPF_CORE_READ(id, nr);
	}
	return 0;
}

INLINE struct ids ids_of(struct task_struct *task)
{
	if (settings.pid_namespace == INITIAL_PID_NAMESPACE)
		return (struct ids){ task->tgid, task->pid };
	return (struct ids){ id_in_own_namespace((u64)BPF_CORE_READ(task, group_leader, thread_pid)),
			     id_in_own_namespace((u64)BPF_CORE_READ(task, thread_pid)) };
}

INLINE bool in_target_cgroup(struct task_struct *task)
{
	struct cgroup *cgroup = task->cgroups->dfl_cgrp;
	for (int depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
		if (cgroup->kn->id == settings.cgroup)
			return true;
		cgroup = cgroup->self.parent->cgroup;
	}
	return false;
}

// A thread's state whether or not it is traced, or null.
INLINE struct task_state *state_of(struct task_struct *task)
{
	// Most threads that are not traced have no storage at all, and are spared the call.
	return task->bpf_storage ? bpf_task_storage_get(&task_states, task, NULL, 0) : NULL;
}

INLINE bool is_traced(struct task_struct *task, struct task_state *state)
{
	// Threads move between cgroups, so all of them are marked and membership is checked each time.
	return state->mark == TRACED && (settings.target != TARGET_CGROUP || in_target_cgroup(task));
}

INLINE struct task_state *traced_state(struct task_struct *task)
{
	struct task_state *state = state_of(task);
	return state && is_traced(task, state) ? state : NULL;
}

INLINE enum mark mark_by_target(struct ids ids)
{
	if (ids.pid == settings.own_pid || !ids.tid)
		return UNTRACED;
	if (settings.target == TARGET_ALL || settings.target == TARGET_CGROUP)
		return TRACED;
	u32 id = settings.target == TARGET_THREADS ? ids.tid : ids.pid;
	u8 *mark = bpf_map_lookup_elem(&listed, &id);
	return mark ? *mark : UNTRACED;
}

// Gives a thread state and a mark. Not for hooks that hold the scheduler's locks.
INLINE struct task_state *adopt(struct shared *shared, struct task_struct *task, struct ids ids, enum mark mark)
{
	struct task_state *state = bpf_task_storage_get(&task_states, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!state) {
		__sync_fetch_and_add(&shared->lost_threads, 1);
		return NULL;
	}
	state->ids = ids;
	state->mark = mark;
	return state;
}

HOOK("tp_btf/sched_process_fork", engine_fork, u64 *ctx)
{
	struct task_struct *parent = (void *)ctx[0], *child = (void *)ctx[1];
	struct shared *shared = tracing();
	if (!shared)
		return 0;
	struct ids ids = ids_of(child);
	struct task_state *state = state_of(parent);
	bool sibling = child->tgid == parent->tgid && settings.target != TARGET_THREADS;
	bool inherits = state && state->mark == TRACED && (sibling || settings.follow_children);
	// A listed id can be given to a new process once its owner has gone, so only new threads are looked up.
	bool by_target = settings.target == TARGET_ALL || settings.target == TARGET_CGROUP || sibling;
	if (!inherits && !(by_target && mark_by_target(ids) == TRACED))
		return 0;
	state = adopt(shared, child, ids, TRACED);
	if (state && is_traced(child, state))
		on_forked(shared, child, state);
	return 0;
}

HOOK("tp_btf/sched_process_exec", engine_exec, u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct task_state *state = state_of(task);
	if (state) {
		// A thread that calls exec takes over its leader's id.
		state->ids = ids_of(task);
		// Nothing else would say that the next exec or exit still has its stack.
		if (!settings.watches_calls)
			state->has_last_stack = false;
		if (state->mark == TRACED_FROM_EXEC)
			state->mark = TRACED;
	}
	return 0;
}

struct process_record {
	struct header header;
	u32 pid, unused;
};
RECORD(RECORD_PROCESS, 5, struct process_record)

// The reader counts these bytes, and empties the rings after every so many.
INLINE void count_visit(struct bpf_iter__task *ctx)
{
	bpf_seq_write(ctx->meta->seq, &(u8){}, 1);
}

// Runs over all threads once at the start and once after the end.
SEC("iter/task")
int engine_visit(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct shared *shared = shared_state();
	if (!task || !shared || task->exit_state)
		return 0;
	struct task_state *state = state_of(task);
	if (shared->ended) {
		if (state && state->mark == TRACED) {
			on_remaining(shared, task, state);
			count_visit(ctx);
		}
		return 0;
	}
	struct ids ids = ids_of(task);
	enum mark mark = mark_by_target(ids);
	if (state || mark == UNTRACED || !(state = adopt(shared, task, ids, mark)))
		return 0;
	if (mark == TRACED && !is_traced(task, state))
		return 0;
	// Its mappings are read now, while it is sure to be there.
	struct process_record record = { .pid = ids.pid };
	if (task->mm && settings.user_stacks)
		send_record(shared, RECORD_PROCESS, &record.header, sizeof(record), WAKE_NEVER);
	if (mark == TRACED)
		on_existing(shared, task, state);
	count_visit(ctx);
	return 0;
}
