// System calls, tracepoints and page faults for `holdup trace`. trace/wire.rs mirrors the layouts.
//
// A call is filtered by number at its entry, and by duration and result at its exit. Only then is
// its stack taken, once.
#include "kernel.h"

struct blocked {
	u64 slept, runnable;
	// A `struct waker`: who ended the longest sleep.
	u64 waker[4];
};

struct task_own {
	// Zero outside a traced call.
	u64 entered;
	u64 arguments[6], files[2];
	// A timeout as it was passed. The kernel writes what is left of it to the same place.
	u64 time[2];
	u32 number, flags;
	// Where a call was interrupted that the kernel may run again.
	u64 restart_sp;

	u64 off_since, woken_at, longest;
	u32 preempted, asleep_in, slept_in, unused;
	u64 waker[4];
	struct blocked blocked;
};

#define OWN_SYS_ENTER
#include "arguments.h"
#include "buckets.h"
#include "descriptor.h"
#include "waker.h"

enum { SITE_SWITCH = 1, SITE_WAKING, SITE_EXIT };
enum { BEGAN_BEFORE = 1, UNFINISHED = 2, RESTARTED = 4, NEVER_RETURNS = 8, HAS_TIME = 16 };

// 32-bit calls are numbered from CALLS on. The last of each half stands for all larger numbers.
#define CALLS 1024
#define IS_32_BIT (1u << 31)
#define OPEN_CALLS 4096
#define EINTR 4
#define MAX_ERRNO 4095
#define FIRST_RESTART 512
#define LAST_RESTART 516

const volatile struct job {
	u64 cpus[16];
	u64 min_ns;
	u32 max_buffer;
	u8 lines, sums, failures_only, kernel_stacks;
} job;

struct plan {
	u8 wanted, captures[6], has_memory;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 2 * CALLS);
	__type(key, u32);
	__type(value, struct plan);
} plans SEC(".maps");

// When each call that is off its CPU began, by thread id. The reader holds later lines back for it.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, OPEN_CALLS);
	__type(key, u32);
	__type(value, u64);
} open_calls SEC(".maps");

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
	u32 kind, unused;
	struct sum_key key;
	struct sum sum;
};

// A key holds its thread's id, so only one CPU at a time adds to it.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct sum_key);
	__type(value, struct sum);
} sums SEC(".maps");

INLINE struct plan *plan_of(u32 number)
{
	u32 index = number & ~IS_32_BIT;
	index = (index < CALLS ? index : CALLS - 1) + (number & IS_32_BIT ? CALLS : 0);
	return bpf_map_lookup_elem(&plans, &index);
}

INLINE bool on_wanted_cpu(void)
{
	u32 cpu = bpf_get_smp_processor_id();
	return job.cpus[cpu / 64 % 16] >> (cpu % 64) & 1;
}

INLINE void set_open(struct task_state *state, u64 since)
{
	u32 index = state->ids.tid % OPEN_CALLS;
	u64 *slot = bpf_map_lookup_elem(&open_calls, &index);
	if (slot)
		*slot = since;
}

INLINE bool is_failure(s64 result)
{
	return result < 0 && result >= -MAX_ERRNO;
}

// False if the call is not wanted.
INLINE bool begin_call(struct task_struct *task, struct task_own *own, u32 number, u32 flags)
{
	number = (number & ~IS_32_BIT) | (in_32_bit_call(task) ? IS_32_BIT : 0);
	struct plan *plan = plan_of(number);
	if (!plan || !plan->wanted)
		return false;
	own->number = number;
	own->flags = flags;
	own->longest = own->slept_in = own->off_since = own->blocked.slept = own->blocked.runnable = 0;
	if (!job.lines)
		return true;
	read_arguments(user_registers(task), number & IS_32_BIT, own->arguments);
	own->files[0] = own->files[1] = 0;
	if (!plan->has_memory)
		return true;
	// Now, because the call may close the descriptor or change the timeout.
	u64 task_at = number_from(task);
	for (int i = 0, files = 0; i < 6; i++) {
		if (plan->captures[i] == DESCRIPTOR)
			own->files[files++ & 1] = path_of_descriptor(task_at, own->arguments[i]);
		else if (plan->captures[i] == TIME && !(flags & BEGAN_BEFORE))
			own->flags |= bpf_probe_read_user(own->time, sizeof(own->time), (void *)own->arguments[i]) ? 0 : HAS_TIME;
	}
	return true;
}

