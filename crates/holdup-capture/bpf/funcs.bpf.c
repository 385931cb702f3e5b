// The function profiler's hooks. funcs/bpf/wire.rs mirrors the layouts.
#include "kernel.h"

struct task_own {
	u32 unused;
};

#include "kernel_stack.h"
#include "user_stack.h"

#include "call_anchors.h"
#include "call_deaths.h"
#include "call_exits.h"

#define KERNEL_STACK_SIZE (16 * 1024)

struct slow_call {
	struct header header;
	u32 function, tid, user, kernel;
	u64 ns;
	char comm[16];
	// Where the user stack was taken: before the return, or so many bytes behind the call.
	u32 is_inside, behind_call;
	// Where a kernel function returns to, if the kernel stack may lack that.
	u64 caller;
};
RECORD(RECORD_SLOW_CALL, FIRST_OWN_RECORD, struct slow_call)
RECORD(RECORD_CHILD, FIRST_OWN_RECORD + 1, struct process_record)

// Function ids by the address of a kernel function.
MAP(addresses, HASH, u64, u32);

// The current thread, if it is traced. User space forgets those that measured before the trace starts.
INLINE struct thread *entering(u32 function)
{
	bool measuring = function >= job.functions;
	if (!measuring && !tracing())
		return NULL;
	u64 address = bpf_get_current_task();
	struct thread *thread = thread_at(address);
	if (thread && (measuring || settings.target != TARGET_CGROUP))
		return thread;
	struct task_struct *task = bpf_get_current_task_btf();
	// Interrupts mostly land on the idle task, so a system-wide profile needs it.
	if (!measuring && !(settings.target == TARGET_ALL && !task->pid) && !traced_state(task))
		return NULL;
	if (thread || (thread = add_thread(address, ids_of(task))))
		return thread;
	struct shared *shared = shared_state();
	if (shared)
		count_lost_event(shared);
	return NULL;
}

// A thread that is in no call keeps its room unless others may need it.
INLINE void release(struct thread *thread)
{
	if (!is_in_call(thread) && !thread->level && add_to_counter(COUNT_THREADS, 0) > job.crowd)
		remove_thread(bpf_get_current_task());
}

// On x86-64 a trampoline runs before its function has a frame, so frame pointers lead past the caller.
// Above the hook's context lie an address in the function and then the function's return address.
INLINE u64 caller_above_trampoline(void *ctx)
{
	u64 caller = 0;
#ifndef FOR_ARM64
	u64 function = bpf_get_func_ip(ctx), word;
#pragma unroll
	for (int i = 0; i < 16; i++) {
		bpf_probe_read_kernel(&word, 8, ctx + 8 * i);
		if (word - function - 1 < 16) {
			bpf_probe_read_kernel(&caller, 8, ctx + 8 * i + 8);
			break;
		}
	}
#endif
	return caller;
}

INLINE void send_slow_call(void *ctx, struct thread *thread, u32 function, u64 ns, bool in_user_code, bool is_inside,
			   u32 behind_call, u64 caller)
{
	struct task_state *state = state_of(bpf_get_current_task_btf());
	struct slow_call record = { .function = function, .tid = thread->ids.tid, .ns = ns, .caller = caller };
	record.is_inside = is_inside;
	record.behind_call = behind_call;
	record.kernel = in_user_code ? STACK_NONE : kernel_stack(ctx, state, NO_SITE);
	record.user = user_stack(state);
	bpf_get_current_comm(record.comm, sizeof(record.comm));
	struct shared *shared = shared_state();
	if (shared)
		send_record(shared, RECORD_SLOW_CALL, &record.header, sizeof(record), WAKE_NEVER);
}

