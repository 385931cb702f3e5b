// Every switch, wakeup and fork of the traced threads, and samples of them running.
// sched/wire.rs mirrors the layouts.
#pragma once

#include "waker.h"

#define FIRST_SCHED_RECORD 32

#define SYS_futex 202
#define ON_CPU 0xffffffff
// Marks the id of a thread outside holdup's PID namespace.
#define FOREIGN (1u << 31)
#define MAX_COMMAND 256
#define TURNS 32

const volatile struct wanted {
	// Whether the scheduler is traced at all.
	u8 events;
	u8 follow, commands;
} wanted;

struct mm_struct___arguments {
	unsigned long arg_start, arg_end;
} __attribute__((preserve_access_index));

struct who {
	u32 pid, tid;
	u32 traced, unused;
	u64 comm[2];
};

struct sched_head {
	struct header header;
	struct who who;
	u32 user, kernel;
	u32 cpu, unused;
};

struct switch_record {
	struct sched_head head;
	struct who next;
	u32 state, unused;
	u64 futex;
};

struct waking_record {
	struct sched_head head;
	struct who target;
	u32 waker_kind, unused;
};

struct fork_record {
	struct sched_head head;
	struct who child;
};

struct exec_record {
	struct sched_head head;
	u64 length;
	char command[MAX_COMMAND];
};

struct found_record {
	struct sched_head head;
	u32 state, unused;
};

struct turn {
	struct who who;
	u64 from, to;
};

struct ran_record {
	struct sched_head head;
	u64 from, to;
};

RECORD(RECORD_SWITCH, FIRST_SCHED_RECORD, struct switch_record)
RECORD(RECORD_WAKING, FIRST_SCHED_RECORD + 1, struct waking_record)
RECORD(RECORD_FORK, FIRST_SCHED_RECORD + 2, struct fork_record)
RECORD(RECORD_EXEC, FIRST_SCHED_RECORD + 3, struct exec_record)
RECORD(RECORD_SAMPLE, FIRST_SCHED_RECORD + 4, struct sched_head)
RECORD(RECORD_FOUND, FIRST_SCHED_RECORD + 5, struct found_record)
RECORD(RECORD_RAN, FIRST_SCHED_RECORD + 6, struct ran_record)

// The latest turns of untraced threads on a CPU since it was last idle. They are sent only when a
// traced thread arrives, which may have been waiting through them.
struct turns {
	u64 since, count;
	// Untraced threads have switched since the last record.
	u64 unseen;
	struct turn latest[TURNS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct turns);
} turns SEC(".maps");

// Threads that have woken a traced one. Each is adopted when its system call returns.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, u32);
	__type(value, u8);
} to_follow SEC(".maps");

INLINE struct task_state *followed(struct task_struct *task)
{
	struct task_state *state = state_of(task);
	if (!state || !(state->own.sched.seen || is_traced(task, state)))
		return NULL;
	state->own.sched.seen = true;
	return state;
}

// `state` is null unless the thread is traced.
INLINE void identify(struct who *who, struct task_struct *task, struct task_state *state)
{
	struct ids ids = state ? state->ids : ids_of(task);
	if (!ids.tid && task->pid)
		ids = (struct ids){ task->tgid | FOREIGN, task->pid | FOREIGN };
	u64 *comm = (u64 *)task->comm;
	*who = (struct who){ ids.pid, ids.tid, .comm = { comm[0], comm[1] } };
	if (state)
		who->traced = true;
}

// The caller fills in the rest, and submits.
INLINE void *reserve(struct shared *shared, u32 kind, u64 size, u32 user, u32 kernel)
{
	struct sched_head *head = reserve_event(shared, kind, size);
	if (!head)
		return NULL;
	head->cpu = bpf_get_smp_processor_id();
	head->user = user;
	head->kernel = kernel;
	return head;
}

INLINE void submit(struct shared *shared, void *record)
{
	submit_record(shared, record, WAKE_IF_FILLING);
}

INLINE struct turns *own_turns(void)
{
	u32 zero = 0;
	return bpf_map_lookup_elem(&turns, &zero);
}

INLINE void end_turn(struct turns *turns, struct task_struct *task)
{
	struct turn *turn = &turns->latest[turns->count++ % TURNS];
	identify(&turn->who, task, NULL);
	turn->from = turns->since;
	turn->to = turns->since = bpf_ktime_get_ns();
}

GLOBAL int send_turn(u64 index)
{
	struct shared *shared = shared_state();
	struct turns *turns = own_turns();
	struct ran_record *record = shared && turns ? reserve(shared, RECORD_RAN, sizeof(*record), 0, 0) : NULL;
	if (!record)
		return 0;
	struct turn *turn = &turns->latest[index % TURNS];
	record->head.who = turn->who;
	record->from = turn->from;
	record->to = turn->to;
	submit_record(shared, record, WAKE_NEVER);
	return 0;
}

GLOBAL int send_turns(u64 count)
{
	u64 index = count > TURNS ? count - TURNS : 0;
	for (int sent = 0; sent < TURNS && index < count; sent++)
		send_turn(index++);
	return 0;
}

INLINE u64 futex_of(struct task_struct *task)
{
	struct pt_regs *regs = user_registers(task);
	return task->mm && regs->orig_ax == SYS_futex && !in_32_bit_call(task) ? regs->di : 0;
}

