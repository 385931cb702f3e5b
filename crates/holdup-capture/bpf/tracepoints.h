// Tracepoints and page faults, for `holdup trace`. An attachment's cookie says which event it is.
#pragma once

#include "kernel_stack.h"
#include "message.h"
#include "syscall_job.h"
#include "user_stack.h"

RECORD(RECORD_TRACEPOINT, FIRST_OWN_RECORD + 1, struct message_head)
RECORD(RECORD_FAULT, FIRST_OWN_RECORD + 2, struct message_head)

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
		message->head.began = bpf_ktime_get_ns();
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
	struct sampled_registers sampled;
	u64 period, address;
};

HOOK("perf_event", trace_fault, struct fault_context *ctx)
{
	send_event(ctx, RECORD_FAULT, ctx->address, 0);
	return 0;
}