// At entry the call's stack pointer was `sp`, or at most `slack` above it. `pid` may be zero for any.
INLINE int leave(void *ctx, u64 now, u32 function, u32 pid, u64 sp, u64 slack, bool in_user_code, bool by_fexit, bool stacks)
{
	bool measuring = function >= job.functions;
	u64 address = bpf_get_current_task();
	if (!measuring && !tracing())
		return 0;
	struct thread *thread = thread_at(address);
	if (!thread && !in_user_code && !measuring && traced_state(bpf_get_current_task_btf()))
		add_to_counter(COUNT_UNPAIRED, 1);
	if (!thread || (pid && pid != thread->ids.pid))
		return 0;
	// Kernel functions also run between the switch's event and the switch itself.
	if (in_user_code)
		catch_up(thread);
	if (!in_user_code && thread->skipped) {
		thread->skipped--;
		return 0;
	}
	u32 index = find_open(thread, thread->depth, function, sp, slack);
	if (index == NOT_OPEN) {
		if (!in_user_code && !measuring)
			add_to_counter(COUNT_UNPAIRED, 1);
		return 0;
	}
	if (thread->depth > index + 1)
		abandon_down_to(thread, index + 1, 0);
	u64 ns = close_call(thread, now);
	if (stacks && !measuring && is_among_slowest(function, ns))
		send_slow_call(ctx, thread, function, ns, in_user_code, false, 0, by_fexit ? caller_above_trampoline(ctx) : 0);
	release(thread);
	return 0;
}

// Drops the calls that longjmp or an exception has left. They lie below the stack pointer, or at it
// unless they have jumped here and still wait for their return probe.
GLOBAL int drop_left_calls(struct thread *thread, u64 sp, u32 return_address)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 trampoline = BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
	u64 limit = sp + (return_address != (u32)trampoline);
	for (int i = 0; i < MAX_DEPTH && thread && thread->depth && FRAME(thread, thread->depth - 1)->sp < limit; i++)
		abandon(thread, 0);
	return 0;
}

// The upper half of a uprobe's cookie is the process that it was placed for. A hit can run the
// probes of other processes too.
INLINE struct thread *probed_thread(u32 function, u64 cookie)
{
	struct thread *thread = entering(function);
	if (!thread || (cookie >> 32 && cookie >> 32 != thread->ids.pid))
		return NULL;
	u64 address_space = lasting_address_space_id(bpf_get_current_task_btf());
	if (thread->address_space != address_space) {
		give_up_all(thread, 0, true);
		abandon_down_to(thread, 0, 0);
		thread->address_space = address_space;
	}
	catch_up(thread);
	thread->level = thread->skipped = 0;
	return thread;
}

INLINE void end_calls(struct hit *hit, struct thread *thread, struct site *site, u32 links, bool is_inside, bool stacks)
{
	s64 first = position_of(hit->place - (is_inside ? 0 : RETURN_ADDRESS_SIZE), 0);
	struct ended ended = {};
	for (u32 done = 0; done < MAX_LINKS && done < links; done++)
		if (end_call(hit, thread, first + links - 1 - done, &ended) && stacks &&
		    ended.function < job.functions && is_among_slowest(ended.function, ended.ns))
			send_slow_call(NULL, thread, ended.function, ended.ns, true, is_inside, site->behind_call, 0);
}

