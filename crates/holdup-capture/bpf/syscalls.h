// The entries and exits of system calls.
//
// A call is filtered by number at its entry, and by duration and result at its exit. Only then is
// its stack taken, once.
#pragma once

#include "buckets.h"
#include "descriptor.h"
#include "syscall_records.h"
#include "syscall_waits.h"

#define EINTR 4
#define MAX_ERRNO 4095
#define FIRST_RESTART 512
#define LAST_RESTART 516

INLINE bool is_failure(s64 result)
{
	return result < 0 && result >= -MAX_ERRNO;
}

// False if the call is not wanted.
INLINE bool begin_call(struct task_struct *task, struct syscall_state *call, u32 number, u32 flags)
{
	number = (number & ~IS_32_BIT) | (in_32_bit_call(task) ? IS_32_BIT : 0);
	struct plan *plan = plan_of(number);
	if (!plan || !plan->wanted)
		return false;
	call->number = number;
	call->flags = flags;
	call->longest = call->slept_in = call->off_since = call->blocked.slept = call->blocked.runnable = 0;
	if (!job.lines)
		return true;
	read_arguments(user_registers(task), number & IS_32_BIT, call->arguments);
	call->files[0] = call->files[1] = 0;
	if (!plan->has_memory)
		return true;
	// Now, because the call may close the descriptor or change the timeout.
	u64 task_at = number_from(task);
	for (int i = 0, files = 0; i < 6; i++) {
		if (plan->captures[i] == DESCRIPTOR)
			call->files[files++ & 1] = path_of_descriptor(task_at, call->arguments[i]);
		else if (plan->captures[i] == TIME && !(flags & BEGAN_BEFORE))
			call->flags |= bpf_probe_read_user(call->time, sizeof(call->time), (void *)call->arguments[i]) ? 0 : HAS_TIME;
	}
	return true;
}

// `ctx` is null for a thread other than the current one.
INLINE void end_call(void *ctx, struct shared *shared, struct task_struct *task, struct task_state *state, u64 now, s64 result)
{
	struct syscall_state *call = &state->own.call;
	u64 duration = now > call->entered ? now - call->entered : 0;
	if (call->off_since)
		end_off_cpu(call, now);
	if (call->blocked.slept || call->blocked.runnable)
		set_open(state, 0);
	if (duration < job.min_ns || (job.failures_only && !is_failure(result)))
		return;

	struct sum_record record = { .key = { state->ids.tid, call->number } };
	record.key.user = ctx ? user_stack(state) : sleeping_user_stack(shared, task);
	if (job.kernel_stacks)
		record.key.kernel = call->slept_in ?: ctx ? kernel_stack(ctx, state, SITE_CALL_EXIT) : STACK_NONE;
	long lost = 0;
	if (job.lines)
		lost = send_call(shared, task, state, RECORD_CALL, &record.key, duration, result, ctx && !ends_address_space(call->number));
	if (job.events)
		lost |= send_call_event(shared, task, state, record.key.user, duration, result);
	if (job.sums) {
		record.key.error = is_failure(result) ? -result : 0;
		record.key.bucket = bucket_of(duration);
		record.key.partial = call->flags & (BEGAN_BEFORE | UNFINISHED);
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
	if (wanted.events)
		sched_on_call(regs, number);
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = state_of(task);
	// A launched command is seen from the exec that starts it, unless that fails.
	if (!state || !(is_traced(task, state) || (state->mark == TRACED_FROM_EXEC && number == __NR_execve)))
		return 0;
	struct shared *shared = tracing();
	struct syscall_state *call = &state->own.call;
	bool restarted = call->restart_sp == regs->sp;
	call->restart_sp = restarted ? 0 : call->restart_sp;
	call->entered = 0;
	if (!shared || !on_wanted_cpu() || !begin_call(task, call, number, restarted ? RESTARTED : 0))
		return 0;
	call->entered = bpf_ktime_get_ns();
	if (never_returns(call->number & ~IS_32_BIT, call->number & IS_32_BIT)) {
		call->flags |= NEVER_RETURNS;
		end_call(ctx, shared, task, state, call->entered, 0);
		call->entered = 0;
	} else if (job.lines && ends_address_space(call->number)) {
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
		state->own.call.restart_sp = regs->sp;
	// A signal handler has returned to the call, which failed after all.
	else if (result == -EINTR && regs->sp == state->own.call.restart_sp)
		state->own.call.restart_sp = 0;
	if (!state->own.call.entered)
		return 0;
	struct shared *shared = tracing();
	if (!shared)
		return 0;
	if (state->mark == TRACED)
		end_call(ctx, shared, task, state, bpf_ktime_get_ns(), result);
	state->own.call.entered = 0;
	return 0;
}

INLINE void syscalls_on_existing(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	struct syscall_state *call = &state->own.call;
	s64 number = call_number(user_registers(task));
	// Only a sleeper's registers are sure to be those of a call in progress.
	if (!task->mm || task->on_cpu || task->__state == TASK_RUNNING || number < 0 || call->entered ||
	    !user_registers(task)->ip || !begin_call(task, call, number, BEGAN_BEFORE))
		return;
	call->preempted = false;
	call->asleep_in = job.kernel_stacks ? sleeping_kernel_stack(task, state) : STACK_NONE;
	call->off_since = call->entered = shared->started;
	set_open(state, call->entered);
}

INLINE void syscalls_on_remaining(struct shared *shared, struct task_struct *task, struct task_state *state)
{
	state->own.call.flags |= UNFINISHED;
	if (state->own.call.entered)
		end_call(NULL, shared, task, state, shared->ended, 0);
}
