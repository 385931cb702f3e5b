// The time that a system call spends off its CPU, and who ends it.
#pragma once

#include "syscall_job.h"
#include "waker.h"

#define OPEN_CALLS 4096

// When each call that is off its CPU began, by thread id. The reader holds later lines back for it.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, OPEN_CALLS);
	__type(key, u32);
	__type(value, u64);
} open_calls SEC(".maps");

INLINE void set_open(struct task_state *state, u64 since)
{
	u32 index = state->ids.tid % OPEN_CALLS;
	u64 *slot = bpf_map_lookup_elem(&open_calls, &index);
	if (slot)
		*slot = since;
}

INLINE void end_off_cpu(struct syscall_state *call, u64 now)
{
	u64 woken = call->preempted ? call->off_since : call->woken_at ?: now;
	woken = woken < call->off_since ? call->off_since : woken > now ? now : woken;
	call->blocked.slept += woken - call->off_since;
	call->blocked.runnable += now - woken;
	if (!call->preempted && woken - call->off_since >= call->longest) {
		call->longest = woken - call->off_since;
		call->slept_in = call->asleep_in;
		__builtin_memcpy(call->blocked.waker, call->waker, sizeof(call->waker));
	}
	call->off_since = 0;
}

HOOK("tp_btf/sched_switch", trace_switch, u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1];
	struct task_state *leaving = state_of(prev), *arriving = state_of((void *)ctx[2]);
	if (arriving) {
		if (arriving->own.call.off_since)
			end_off_cpu(&arriving->own.call, bpf_ktime_get_ns());
		arriving->own.call.woken_at = 0;
		((struct waker *)arriving->own.call.waker)->kind = WAKER_UNSEEN;
	}
	if (!leaving || !leaving->own.call.entered || !tracing())
		return 0;
	struct syscall_state *call = &leaving->own.call;
	call->off_since = bpf_ktime_get_ns();
	call->preempted = (u8)ctx[0] || prev->__state == TASK_RUNNING;
	if (job.kernel_stacks && !call->preempted)
		call->asleep_in = kernel_stack(ctx, leaving, SITE_CALL_SWITCH);
	set_open(leaving, call->entered);
	return 0;
}

HOOK("tp_btf/sched_waking", trace_waking, u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct task_state *state = state_of(task);
	if (state && state->own.call.entered && task != bpf_get_current_task_btf() && tracing()) {
		state->own.call.woken_at = bpf_ktime_get_ns();
		take_waker(ctx, SITE_CALL_WAKING, state_of(bpf_get_current_task_btf()), (struct waker *)state->own.call.waker);
	}
	return 0;
}
