// The object behind why, requests, record and trace. Its parts share the rings and one state for each thread.
// User space loads only the hooks that a run needs, and the verifier drops the branches of the others.
#include "request_state.h"
#include "sched_state.h"
#include "syscall_state.h"

struct task_own {
	struct sched_state sched;
	struct syscall_state call;
	struct request_state requests;
};

enum { SITE_SWITCH = 1, SITE_WAKING, SITE_CALL_SWITCH, SITE_CALL_WAKING, SITE_CALL_EXIT };

#define OWN_SYS_ENTER
#include "sched.h"
#include "holders.h"
#include "socket_hooks.h"
#include "syscalls.h"
#include "tracepoints.h"

// Takes the place of trace_enter when no system calls are traced, on kernels that have no other way.
HOOK("tp_btf/sys_enter", engine_watch_calls, u64 *ctx)
{
	watch_address_space((struct pt_regs *)ctx[0], ctx[1]);
	if (wanted.events)
		sched_on_call((struct pt_regs *)ctx[0], ctx[1]);
	return 0;
}

INLINE bool wants_syscalls(void)
{
	return job.lines || job.sums || job.events;
}

// One program on this tracepoint costs every thread less than two.
HOOK("tp_btf/sys_enter", requests_enter, u64 *ctx)
{
	struct pt_regs *regs = (void *)ctx[0];
	if (!wants_syscalls()) {
		watch_address_space(regs, ctx[1]);
		sched_on_call(regs, ctx[1]);
	}
	requests_on_call(regs, ctx[1]);
	return 0;
}

INLINE void on_existing(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	if (wanted.events)
		sched_on_existing(shared, task, state);
	if (wants_syscalls())
		syscalls_on_existing(shared, task, state);
}

// Its record would otherwise take room on the stack while a file is described for on_existing().
static __noinline void see_remaining_call(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	syscalls_on_remaining(shared, task, state);
}

INLINE void on_remaining(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	if (wants_syscalls())
		see_remaining_call(shared, task, state);
}

INLINE void on_forked(struct shared *shared, struct task_struct *child, struct task_state *state)
{
	if (wanted.events)
		sched_on_forked(shared, child, state);
}
