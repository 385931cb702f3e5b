// Every switch, wakeup and fork of the traced threads, and samples of them running.
#pragma once

#include "sched_records.h"
#include "command_line.h"
#include "throttling.h"
#include "wait_endings.h"

#define SIGNAL_GROUP_EXIT 4
// Interruptible or not. A stopped thread has other bits, and its call is over.
#define TASK_ASLEEP 3
#define TURNS 32

const volatile struct wanted {
	// Whether the scheduler is traced at all.
	u8 events;
	u8 follow, commands;
	// The kernel has no tracepoint for bytes that arrive at a unix socket.
	u8 unix_sends;
	// Requests are followed by socket_hooks.h, unless system calls are hooked after all.
	u8 socket_hooks;
} wanted;

GLOBAL int note_preempted_write(struct request_state *own);

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	int counter;
} atomic_t;

struct signal_struct {
	atomic_t live;
	unsigned int flags;
};

struct sched_entity___clock {
	u64 exec_start;
};

struct task_struct___sched {
	struct sched_entity___clock se;
	struct signal_struct *signal;
};

#pragma clang attribute pop

// The latest turns of untraced threads on a CPU since it was last idle. They are sent only when a
// traced thread arrives, which may have been waiting through them.
struct turns {
	u64 since, count;
	// Untraced threads have switched since the last record.
	u64 unseen;
	// How far the records' clock is ahead of the one that counts CPU time here.
	u64 clock_lead;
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

INLINE bool is_followed(struct task_struct *task, struct task_state *state)
{
	if (!state->own.sched.seen && !is_traced(task, state))
		return false;
	state->own.sched.seen = true;
	return true;
}

INLINE struct task_state *followed(struct task_struct *task)
{
	struct task_state *state = state_of(task);
	return state && is_followed(task, state) ? state : NULL;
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

INLINE struct task_struct___sched *more_of(struct task_struct *task)
{
	return (void *)task;
}

// glibc has the kernel clear and wake a word in a thread's control block when the thread ends.
INLINE u64 join_address(struct task_struct *task)
{
	u64 address = (u64)BPF_CORE_READ(task, clear_child_tid);
	return is_in_control_block(task, address) ? address : 0;
}

// Some kernels skip the hook for some switches. The current thread's CPU time says when it came back.
GLOBAL int send_resumed(struct task_state *state)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct shared *shared = shared_state();
	struct turns *turns = own_turns();
	if (!state || !shared)
		return 0;
	if (!turns)
		return 0;
	state->own.sched.off_cpu = false;
	__sync_fetch_and_add(&shared->unseen_switches, 1);
	// CPU time is brought up to date only at ticks and switches.
	u64 now = bpf_ktime_get_ns(), counted_until = more_of(task)->se.exec_start + turns->clock_lead;
	if (!turns->clock_lead || counted_until > now)
		counted_until = now;
	u64 since = counted_until - (task->se.sum_exec_runtime - state->own.sched.ran);
	report_throttling(task, state, since);
	struct resumed_record *record = reserve(shared, RECORD_RESUMED, sizeof(*record), 0, 0);
	if (!record)
		return 0;
	record->since = since;
	identify(&record->head.who, task, state);
	submit(shared, record);
	return 0;
}

// The state of the current thread, if it is traced, once its return to the CPU is on record.
INLINE struct task_state *followed_running(struct task_struct *current)
{
	struct task_state *state = followed(current);
	if (state && state->own.sched.off_cpu && tracing())
		send_resumed(state);
	return state;
}

// For the current thread. Returns whether it has been quiet.
GLOBAL int go_to_sleep(struct sched_state *own, u32 state, struct wait *wait)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = user_registers(task);
	if (!own)
		return false;
	if (!wait)
		return false;
	own->multiple.kind = own->object_unread = MULTIPLE_NONE;
	own->traffic.has_sent |= traffic_of(call_number(regs)) == SENDS;
	own->slept_in_fault = call_number(regs) < 0;
	enum waits_on on = waits_on(call_number(regs));
	if (state & TASK_ASLEEP)
		take_wait(task, 0, &own->multiple, wait);
	// A poll or a select without descriptors is a way to sleep.
	u32 first = call_argument(regs, 0), second = call_argument(regs, 1);
	barrier_var(first);
	barrier_var(second);
	bool quiet = !has_sent(&own->traffic) && !(on == ON_POLL && !second) && !(on == ON_SELECT && !first);
	begin_sleep(own, on);
	return quiet;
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
	struct task_state *leaving = followed_running(prev), *arriving = followed(next);
	if (!EITHER(leaving, arriving)) {
		end_turn(turns, prev);
		turns->unseen = true;
		// Nobody was waiting for a CPU that goes idle.
		if (!next->pid)
			turns->count = 0;
		return 0;
	}
	u32 user = STACK_NONE, kernel = STACK_NONE, state = (u8)ctx[0] ? TASK_RUNNING : prev->__state;
	struct wait wait = {};
	bool quiet = false;
	if (arriving) {
		arriving->own.sched.off_cpu = false;
		report_throttling(next, arriving, 0);
	}
	if (leaving && !(state & TASK_DEAD)) {
		struct sched_state *own = &leaving->own.sched;
		own->off_cpu = true;
		own->ran = prev->se.sum_exec_runtime;
		own->switches = prev->nvcsw + prev->nivcsw;
		note_throttling_start(prev);
		if (!settings.watches_calls && state != TASK_RUNNING && own->multiple.kind > MULTIPLE_EPOLL)
			report_polled_file(leaving, call_number(user_registers(prev)));
		if (state != TASK_RUNNING)
			quiet = go_to_sleep(own, state, &wait);
		else if (wanted.socket_hooks && !settings.watches_calls)
			note_preempted_write(&leaving->own.requests);
		if (wanted.commands)
			check_command(leaving, turns->since);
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
	record->wait = wait;
	record->quiet = quiet;
	record->process_lives = state & TASK_DEAD && more_of(prev)->signal->live.counter > 0 &&
				!(more_of(prev)->signal->flags & SIGNAL_GROUP_EXIT);
	if (leaving) {
		leaving->own.sched.waiting_since = turns->since;
		turns->clock_lead = turns->since - more_of(prev)->se.exec_start;
	}
	submit(shared, record);
	return 0;
}

// Unlike sched_wakeup, this runs in the waker.
HOOK("tp_btf/sched_waking", sched_waking, u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0], *current = bpf_get_current_task_btf();
	// The current thread has not slept yet, and now it will not. Only then can interrupts be on, and
	// the kernel skips this hook for a wakeup that interrupts it, so it leaves at once.
	if (task == current)
		return 0;
	struct task_state *target = followed(task), *state = followed(current);
	// A socket's own hook comes only when its send is over.
	if (!settings.watches_calls && state)
		caught_in_call(state, user_registers(current), SENDS, 0);
	struct shared *shared = target ? tracing() : NULL;
	if (!shared)
		return 0;
	struct waker waker = {};
	take_waker(ctx, SITE_WAKING, state, &waker);
	if (state && state->own.sched.off_cpu)
		send_resumed(state);
	report_ready_file(shared, task, target, waker.kind == WAKER_THREAD);
	report_due_timer(ctx, shared, task, target);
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
	record->intake = state && waker.kind == WAKER_THREAD ? intake_of(&state->own.sched.traffic) : INTAKE_UNKNOWN;
	target->own.sched.waiting_since = record->head.header.time;
	submit(shared, record);
	return 0;
}