HOOK("tp_btf/sched_switch", sched_switch, u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1], *next = (void *)ctx[2];
	struct shared *shared = tracing();
	struct turns *turns = own_turns();
	if (!shared)
		return 0;
	if (!turns)
		return 0;
	struct task_state *leaving = followed(prev), *arriving = followed(next);
	if (!EITHER(leaving, arriving)) {
		end_turn(turns, prev);
		turns->unseen = true;
		// Nobody was waiting for a CPU that goes idle.
		if (!next->pid)
			turns->count = 0;
		return 0;
	}
	u32 user = STACK_NONE, kernel = STACK_NONE, state = (u8)ctx[0] ? TASK_RUNNING : prev->__state;
	if (leaving && !(state & TASK_DEAD)) {
		kernel = kernel_stack(ctx, leaving, SITE_SWITCH);
		user = user_stack(leaving);
	} else if (!leaving && turns->unseen) {
		end_turn(turns, prev);
		send_turns(turns->count);
	}
	turns->count = turns->unseen = 0;
	struct switch_record *record = reserve(shared, RECORD_SWITCH, sizeof(*record), user, kernel);
	if (!record)
		return 0;
	turns->since = record->head.header.time;
	identify(&record->head.who, prev, leaving);
	identify(&record->next, next, arriving);
	record->state = state;
	record->futex = leaving ? futex_of(prev) : 0;
	submit(shared, record);
	return 0;
}

// Unlike sched_wakeup, this runs in the waker.
HOOK("tp_btf/sched_waking", sched_waking, u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0], *current = bpf_get_current_task_btf();
	struct task_state *target = followed(task);
	struct shared *shared = target ? tracing() : NULL;
	// The current thread has not slept yet, and now it will not.
	if (!shared || task == current)
		return 0;
	struct waker waker = {};
	take_waker(ctx, SITE_WAKING, &waker);
	struct task_state *state = followed(current);
	if (wanted.follow && !state && waker.tid && !(current->flags & PF_KTHREAD)) {
		u32 tid = current->pid;
		u8 yes = true;
		bpf_map_update_elem(&to_follow, &tid, &yes, BPF_ANY);
	}
	struct waking_record *record = reserve(shared, RECORD_WAKING, sizeof(*record), waker.user, waker.kernel);
	if (!record)
		return 0;
	identify(&record->head.who, current, state);
	identify(&record->target, task, target);
	record->waker_kind = waker.kind;
	submit(shared, record);
	return 0;
}

INLINE void send_found(struct shared *shared, struct task_struct *task, struct task_state *state, u32 found,
		       u32 user, u32 kernel)
{
	struct found_record *record = reserve(shared, RECORD_FOUND, sizeof(*record), user, kernel);
	if (!record)
		return;
	state->own.sched.seen = true;
	identify(&record->head.who, task, state);
	record->state = found;
	submit(shared, record);
}

// Attached only to follow wakers. Here, unlike in sched_waking, a thread can be given state.
HOOK("tp_btf/sys_exit", sched_follow, u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u32 tid = task->pid;
	if (!bpf_map_lookup_elem(&to_follow, &tid))
		return 0;
	bpf_map_delete_elem(&to_follow, &tid);
	struct shared *shared = tracing();
	struct ids ids = ids_of(task);
	struct task_state *state = shared && ids.pid != settings.own_pid ? adopt(shared, task, ids, TRACED) : NULL;
	if (state)
		send_found(shared, task, state, ON_CPU, STACK_NONE, STACK_NONE);
	return 0;
}

// Attached after the engine's hook, which is what starts the trace of a launched command.
HOOK("tp_btf/sched_process_exec", sched_exec, u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct task_state *state = followed(task);
	struct shared *shared = state ? tracing() : NULL;
	struct exec_record *record = shared ? reserve(shared, RECORD_EXEC, sizeof(*record), 0, 0) : NULL;
	if (!record)
		return 0;
	identify(&record->head.who, task, state);
	struct mm_struct___arguments *mm = (void *)task->mm;
	u64 start = BPF_CORE_READ(mm, arg_start), length = BPF_CORE_READ(mm, arg_end) - start;
	if (length > MAX_COMMAND)
		length = MAX_COMMAND;
	bool has_command = wanted.commands && !bpf_probe_read_user(record->command, length, (void *)start);
	record->length = has_command ? length : 0;
	submit(shared, record);
	return 0;
}

// Its context starts with the registers that the timer interrupted.
HOOK("perf_event", sched_sample, struct pt_regs *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = followed(task);
	struct shared *shared = state ? tracing() : NULL;
	if (!shared)
		return 0;
	u32 kernel = ctx->cs & 3 ? STACK_NONE : kernel_stack(ctx, state, NO_SITE);
	struct sched_head *record = reserve(shared, RECORD_SAMPLE, sizeof(*record), user_stack(state), kernel);
	if (!record)
		return 0;
	identify(&record->who, task, state);
	submit(shared, record);
	return 0;
}

INLINE void sched_on_existing(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	u32 found = task->on_cpu ? ON_CPU : task->__state, user = STACK_NONE, kernel = STACK_NONE;
	if (found != ON_CPU && !(found & TASK_NEW)) {
		kernel = sleeping_kernel_stack(task, state);
		user = sleeping_user_stack(shared, task);
	}
	send_found(shared, task, state, found, user, kernel);
}

INLINE void sched_on_forked(struct shared *shared, struct task_struct *child, struct task_state *state)
{
	struct task_struct *parent = bpf_get_current_task_btf();
	struct task_state *parents = followed(parent);
	struct fork_record *record = reserve(shared, RECORD_FORK, sizeof(*record), 0, 0);
	if (!record)
		return;
	state->own.sched.seen = true;
	identify(&record->head.who, parent, parents);
	identify(&record->child, child, state);
	submit(shared, record);
}
