// What a wait turns out to have been on, and when it should have ended.
#pragma once

#include "sched_records.h"
#include "timers.h"
#include "waker.h"

struct vm_area_struct {
	struct file *vm_file;
} __attribute__((preserve_access_index));

struct sock___queue {
	struct sk_buff_head {
		u32 qlen;
	} __attribute__((preserve_access_index)) sk_receive_queue;
} __attribute__((preserve_access_index));

#define NO_DESCRIPTOR (~0u)

INLINE void send_waited_on(struct shared *shared, struct task_struct *task, struct task_state *state, u64 file, u32 fd)
{
	struct waited_on_record *record = file ? reserve(shared, RECORD_WAITED_ON, sizeof(*record), 0, 0) : NULL;
	if (!record)
		return;
	identify(&record->head.who, task, state);
	record->file = file;
	record->asked = asked_on(&state->own.sched.traffic, fd);
	submit(shared, record);
}

// At the thread's first system call after a poll or a select, whose memory says what that reported.
GLOBAL int report_polled_file(struct task_state *state, u64 call)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct shared *shared = tracing();
	if (!state)
		return 0;
	struct multiple_wait *multiple = &state->own.sched.multiple;
	// Another select has filled the sets in afresh.
	bool is_refilled = multiple->kind == MULTIPLE_SELECT && waits_on(call) == ON_SELECT;
	s32 fd = is_refilled ? -1 : end_multiple_wait(multiple);
	multiple->kind = MULTIPLE_NONE;
	if (shared && fd >= 0)
		send_waited_on(shared, task, state, id_of_descriptor(task, 0, fd), fd);
	return 0;
}

// For every system call of every thread, so it returns early.
INLINE void sched_on_call(struct pt_regs *regs, long call)
{
	struct task_state *state = state_of(bpf_get_current_task_btf());
	if (!state)
		return;
	state->own.sched.slept_in_fault = false;
	if (state->own.sched.multiple.kind > MULTIPLE_EPOLL)
		report_polled_file(state, call);
	enum call_traffic kind = traffic_of(call);
	if (kind == SENDS || (kind != NO_TRAFFIC && state->own.sched.traffic.intake != INTAKE_UNKNOWN))
		note_traffic(&state->own.sched.traffic, kind, regs->di);
}

// Runs over all threads once, if one that was found asleep has its object in its own memory.
SEC("iter.s/task")
int sched_read_waits(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct shared *shared = shared_state();
	if (!task)
		return 0;
	struct task_state *state = state_of(task);
	if (!shared || !state || !state->own.sched.object_unread || !state->own.sched.off_cpu)
		return 0;
	u64 file = take_unread_wait(task, &state->own.sched.multiple);
	// Unless it has moved on meanwhile.
	if (state->own.sched.object_unread && state->own.sched.off_cpu)
		send_waited_on(shared, task, state, file, NO_DESCRIPTOR);
	state->own.sched.object_unread = false;
	return 0;
}

GLOBAL int has_received(u64 file_at)
{
	struct socket *socket = BPF_CORE_READ((struct file *)file_at, private_data);
	struct sock___queue *sock = (void *)BPF_CORE_READ(socket, sk);
	return BPF_CORE_READ(sock, sk_receive_queue.qlen) > 0;
}

// The next two are for a thread that is being woken, and come before the record of that.
INLINE void report_ready_file(struct shared *shared, struct task_struct *task, struct task_state *state, bool by_thread)
{
	struct multiple_wait *multiple = &state->own.sched.multiple;
	// A client has often reused its array by its next call. If its time ran out or data came, it
	// was waiting for its connection.
	if (multiple->kind == MULTIPLE_POLL && multiple->connection) {
		u32 fd = multiple->connection - 1;
		u64 file = file_of_descriptor(task, fd);
		if (!by_thread || has_received(file))
			send_waited_on(shared, task, state, id_of_file(number_from(task), file), fd);
	}
	if (multiple->kind != MULTIPLE_EPOLL)
		return;
	multiple->kind = MULTIPLE_NONE;
	u32 fd = 0;
	u64 file = ready_file(file_of_descriptor(task, multiple->count), &fd);
	send_waited_on(shared, task, state, id_of_file(number_from(task), file), fd);
}

INLINE void report_due_timer(void *ctx, struct shared *shared, struct task_struct *task, struct task_state *state)
{
	struct expiry *expiry = own_expiry();
	if (!expiry || !expiry->due || expiry->due > expiry->began)
		return;
	bool is_long = expiry->began - expiry->due >= LONG_DELAY_NS, behind_timer = is_long && is_behind_timer(expiry);
	u32 kernel = is_long && !behind_timer ? kernel_stack(ctx, NULL, NO_SITE) : STACK_NONE;
	struct timer_record *record = reserve(shared, RECORD_TIMER_DUE, sizeof(*record), 0, kernel);
	if (!record)
		return;
	identify(&record->head.who, task, state);
	record->due = expiry->due;
	record->behind_timer = behind_timer;
	submit_record(shared, record, WAKE_NEVER);
}

static long take_mapped_file(struct task_struct *task, struct vm_area_struct *area, u64 *file)
{
	*file = (u64)BPF_CORE_READ(area, vm_file);
	return 0;
}

struct major_fault_context {
	struct pt_regs regs;
	u64 period, address;
};

// The kernel reports a major fault when it is over, and only then says where it was.
HOOK("perf_event", sched_major_fault, struct major_fault_context *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = state_of(task);
	if (!state || !state->own.sched.slept_in_fault)
		return 0;
	state->own.sched.slept_in_fault = false;
	struct shared *shared = tracing();
	u64 file = 0;
	if (shared && !bpf_find_vma(task, ctx->address, take_mapped_file, &file, 0))
		send_waited_on(shared, task, state, id_of_file(0, file), NO_DESCRIPTOR);
	return 0;
}