INLINE void end_off_cpu(struct task_own *own, u64 now)
{
	u64 woken = own->preempted ? own->off_since : own->woken_at ?: now;
	woken = woken < own->off_since ? own->off_since : woken > now ? now : woken;
	own->blocked.slept += woken - own->off_since;
	own->blocked.runnable += now - woken;
	if (!own->preempted && woken - own->off_since >= own->longest) {
		own->longest = woken - own->off_since;
		own->slept_in = own->asleep_in;
		__builtin_memcpy(own->blocked.waker, own->waker, sizeof(own->waker));
	}
	own->off_since = 0;
}

INLINE void describe_thread(struct head *head, struct task_struct *task, struct task_state *state)
{
	head->pid = state->ids.pid;
	head->tid = state->ids.tid;
	copy_comm(head->comm, task);
}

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
	struct task_own *own = &state->own;
	struct plan *plan = plan_of(own->number);
	struct message *message = plan ? begin_message(kind) : NULL;
	if (!message)
		return -1;
	struct head *head = &message->head;
	describe_thread(head, task, state);
	head->flags = own->flags;
	head->time = own->entered;
	head->duration = duration;
	head->result = result;
	head->number = own->number;
	head->user = key->user;
	head->kernel = key->kernel;
	__builtin_memcpy(head->arguments, own->arguments, sizeof(own->arguments) + sizeof(own->files));
	if (plan->has_memory && memory)
		append_arguments(message);
	if (own->flags & HAS_TIME)
		append(message, ITEM_DATA, number_from(own->time), sizeof(own->time), KERNEL_BYTES);
	if (own->blocked.slept || own->blocked.runnable)
		append(message, ITEM_BLOCKED, number_from(&own->blocked), sizeof(own->blocked), KERNEL_BYTES);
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
	return bpf_ringbuf_output(&ring, record, sizeof(*record), wakeup(shared, false));
}

// `ctx` is null for a thread other than the current one.
INLINE void end_call(void *ctx, struct shared *shared, struct task_struct *task, struct task_state *state, u64 now, s64 result)
{
	struct task_own *own = &state->own;
	u64 duration = now > own->entered ? now - own->entered : 0;
	if (own->off_since)
		end_off_cpu(own, now);
	if (own->blocked.slept || own->blocked.runnable)
		set_open(state, 0);
	if (duration < job.min_ns || (job.failures_only && !is_failure(result)))
		return;

	struct sum_record record = { RECORD_SUM, .key = { state->ids.tid, own->number } };
	record.key.user = ctx ? user_stack(state) : sleeping_user_stack(shared, task);
	if (job.kernel_stacks)
		record.key.kernel = own->slept_in ?: ctx ? kernel_stack(ctx, state, SITE_EXIT) : STACK_NONE;
	long lost = 0;
	if (job.lines)
		lost = send_call(shared, task, state, RECORD_CALL, &record.key, duration, result, ctx && !ends_address_space(own->number));
	if (job.sums) {
		record.key.error = is_failure(result) ? -result : 0;
		record.key.bucket = bucket_of(duration);
		record.key.partial = own->flags & (BEGAN_BEFORE | UNFINISHED);
		lost |= add_sum(shared, task, &record, duration);
	}
	if (lost)
		count_lost_event(shared);
}

HOOK("tp_btf/sys_enter", trace_enter, u64 *ctx)
{
	struct pt_regs *regs = (void *)ctx[0];
	long number = ctx[1];
	if (settings.user_stacks)
		watch_address_space(regs, number);
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = state_of(task);
	// A launched command is seen from the exec that starts it, unless that fails.
	if (!state || !(is_traced(task, state) || (state->mark == TRACED_FROM_EXEC && number == SYS_execve)))
		return 0;
	struct shared *shared = tracing();
	struct task_own *own = &state->own;
	bool restarted = own->restart_sp == regs->sp;
	own->restart_sp = restarted ? 0 : own->restart_sp;
	own->entered = 0;
	if (!shared || !on_wanted_cpu() || !begin_call(task, own, number, restarted ? RESTARTED : 0))
		return 0;
	own->entered = bpf_ktime_get_ns();
	if (never_returns(own->number & ~IS_32_BIT, own->number & IS_32_BIT)) {
		own->flags |= NEVER_RETURNS;
		end_call(ctx, shared, task, state, own->entered, 0);
		own->entered = 0;
	} else if (job.lines && ends_address_space(own->number)) {
		send_call(shared, task, state, RECORD_EXEC_ARGUMENTS, &(struct sum_key){}, 0, 0, true);
	}
	return 0;
}