// The lower half of the cookie is the site.
INLINE int pass_site(struct pt_regs *regs, bool stacks)
{
	struct hit hit = { .now = bpf_ktime_get_ns(), .ip = regs->ip };
	u64 cookie = bpf_get_attach_cookie(regs), sp = regs->sp;
	u32 index = cookie, links = 0;
	struct site *site = bpf_map_lookup_elem(&sites, &index);
	struct thread *thread = site ? probed_thread(site->function, cookie) : NULL;
	if (!site || !thread)
		return 0;
	if (thread->kernel_time)
		settle_kernel_time(thread);
	hit.stack = own_stack(thread);
	if (site->flags & SITE_GO)
		find_goroutine(&hit.stack, goroutine_register(regs), sp);
	hit.place = sp - hit.stack.base;
	hit.return_address = return_address_at(regs);

	bool is_stray = !(site->flags & (SITE_ENTRY | SITE_COUNTS));
	if (site->flags & SITE_AFTER_CALL && (links = ending_after_call(&hit, site))) {
		end_calls(&hit, thread, site, links, false, stacks);
		is_stray = false;
	}
	if (site->flags & SITE_BYPASSES_CALL)
		on_bypass(&hit);
	if (site->flags & SITE_ENTRY)
		on_entry(&hit, thread, site);
	if (site->flags & SITE_COUNTS)
		count_without_time(site->function, thread->ids.tid);
	if (site->flags & SITE_RETURN && (links = ending_at_return(&hit, site))) {
		if (site->flags & SITE_ENTRY)
			hit.now = bpf_ktime_get_ns();
		end_calls(&hit, thread, site, links, true, stacks);
		is_stray = false;
	}
	if (site->flags & SITE_JUMP && jump_is_taken(regs->flags, site->condition) && on_jump(&hit, site))
		is_stray = false;
	if (is_stray)
		add_to_counter(COUNT_STRAY_HITS, 1);
	keep_top(&hit.stack, thread);
	release(thread);
	return 0;
}

// With return probes, the lower half of the cookie is the function's id.
SEC("uprobe")
int funcs_user_entry(struct pt_regs *regs)
{
	u64 cookie = bpf_get_attach_cookie(regs), sp = regs->sp;
	struct thread *thread = probed_thread(cookie, cookie);
	if (!thread)
		return 0;
	if (thread->depth && FRAME(thread, thread->depth - 1)->sp <= sp)
		drop_left_calls(thread, sp, return_address_at(regs));
	return open_call(thread, cookie, sp, true);
}

INLINE int leave_user_function(struct pt_regs *regs, bool stacks)
{
	u64 now = bpf_ktime_get_ns(), cookie = bpf_get_attach_cookie(regs);
	u64 sp = regs->sp - POPPED;
	return leave(regs, now, cookie, cookie >> 32, sp, ANY - sp, true, false, stacks);
}

INLINE u32 *kernel_function(void *ctx)
{
	u64 address = bpf_get_func_ip(ctx);
	return bpf_map_lookup_elem(&addresses, &address);
}

// The context lies on the stack, in one place for a call's entry and its return. So it pairs them
// even when the kernel has skipped hooks. Only a part of a pointer can become a number.
INLINE u32 call_tag(void *ctx)
{
	u32 tag;
	asm volatile("%0 = %1" : "=w"(tag) : "w"((u32)(u64)ctx));
	return tag;
}

SEC("fentry")
int funcs_fentry(void *ctx)
{
	u32 *function = kernel_function(ctx);
	struct thread *thread = function ? entering(*function) : NULL;
	if (!thread)
		return 0;
	u32 tag = call_tag(ctx);
	// Two open calls cannot be in one place, so the earlier one's return was skipped.
	if (thread->depth && FRAME(thread, thread->depth - 1)->sp == tag)
		abandon(thread, 0);
	return open_call(thread, *function, tag, false);
}

SEC("kprobe")
int funcs_kprobe(struct pt_regs *regs)
{
	u32 *function = kernel_function(regs);
	struct thread *thread = function ? entering(*function) : NULL;
	struct shared *shared = shared_state();
	if (!thread || !shared)
		return 0;
	// A kretprobe follows only so many calls at once, and misses the return of any more.
	for (int i = 0; i < 4 && thread->depth; i++) {
		struct frame *last = FRAME(thread, thread->depth - 1);
		u64 above = regs->sp - last->sp;
		if (above >= KERNEL_STACK_SIZE || (!above && last->function != *function))
			break;
		abandon(thread, 0);
		count_lost_event(shared);
	}
	return open_call(thread, *function, regs->sp, false);
}

INLINE int leave_kernel_function(void *ctx, u64 sp, u64 slack, bool by_fexit, bool stacks)
{
	u64 now = bpf_ktime_get_ns();
	u32 *function = kernel_function(ctx);
	return function ? leave(ctx, now, *function, 0, sp, slack, false, by_fexit, stacks) : 0;
}

