// Sections on a kernel without the latency tracers, from a timer on each CPU.
//
// The timer is a perf cpu-clock event that excludes everything, so it takes no samples and perf
// never throttles it. These hooks watch it fire, and compare with the time that it was due.
#include "section.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct hrtimer {
	s64 _softexpires;
	void *function;
};

struct irqaction {
	void *handler;
};

struct hw_perf_event {
	struct hrtimer hrtimer;
};

struct perf_event_attr {
	u64 config2;
};

struct perf_event {
	struct perf_event_attr attr;
	struct hw_perf_event hw;
};

struct thread_info___flags {
	unsigned long flags;
};

#pragma clang attribute pop

// Our events carry this in config2, which a software event does not use.
const volatile u64 cookie;
const volatile u64 need_resched_flag;

struct watch {
	// When the running tick of ours was due.
	u64 due;
	// The interrupt handler or other timer that is running, and the last one that ran for long.
	u64 handler, handler_since;
	u64 slow_handler, slow_since, slow_until;
	// The ticks that have all found one thread with a reschedule pending and no switch made.
	u64 pending_since, pending_until, pending_switches;
	u32 pending_tid;
	// How long that must last for the next stack to be sent.
	u64 next_sample;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct watch);
} watches SEC(".maps");

INLINE struct watch *this_watch(void)
{
	u32 zero = 0;
	return bpf_map_lookup_elem(&watches, &zero);
}

INLINE bool is_ours(struct hrtimer *timer)
{
	struct perf_event *event = (void *)timer - bpf_core_field_offset(struct perf_event, hw.hrtimer);
	return BPF_CORE_READ(event, attr.config2) == cookie;
}

INLINE int handler_begins(struct watch *watch, void *function)
{
	watch->handler = (u64)function;
	watch->handler_since = bpf_ktime_get_ns();
	return 0;
}

INLINE int handler_ends(void)
{
	struct watch *watch = this_watch();
	struct cpu *cpu = this_cpu();
	if (!watch || !cpu)
		return 0;
	u64 now = bpf_ktime_get_ns();
	if (watch->due) {
		cpu->ticks++;
		cpu->tick_cost += now - watch->due;
		cpu->last_tick = now;
	} else if (watch->handler && now - watch->handler_since >= cpu->threshold / 2) {
		watch->slow_handler = watch->handler;
		watch->slow_since = watch->handler_since;
		watch->slow_until = now;
	}
	watch->due = watch->handler = 0;
	return 0;
}

// A handler has returned before the tick that it delayed arrives, so the tick's stack cannot show it.
INLINE u64 handler_to_blame(struct watch *watch, u64 due, u64 now)
{
	u64 since = watch->slow_since > due ? watch->slow_since : due;
	return watch->slow_until > due && watch->slow_until - since >= (now - due) / 2 ? watch->slow_handler : 0;
}

INLINE void follow_reschedule(void *ctx, struct cpu *cpu, struct watch *watch, struct task_struct *task, u64 now)
{
	bool is_pending = ((struct thread_info___flags *)task)->flags & need_resched_flag;
	u64 switches = task->nvcsw + task->nivcsw;
	if (is_pending && watch->pending_since && watch->pending_tid == task->pid && watch->pending_switches == switches) {
		watch->pending_until = now;
		u64 length = now - watch->pending_since;
		// Ever more rarely, so that a long section does not flood the ring.
		if (length >= watch->next_sample) {
			watch->next_sample = length + length / 8;
			send(ctx, cpu, task, RESCHEDULE_SO_FAR, watch->pending_since, now, NOWHERE, NOWHERE);
		}
		return;
	}
	if (watch->pending_until > watch->pending_since && is_over_threshold(cpu, watch->pending_since, watch->pending_until))
		send(ctx, cpu, task, RESCHEDULE, watch->pending_since, watch->pending_until, NOWHERE, NOWHERE);
	watch->pending_since = watch->pending_until = is_pending ? now : 0;
	watch->next_sample = cpu->threshold / 4;
	watch->pending_tid = task->pid;
	watch->pending_switches = switches;
}

SEC("tp_btf/hrtimer_expire_entry")
int on_hrtimer_expire_entry(u64 *ctx)
{
	struct hrtimer *timer = (struct hrtimer *)ctx[0];
	struct watch *watch = this_watch();
	struct cpu *cpu = this_cpu();
	if (!watch || !cpu)
		return 0;
	if (!is_ours(timer))
		return handler_begins(watch, BPF_CORE_READ(timer, function));
	u64 now = bpf_ktime_get_ns(), due = timer->_softexpires;
	watch->due = due;
	if (cpu->mode == WATCHED) {
		struct task_struct *task = bpf_get_current_task_btf();
		if (is_over_threshold(cpu, due, now))
			send(ctx, cpu, task, IRQS_OFF, due, now, NOWHERE, (struct place){ handler_to_blame(watch, due, now) });
		follow_reschedule(ctx, cpu, watch, task, now);
	}
	return 0;
}

SEC("tp_btf/hrtimer_expire_exit")
int on_hrtimer_expire_exit(u64 *ctx)
{
	return handler_ends();
}

SEC("tp_btf/irq_handler_entry")
int on_irq_handler_entry(u64 *ctx)
{
	struct irqaction *action = (struct irqaction *)ctx[1];
	struct watch *watch = this_watch();
	return watch && this_cpu() ? handler_begins(watch, BPF_CORE_READ(action, handler)) : 0;
}

SEC("tp_btf/irq_handler_exit")
int on_irq_handler_exit(u64 *ctx)
{
	return handler_ends();
}
