// The scheduler's records. sched/wire.rs mirrors the layouts.
#pragma once

#define FIRST_SCHED_RECORD 32

#include "traffic.h"

#define ON_CPU 0xffffffff
// Marks the id of a thread outside holdup's PID namespace.
#define FOREIGN (1u << 31)

struct who {
	u32 pid, tid;
	u32 traced;
	// It is in an exec that will give it the main thread's id, and may have that program's name already.
	u32 takes_over;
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
	u32 state;
	// For a thread that has died: other threads keep its process alive.
	u16 process_lives;
	// It has sent nothing since its last sleep, and this is no plain sleep.
	u16 quiet;
	struct wait wait;
};

struct waking_record {
	struct sched_head head;
	struct who target;
	u32 waker_kind;
	// The waker's.
	u32 intake;
};

struct fork_record {
	struct sched_head head;
	struct who child;
	// The futex that a thread which joins the child waits on.
	u64 join_address;
};

struct exec_record {
	struct sched_head head;
	// The id that the thread had before, if it has taken over the main thread's.
	u32 former_tid, unused;
};

struct found_record {
	struct sched_head head;
	u32 state, unused;
	u64 join_address;
	struct wait wait;
};

struct waited_on_record {
	struct sched_head head;
	u64 file;
	struct asked asked;
};

// Its kernel stack, if it has one, goes on beneath the timer's interrupt.
struct timer_record {
	struct sched_head head;
	u64 due;
	u32 behind_timer, unused;
};

struct resumed_record {
	struct sched_head head;
	u64 since;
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
RECORD(RECORD_WAITED_ON, FIRST_SCHED_RECORD + 10, struct waited_on_record)
RECORD(RECORD_RESUMED, FIRST_SCHED_RECORD + 11, struct resumed_record)
RECORD(RECORD_TIMER_DUE, FIRST_SCHED_RECORD + 13, struct timer_record)

// `state` is null unless the thread is traced.
INLINE void identify(struct who *who, struct task_struct *task, struct task_state *state)
{
	struct ids ids = state ? state->ids : ids_of(task);
	// A main thread that another's exec has replaced still has a moment to live, and no longer has its id.
	bool is_replaced = ids.tid == ids.pid && task->pid != task->tgid;
	if (is_replaced || (!ids.tid && task->pid))
		ids = (struct ids){ task->tgid | FOREIGN, task->pid | FOREIGN };
	u64 *comm = (u64 *)task->comm;
	*who = (struct who){ ids.pid, ids.tid, .comm = { comm[0], comm[1] } };
	if (state && !is_replaced)
		who->traced = true;
	who->takes_over = ids.tid != ids.pid && task->pid == task->tgid;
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