INLINE void send_found(struct shared *shared, struct task_struct *task, struct task_state *state, u32 found,
		       u32 user, u32 kernel, struct wait *wait)
{
	struct found_record *record = reserve(shared, RECORD_FOUND, sizeof(*record), user, kernel);
	if (!record)
		return;
	state->own.sched.seen = true;
	state->own.sched.tid = state->ids.tid;
	identify(&record->head.who, task, state);
	record->state = found;
	record->join_address = join_address(task);
	record->wait = *wait;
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
		send_found(shared, task, state, ON_CPU, STACK_NONE, STACK_NONE, &(struct wait){});
	return 0;
}

// Attached after the engine's hook, which is what starts the trace of a launched command.
HOOK("tp_btf/sched_process_exec", sched_exec, u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct task_state *state = followed_running(task);
	struct shared *shared = state ? tracing() : NULL;
	struct exec_record *record = shared ? reserve(shared, RECORD_EXEC, sizeof(*record), 0, 0) : NULL;
	if (!record)
		return 0;
	identify(&record->head.who, task, state);
	struct sched_state *own = &state->own.sched;
	record->former_tid = own->tid == state->ids.tid ? 0 : own->tid;
	own->tid = state->ids.tid;
	submit(shared, record);
	// User space forgets the old command line here.
	own->command = own->command_unchanged = 0;
	if (wanted.commands)
		check_command(state, 0);
	return 0;
}

// Its context starts with the registers that the timer interrupted.
HOOK("perf_event", sched_sample, struct sampled_registers *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = followed_running(task);
	struct shared *shared = state ? tracing() : NULL;
	if (!shared)
		return 0;
	if (wanted.commands)
		check_command(state, bpf_ktime_get_ns());
	u32 kernel = was_in_user_code(ctx) ? STACK_NONE : kernel_stack(ctx, state, NO_SITE);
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
	struct sched_state *own = &state->own.sched;
	struct wait wait = {};
	if (found != ON_CPU && !(found & TASK_NEW)) {
		own->ran = task->se.sum_exec_runtime;
		own->switches = task->nvcsw + task->nivcsw;
		if (found & TASK_ASLEEP)
			take_wait(task, number_from(task), &own->multiple, &wait);
		own->object_unread = wait.kind == WAIT_UNREAD;
		own->off_cpu = true;
		if (own->multiple.kind == MULTIPLE_EPOLL || own->multiple.count > 1)
			own->traffic.intake = INTAKE_NOTHING;
		own->traffic.reads_counted = count_of_reads(task);
		own->traffic.writes_before = count_of_writes(task);
		kernel = sleeping_kernel_stack(task, state);
		user = sleeping_user_stack(shared, task);
	}
	send_found(shared, task, state, found, user, kernel, &wait);
}

INLINE void sched_on_forked(struct shared *shared, struct task_struct *child, struct task_state *state)
{
	struct task_struct *parent = bpf_get_current_task_btf();
	struct task_state *parents = followed_running(parent);
	struct fork_record *record = reserve(shared, RECORD_FORK, sizeof(*record), 0, 0);
	if (!record)
		return;
	state->own.sched.seen = true;
	state->own.sched.tid = state->ids.tid;
	state->own.sched.off_cpu = true;
	// User space gives the child its parent's command line.
	state->own.sched.command = parents ? parents->own.sched.command : 0;
	record->join_address = join_address(child);
	identify(&record->head.who, parent, parents);
	identify(&record->child, child, state);
	submit(shared, record);
}
