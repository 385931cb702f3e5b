// Every section over the threshold, from the tracepoints that come with the latency tracers.
// The tracers themselves keep only their maximum.
#include "section.h"

#define AWAKE 0xffffffffu

struct task_struct___priority {
	int prio;
} __attribute__((preserve_access_index));

// What to report. Only the hooks for it are attached.
const volatile u32 wanted;
// For wakeups: threads of this priority and beyond are passed over.
const volatile s32 lowest_priority;

struct open_section {
	u64 since, started_at, started_by;
	// By enum hold. With both hooked, a section lasts while either is set.
	u8 off[2];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct open_section);
} open_sections SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, u64);
} woken_at SEC(".maps");

// Volatile, because an interrupt's hooks can run in the middle of the preemption hooks.
INLINE volatile struct open_section *open_section(void)
{
	u32 zero = 0;
	return bpf_map_lookup_elem(&open_sections, &zero);
}

INLINE int begin(enum hold which, struct place place)
{
	volatile struct open_section *open = open_section();
	if (!open || !this_cpu())
		return 0;
	open->off[which] = true;
	if (!open->off[!which]) {
		open->started_at = place.at;
		open->started_by = place.by;
		open->since = bpf_ktime_get_ns();
	}
	return 0;
}

INLINE int finish(void *ctx, enum hold which, struct place place)
{
	volatile struct open_section *open = open_section();
	struct cpu *cpu = this_cpu();
	if (!open || !cpu || !open->off[which])
		return 0;
	u64 since = open->since;
	struct place started = { open->started_at, open->started_by };
	open->off[which] = false;
	if (open->off[!which])
		return 0;
	u64 now = bpf_ktime_get_ns();
	if (is_over_threshold(cpu, since, now))
		send(ctx, cpu, bpf_get_current_task_btf(), wanted, since, now, started, place);
	return 0;
}

#define PLACE(ctx) ((struct place){ ctx[0], ctx[1] })

SEC("tp_btf/irq_disable")
int on_irq_disable(u64 *ctx)
{
	return begin(IRQS_OFF, PLACE(ctx));
}

SEC("tp_btf/irq_enable")
int on_irq_enable(u64 *ctx)
{
	return finish(ctx, IRQS_OFF, PLACE(ctx));
}

SEC("tp_btf/preempt_disable")
int on_preempt_disable(u64 *ctx)
{
	return begin(PREEMPT_OFF, PLACE(ctx));
}

SEC("tp_btf/preempt_enable")
int on_preempt_enable(u64 *ctx)
{
	return finish(ctx, PREEMPT_OFF, PLACE(ctx));
}

// The idle loop sleeps with preemption off, and often with interrupts off, and holds up nothing.
SEC("tp_btf/cpu_idle")
int on_cpu_idle(u64 *ctx)
{
	if ((u32)ctx[0] == AWAKE)
		return wanted == IRQS_OFF ? 0 : begin(PREEMPT_OFF, NOWHERE);
	finish(ctx, IRQS_OFF, NOWHERE);
	return finish(ctx, PREEMPT_OFF, NOWHERE);
}

INLINE int woken(struct task_struct *task)
{
	if (((struct task_struct___priority *)task)->prio >= lowest_priority)
		return 0;
	u64 *since = bpf_task_storage_get(&woken_at, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	struct cpu *cpu = this_cpu();
	if (since)
		*since = bpf_ktime_get_ns();
	else if (cpu)
		__sync_fetch_and_add(&cpu->lost, 1);
	return 0;
}

SEC("tp_btf/sched_wakeup")
int on_sched_wakeup(u64 *ctx)
{
	return woken((struct task_struct *)ctx[0]);
}

SEC("tp_btf/sched_wakeup_new")
int on_sched_wakeup_new(u64 *ctx)
{
	return woken((struct task_struct *)ctx[0]);
}

SEC("tp_btf/sched_switch")
int on_sched_switch(u64 *ctx)
{
	struct task_struct *prev = (struct task_struct *)ctx[1], *next = (struct task_struct *)ctx[2];
	// A thread that was woken before it fell asleep never waited.
	u64 *since = bpf_task_storage_get(&woken_at, prev, NULL, 0);
	if (since)
		*since = 0;
	since = bpf_task_storage_get(&woken_at, next, NULL, 0);
	struct cpu *cpu = this_cpu();
	if (!since || !*since || !cpu)
		return 0;
	u64 now = bpf_ktime_get_ns();
	if (is_over_threshold(cpu, *since, now))
		send(ctx, cpu, next, WAKEUP, *since, now, NOWHERE, NOWHERE);
	return 0;
}