INLINE int leave_by_fexit(void *ctx, bool stacks)
{
	return leave_kernel_function(ctx, call_tag(ctx), 0, true, stacks);
}

INLINE int leave_by_kretprobe(void *ctx, bool stacks)
{
	return leave_kernel_function(ctx, 0, ANY, false, stacks);
}

// Each return hook comes with and without the stack engine, which takes the verifier long to check.
#define RETURN_HOOKS(section, name, leave_function)                            \
	SEC(section) int name(void *ctx) { return leave_function(ctx, false); } \
	SEC(section) int name##_stacks(void *ctx) { return leave_function(ctx, true); }

RETURN_HOOKS("uprobe", funcs_user_site, pass_site)
RETURN_HOOKS("uretprobe", funcs_user_return, leave_user_function)
RETURN_HOOKS("fexit", funcs_fexit, leave_by_fexit)
RETURN_HOOKS("kretprobe", funcs_kretprobe, leave_by_kretprobe)

SEC("tp_btf/sched_switch")
int funcs_switch(u64 *ctx)
{
	struct task_struct *prev = (void *)ctx[1];
	struct thread *arriving = thread_at(ctx[2]);
	u64 now = 0;
	if (arriving && arriving->left) {
		now = bpf_ktime_get_ns();
		arriving->off_cpu += now - arriving->left;
		arriving->left = 0;
	}
	struct thread *leaving = thread_at(ctx[1]);
	if (leaving) {
		catch_up(leaving);
		leaving->runtime = prev->se.sum_exec_runtime;
		leaving->left = now = now ?: bpf_ktime_get_ns();
		if (prev->__state & TASK_DEAD && tracing()) {
			abandon_down_to(leaving, 0, now);
			give_up_all(leaving, now, is_group_exit(prev));
			remove_thread(ctx[1]);
		} else if (leaving->top) {
			mark_overwritten(leaving);
		}
	}
	return 0;
}

INLINE int enter_interrupt(void)
{
	struct thread *thread = thread_at(bpf_get_current_task());
	u32 level = thread ? thread->level++ : LEVELS;
	if (thread && level < LEVELS - 1 && is_in_call(thread))
		thread->interrupted[level & (LEVELS - 1)] = bpf_ktime_get_ns() - thread->off_cpu;
	return 0;
}

INLINE int exit_interrupt(void)
{
	struct thread *thread = thread_at(bpf_get_current_task());
	if (!thread || !thread->level)
		return 0;
	u32 level = thread->level - 1;
	u64 *since = &thread->interrupted[level & (LEVELS - 1)];
	if (level < LEVELS - 1 && *since) {
		thread->interrupts[level & (LEVELS - 1)] += less(bpf_ktime_get_ns() - thread->off_cpu, *since);
		*since = 0;
	}
	thread->level = level;
	return 0;
}

// Separate programs, because the kernel skips one that interrupts itself.
SEC("raw_tp") int funcs_hard_entry(void *ctx) { return enter_interrupt(); }
SEC("raw_tp") int funcs_hard_exit(void *ctx) { return exit_interrupt(); }
SEC("raw_tp") int funcs_soft_entry(void *ctx) { return enter_interrupt(); }
SEC("raw_tp") int funcs_soft_exit(void *ctx) { return exit_interrupt(); }

// A new process may need uprobes of its own.
INLINE void on_forked(struct shared *shared, struct task_struct *child, struct task_state *state)
{
	struct process_record record = { .pid = state->ids.pid };
	if (settings.target == TARGET_LAUNCHED && state->ids.pid == state->ids.tid)
		send_record(shared, RECORD_CHILD, &record.header, sizeof(record), WAKE_ALWAYS);
}

INLINE void on_existing(struct shared *shared, struct task_struct *task, struct task_state *state)
{
}

INLINE void on_remaining(struct shared *shared, struct task_struct *task, struct task_state *state)
{
}