HOOK("tp_btf/sys_exit", trace_exit, u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = state_of(task);
	if (!state)
		return 0;
	struct pt_regs *regs = (void *)ctx[0];
	s64 result = ctx[1];
	if (result <= -FIRST_RESTART && result >= -LAST_RESTART)
		state->own.restart_sp = regs->sp;
	// A signal handler has returned to the call, which failed after all.
	else if (result == -EINTR && regs->sp == state->own.restart_sp)
		state->own.restart_sp = 0;
	if (!state->own.entered)
		return 0;
	struct shared *shared = tracing();
	if (!shared)
		return 0;
	if (state->mark == TRACED)
		end_call(ctx, shared, task, state, bpf_ktime_get_ns(), result);
	state->own.entered = 0;
	return 0;
}

HOOK("tp_btf/sched_switch", trace_switch, u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1];
	struct task_state *leaving = state_of(prev), *arriving = state_of((void *)ctx[2]);
	if (arriving) {
		if (arriving->own.off_since)
			end_off_cpu(&arriving->own, bpf_ktime_get_ns());
		arriving->own.woken_at = 0;
		((struct waker *)arriving->own.waker)->kind = WAKER_UNSEEN;
	}
	if (!leaving || !leaving->own.entered || !tracing())
		return 0;
	struct task_own *own = &leaving->own;
	own->off_since = bpf_ktime_get_ns();
	own->preempted = (u8)ctx[0] || prev->__state == TASK_RUNNING;
	if (job.kernel_stacks && !own->preempted)
		own->asleep_in = kernel_stack(ctx, leaving, SITE_SWITCH);
	set_open(leaving, own->entered);
	return 0;
}

HOOK("tp_btf/sched_waking", trace_waking, u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct task_state *state = state_of(task);
	if (state && state->own.entered && task != bpf_get_current_task_btf() && tracing()) {
		state->own.woken_at = bpf_ktime_get_ns();
		take_waker(ctx, SITE_WAKING, (struct waker *)state->own.waker);
	}
	return 0;
}

// The cookie says which event this is.
// A record does not say how long it is. The buffer that holds it is longer than this, except for
// the syscalls:* events, whose short records lie near the end of the kernel's stack.
#define TRACEPOINT_SIZE 1024
#define SYSCALL_EVENT_SIZE 64

INLINE void send_event(void *ctx, u32 kind, u64 address, u32 size)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = traced_state(task);
	struct shared *shared = state && on_wanted_cpu() ? tracing() : NULL;
	if (!shared)
		return;
	u32 user = user_stack(state), kernel = job.kernel_stacks ? kernel_stack(ctx, state, NO_SITE) : STACK_NONE;
	struct message *message = begin_message(kind);
	if (message) {
		describe_thread(&message->head, task, state);
		message->head.time = bpf_ktime_get_ns();
		message->head.number = bpf_get_attach_cookie(ctx);
		message->head.user = user;
		message->head.kernel = kernel;
		if (!size)
			message->head.arguments[0] = address;
		else if (append(message, ITEM_DATA, address, size, KERNEL_BYTES) &&
			 append(message, ITEM_DATA, address, SYSCALL_EVENT_SIZE, KERNEL_BYTES))
			count_lost_event(shared);
	}
	if (!message || send_message(shared, message))
		count_lost_event(shared);
}

HOOK("tracepoint", trace_tracepoint, void *ctx)
{
	send_event(ctx, RECORD_TRACEPOINT, number_from(ctx), TRACEPOINT_SIZE);
	// Zero would keep the event from everybody else's perf.
	return 1;
}

struct fault_context {
	struct pt_regs regs;
	u64 period, address;
};

HOOK("perf_event", trace_fault, struct fault_context *ctx)
{
	send_event(ctx, RECORD_FAULT, ctx->address, 0);
	return 0;
}

INLINE void on_existing(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	struct task_own *own = &state->own;
	s64 number = user_registers(task)->orig_ax;
	// Only a sleeper's registers are sure to be those of a call in progress.
	if (!task->mm || task->on_cpu || task->__state == TASK_RUNNING || number < 0 || own->entered ||
	    !user_registers(task)->ip || !begin_call(task, own, number, BEGAN_BEFORE))
		return;
	own->preempted = false;
	own->asleep_in = job.kernel_stacks ? sleeping_kernel_stack(task, state) : STACK_NONE;
	own->off_since = own->entered = shared->started;
	set_open(state, own->entered);
}

INLINE void on_remaining(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	state->own.flags |= UNFINISHED;
	if (state->own.entered)
		end_call(NULL, shared, task, state, shared->ended, 0);
}

INLINE void on_forked(struct shared *shared, struct task_struct *child, struct task_state *state)
{
}
