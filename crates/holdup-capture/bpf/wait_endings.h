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

// Gives the file's inode. No hook sees an accept, so a listener that is ready counts as read.
GLOBAL u64 note_ready_file(struct traffic *traffic, u64 file_at, u32 fd)
{
	struct inode *inode = PEEK((struct file *)file_at, f_inode);
	if (!traffic)
		return 0;
	// A descriptor that has been sent on is no listener, and most are such.
	u64 number = PEEK(inode, i_ino);
	if (traffic->asked[fd % ASKED_SLOTS].inode == number || BPF_CORE_READ(inode, i_sb, s_magic) != SOCKFS_MAGIC)
		return number;
	struct socket *socket = BPF_CORE_READ((struct file *)file_at, private_data);
	struct sock_common *sock = BPF_CORE_READ(socket, sk);
	if (traffic->intake == INTAKE_NOTHING && BPF_CORE_READ(sock, skc_state) == TCP_LISTEN) {
		traffic->intake = INTAKE_ONE;
		traffic->intake_fd = fd;
	}
	return number;
}

static __noinline void send_waited_on(struct shared *shared, struct task_struct *task, struct task_state *state, u64 file, u32 fd)
{
	struct file *open = settings.watches_calls || fd == NO_DESCRIPTOR ? NULL : (void *)file_of_descriptor(task, fd);
	u64 inode = open ? note_ready_file(&state->own.sched.traffic, (u64)open, fd) : 0;
	struct waited_on_record *record = file ? reserve(shared, RECORD_WAITED_ON, sizeof(*record), 0, 0) : NULL;
	if (!record)
		return;
	identify(&record->head.who, task, state);
	record->file = file;
	record->asked = asked_on(&state->own.sched.traffic, fd, inode);
	submit(shared, record);
}

// When the thread is first seen after a poll or a select, whose memory says what that reported.
GLOBAL int report_polled_file(struct task_state *state, u64 call)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct shared *shared = tracing();
	if (!state)
		return 0;
	struct multiple_wait *multiple = &state->own.sched.multiple;
	// Another select has filled the sets in afresh.
	bool is_refilled = multiple->kind == MULTIPLE_SELECT && waits_on(call) == ON_SELECT;
	// After two reads that no hook saw, it may have polled again too.
	is_refilled |= !settings.watches_calls && count_of_reads(task) - state->own.sched.traffic.reads_counted > 1;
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
		note_traffic(&state->own.sched.traffic, kind, call_argument(regs, 0), 0);
}

// For the current thread, which a hook has caught reading or sending, if that is what its call does.
INLINE void caught_in_call(struct task_state *state, struct pt_regs *regs, enum call_traffic kind, u64 inode)
{
	struct traffic *traffic = &state->own.sched.traffic;
	if (traffic_of(call_number(regs)) != kind)
		return;
	if (kind == SENDS || traffic->intake != INTAKE_UNKNOWN)
		note_traffic(traffic, kind, call_argument(regs, 0), inode);
	// The kernel is about to count it.
	if (kind == READS && is_counted_as_read(call_number(regs)))
		traffic->reads_counted++;
}

struct socket___owned {
	struct file *file;
} __attribute__((preserve_access_index));

struct sock___owned {
	struct socket___owned *sk_socket;
} __attribute__((preserve_access_index));

INLINE void caught_on_socket(struct task_state *state, struct pt_regs *regs, struct sock___owned *sock, enum call_traffic kind)
{
	if (state->own.sched.multiple.kind > MULTIPLE_EPOLL)
		report_polled_file(state, 0);
	caught_in_call(state, regs, kind, sock->sk_socket->file->f_inode->i_ino);
}

INLINE int on_socket_traffic(struct sock___owned *sock, enum call_traffic kind)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = state_of(task);
	if (state)
		caught_on_socket(state, user_registers(task), sock, kind);
	return 0;
}

HOOK("tp_btf/sock_send_length", engine_socket_sent, u64 *ctx)
{
	return on_socket_traffic((void *)ctx[0], SENDS);
}

HOOK("tp_btf/sock_recv_length", engine_socket_read, u64 *ctx)
{
	return on_socket_traffic((void *)ctx[0], READS);
}

// A write to a file changes its time, at least once in each tick.
HOOK("tp_btf/writeback_mark_inode_dirty", engine_file_written, u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = state_of(task);
	struct pt_regs *regs = user_registers(task);
	if (state && traffic_of(call_number(regs)) == SENDS)
		note_send(&state->own.sched.traffic, call_argument(regs, 0));
	return 0;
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

// The pipe or eventfd that the current thread is reading or writing, or 0. Both of its ends are one object.
GLOBAL u64 channel_in_use(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = user_registers(task);
	enum call_traffic kind = traffic_of(call_number(regs));
	if (!task->mm || (kind != READS && kind != SENDS))
		return 0;
	struct file *file = (void *)file_of_descriptor(task, call_argument(regs, 0));
	u64 magic = BPF_CORE_READ(file, f_inode, i_sb, s_magic);
	return magic == ANON_INODE_MAGIC || (BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) == S_IFIFO ? (u64)file : 0;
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
	// No hook may see it read from such a descriptor, and by its next wait the array may be gone.
	// Under PREEMPT_RT that wait is often for the waker's spinlock, still inside the call.
	u64 channel = by_thread && multiple->kind > MULTIPLE_EPOLL ? channel_in_use() : 0;
	if (channel) {
		if (!settings.watches_calls)
			multiple->kind = MULTIPLE_NONE;
		send_waited_on(shared, task, state, id_of_file(0, channel), NO_DESCRIPTOR);
	}
	if (multiple->kind != MULTIPLE_EPOLL)
		return;
	multiple->kind = MULTIPLE_NONE;
	u32 fd = 0;
	u64 file = ready_file(file_of_descriptor(task, multiple->count), &fd);
	// Through memory, which turns the pointer into a number without a call.
	*(volatile u64 *)multiple->at = (u64)task;
	send_waited_on(shared, task, state, id_of_file(*(volatile u64 *)multiple->at, file), fd);
}

INLINE void report_due_timer(void *ctx, struct shared *shared, struct task_struct *task, struct task_state *state)
{
	struct expiry *expiry = own_expiry();
	if (!expiry || !expiry->due || expiry->due > expiry->began)
		return;
	bool is_long = expiry->began - expiry->due >= LONG_DELAY_NS, behind_timer = is_long && is_behind_timer(expiry);
	if (is_long && !behind_timer && !expiry->stack)
		expiry->stack = kernel_stack(ctx, NULL, NO_SITE);
	u32 kernel = is_long && !behind_timer ? expiry->stack : STACK_NONE;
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
	struct sampled_registers sampled;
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
