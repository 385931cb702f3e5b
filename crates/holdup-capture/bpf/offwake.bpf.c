// Off-CPU time, summed by the sleeper's and the waker's stacks. offwake/wire.rs mirrors the layouts.
#include "kernel.h"

struct task_own {
	// When it left the CPU, or zero while it is on one.
	u64 since;
	// Its CPU time at that moment.
	u64 ran;
	u32 user, kernel;
	u32 preempted, unused;
	char comm[16];
	// A `struct waker`. A waking can come before the switch-out, so only the switch-in clears it.
	u64 waker[4];
};

#include "waker.h"

enum { SITE_SWITCH = 1, SITE_WAKING };
enum { WAKER_PREEMPTED = 16, WAKER_PENDING };
enum { ALL_THREADS, USER_THREADS, KERNEL_THREADS };

const volatile struct filter {
	u64 min_ns, max_ns;
	// Negative for any state.
	s32 state;
	u8 threads, kernel_stacks;
} filter;

struct wait {
	u32 tid, user, kernel, began_before;
	char comm[16];
	struct waker waker;
};

struct sum {
	u64 ns, count;
};

struct wait_record {
	struct header header;
	u64 ns;
	struct wait wait;
};
RECORD(RECORD_WAIT, FIRST_OWN_RECORD, struct wait_record)

// A key holds its thread's id, so only one CPU at a time adds to it.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct wait);
	__type(value, struct sum);
} sums SEC(".maps");

// Blocked and preempted time that fitted in neither the table nor the ring.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 2);
	__type(key, u32);
	__type(value, struct sum);
} overflow SEC(".maps");

INLINE bool is_wanted(struct task_struct *task, u32 state)
{
	if (filter.threads != ALL_THREADS && !(task->flags & PF_KTHREAD) != (filter.threads == USER_THREADS))
		return false;
	return filter.state < 0 || (filter.state ? state & filter.state : state == TASK_RUNNING);
}

INLINE void add_wait(struct shared *shared, struct wait_record *record, u32 preempted)
{
	struct wait *wait = &record->wait;
	// A ticket seldom occurs twice, so it would only fill the table.
	if (!((wait->user | wait->kernel | wait->waker.user | wait->waker.kernel) & STACK_TICKET)) {
		struct sum *sum = bpf_map_lookup_elem(&sums, wait), first = { record->ns, 1 };
		if (sum) {
			sum->ns += record->ns;
			sum->count++;
			return;
		}
		if (!bpf_map_update_elem(&sums, wait, &first, BPF_NOEXIST))
			return;
	}
	if (!send_record(shared, RECORD_WAIT, &record->header, sizeof(*record), WAKE_IF_FILLING))
		return;
	struct sum *rest = bpf_map_lookup_elem(&overflow, &preempted);
	if (rest) {
		__sync_fetch_and_add(&rest->ns, record->ns);
		__sync_fetch_and_add(&rest->count, 1);
	}
	count_lost_event(shared);
}

INLINE void end_wait(struct shared *shared, struct task_state *state, u64 now, u32 kind_if_unseen)
{
	struct task_own *own = &state->own;
	u64 ns = now - own->since;
	if (!own->since || now < own->since || ns < filter.min_ns || ns > filter.max_ns)
		return;
	struct wait_record record = { .ns = ns, .wait = { state->ids.tid, own->user, own->kernel } };
	__builtin_memcpy(record.wait.comm, own->comm, sizeof(own->comm));
	record.wait.began_before = own->since == shared->started;
	if (own->preempted)
		record.wait.waker.kind = WAKER_PREEMPTED;
	else if (((struct waker *)own->waker)->kind == WAKER_UNSEEN)
		record.wait.waker.kind = kind_if_unseen;
	else
		__builtin_memcpy(&record.wait.waker, own->waker, sizeof(own->waker));
	add_wait(shared, &record, own->preempted);
}

// Some kernels skip the hook for some switches. The thread's CPU time says when it came back.
INLINE void end_unseen_wait(struct shared *shared, struct task_struct *task, struct task_state *state, u64 now)
{
	__sync_fetch_and_add(&shared->unseen_switches, 1);
	end_wait(shared, state, now - (task->se.sum_exec_runtime - state->own.ran), WAKER_UNSEEN);
}

HOOK("tp_btf/sched_switch", offwake_switch, u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1], *next = (void *)ctx[2];
	struct task_state *leaving = traced_state(prev), *arriving = state_of(next);
	struct shared *shared = EITHER(leaving, arriving) ? tracing() : NULL;
	if (!shared)
		return 0;
	u64 now = bpf_ktime_get_ns();
	if (arriving) {
		end_wait(shared, arriving, now, WAKER_UNSEEN);
		arriving->own.since = 0;
		((struct waker *)arriving->own.waker)->kind = WAKER_UNSEEN;
	}
	u32 state = (u8)ctx[0] ? TASK_RUNNING : prev->__state;
	if (leaving) {
		struct task_own *own = &leaving->own;
		if (own->since)
			end_unseen_wait(shared, prev, leaving, now);
		own->ran = prev->se.sum_exec_runtime;
		own->since = !(state & TASK_DEAD) && is_wanted(prev, state) ? now : 0;
		if (!own->since)
			return 0;
		own->preempted = state == TASK_RUNNING;
		copy_comm(own->comm, prev);
		own->kernel = filter.kernel_stacks ? kernel_stack(ctx, leaving, SITE_SWITCH) : STACK_NONE;
		own->user = user_stack(leaving);
	}
	return 0;
}

// Unlike sched_wakeup, this runs in the waker.
HOOK("tp_btf/sched_waking", offwake_waking, u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct task_state *state = state_of(task);
	if (!state || (!state->own.since && !is_traced(task, state)) || !tracing())
		return 0;
	// The current thread has not slept yet, and now it will not.
	if (task != bpf_get_current_task_btf() && is_wanted(task, task->__state))
		take_waker(ctx, SITE_WAKING, state_of(bpf_get_current_task_btf()), (struct waker *)state->own.waker);
	return 0;
}

INLINE void on_existing(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	u32 found = task->__state;
	if (task->on_cpu || (found & TASK_NEW) || !is_wanted(task, found))
		return;
	u32 kernel = filter.kernel_stacks ? sleeping_kernel_stack(task, state) : STACK_NONE;
	u32 user = sleeping_user_stack(shared, task);
	struct task_own *own = &state->own;
	// The hooks are live, and know better if the thread has run meanwhile.
	if (task->on_cpu || __sync_val_compare_and_swap(&own->since, 0, shared->started))
		return;
	own->ran = task->se.sum_exec_runtime;
	own->kernel = kernel;
	own->user = user;
	own->preempted = found == TASK_RUNNING;
	bpf_probe_read_kernel_str(own->comm, sizeof(own->comm), task->comm);
}

INLINE void on_remaining(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	end_wait(shared, state, shared->ended, WAKER_PENDING);
}

INLINE void on_forked(struct shared *shared, struct task_struct *child, struct task_state *state)
{
}
