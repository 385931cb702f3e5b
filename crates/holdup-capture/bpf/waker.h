// Who is waking a thread, from inside sched_waking.
#pragma once

#include "kernel_stack.h"
#include "user_stack.h"

struct waker {
	// Zero for an interrupt, whose name is empty too.
	u32 tid;
	u32 user, kernel;
	// WAKER_*, and for a device's interrupt its number from bit 8 on.
	u32 kind;
	char comm[16];
};

// User space looks at the kernel stack as well, and may find a softirq where this says thread.
enum { WAKER_UNSEEN, WAKER_THREAD, WAKER_INTERRUPT, WAKER_DEVICE };

// The waker's kind while a device's handler runs on this CPU, else zero.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u32);
} device_in_service SEC(".maps");

INLINE u32 *device_irq(void)
{
	u32 zero = 0;
	return bpf_map_lookup_elem(&device_in_service, &zero);
}

HOOK("tp_btf/irq_handler_entry", engine_irq_entry, u64 *ctx)
{
	u32 *device = device_irq();
	if (device)
		*device = (u32)ctx[0] << 8 | WAKER_DEVICE;
	return 0;
}

HOOK("tp_btf/irq_handler_exit", engine_irq_exit, u64 *ctx)
{
	u32 *device = device_irq();
	if (device)
		*device = 0;
	return 0;
}

// `state` is the current thread's, and may be null.
INLINE void take_waker(void *ctx, u32 site, struct task_state *state, struct waker *waker)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 kernel = take_kernel_stack(ctx, state, site, true);
	u32 *device = device_irq();
	if (!device)
		return;
	// A lost stack cannot show an interrupt, but a handler in service or the idle task still does.
	if ((kernel & MEMO_INTERRUPT) || *device || ((u32)kernel == STACK_LOST && !task->pid)) {
		*waker = (struct waker){ .kernel = kernel, .kind = *device ?: WAKER_INTERRUPT };
		return;
	}
	struct ids ids = state ? state->ids : ids_of(task);
	waker->tid = ids.tid;
	waker->kernel = kernel;
	waker->user = ids.pid == settings.own_pid ? STACK_NONE : user_stack(state);
	waker->kind = WAKER_THREAD;
	copy_comm(waker->comm, task);
}
