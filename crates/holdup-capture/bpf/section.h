// What both ways of finding sections share: each CPU's state, and the record of a section.
// latency/wire.rs mirrors these layouts.
#pragma once

#include "kernel.h"

#define MAX_FRAMES 127
#define MAX_NAMES 8
#define NAMED_FRAMES 32
#define RING_SIZE (8 << 20)

enum hold { IRQS_OFF, PREEMPT_OFF, EITHER_OFF, WAKEUP, RESCHEDULE, RESCHEDULE_SO_FAR };
enum mode { IGNORED, CALIBRATING, WATCHED };

// Shared with user space, which sets the first three fields and reads the next four.
struct cpu {
	u64 mode;
	u64 threshold;
	u64 kernel_end;
	u64 lost;
	u64 ticks;
	// The time from when each tick was due until it was done.
	u64 tick_cost;
	u64 last_tick;
	u64 unused;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct cpu);
} cpus SEC(".maps");

struct section {
	u64 length, end;
	// Addresses in the kernel, or 0. Only a kernel with frame pointers gives their callers.
	u64 started_at, ended_at, started_by, ended_by;
	u32 hold, cpu, tid;
	// In bytes, or an error.
	s32 stack_size;
	char comm[16];
	u64 name_count;
	struct {
		u64 address;
		// "function [module]"
		char text[88];
	} names[MAX_NAMES];
	u64 frames[MAX_FRAMES];
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_SIZE);
} ring SEC(".maps");

INLINE struct cpu *this_cpu(void)
{
	u32 id = bpf_get_smp_processor_id();
	struct cpu *cpu = bpf_map_lookup_elem(&cpus, &id);
	return cpu && cpu->mode != IGNORED ? cpu : NULL;
}

// A wakeup is an interrupt of its own, so the reader gets one only when the ring is filling.
INLINE u64 wakeup(void)
{
	return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > RING_SIZE / 4 ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

// A module that was loaded during the run may be gone before user space can read its symbols.
bool modules_changed;

SEC("tp_btf/module_load")
int on_module_load(u64 *ctx)
{
	modules_changed = true;
	return 0;
}

GLOBAL int name_if_in_module(struct section *section, u64 address, u64 kernel_end)
{
	static const char format[] = "%ps";
	if (!section || address <= kernel_end)
		return 0;
	u64 slot = section->name_count;
	if (slot < MAX_NAMES) {
		section->names[slot].address = address;
		bpf_snprintf(section->names[slot].text, sizeof(section->names[slot].text), format, &address, sizeof(address));
		section->name_count++;
	}
	return 0;
}

INLINE bool is_over_threshold(struct cpu *cpu, u64 start, u64 end)
{
	return cpu->mode == WATCHED && (s64)(end - start) >= (s64)cpu->threshold;
}

struct place {
	u64 at, by;
};
#define NOWHERE ((struct place){})

INLINE void send(void *ctx, struct cpu *cpu, struct task_struct *task, enum hold hold, u64 start, u64 end,
		 struct place started, struct place ended)
{
	struct section *section = bpf_ringbuf_reserve(&ring, sizeof(*section), 0);
	if (!section) {
		__sync_fetch_and_add(&cpu->lost, 1);
		return;
	}
	section->cpu = bpf_get_smp_processor_id();
	section->tid = task->pid;
	bpf_probe_read_kernel(section->comm, sizeof(section->comm), task->comm);
	section->stack_size = bpf_get_stack(ctx, section->frames, sizeof(section->frames), 0);
	section->hold = hold;
	section->length = end - start;
	section->end = end;
	section->started_at = started.at;
	section->ended_at = ended.at;
	section->started_by = started.by;
	section->ended_by = ended.by;
	section->name_count = 0;
	if (modules_changed) {
		name_if_in_module(section, started.at, cpu->kernel_end);
		name_if_in_module(section, ended.at, cpu->kernel_end);
		for (int i = 0; i < NAMED_FRAMES && i < section->stack_size >> 3; i++)
			name_if_in_module(section, section->frames[i], cpu->kernel_end);
		name_if_in_module(section, started.by, cpu->kernel_end);
		name_if_in_module(section, ended.by, cpu->kernel_end);
	}
	bpf_ringbuf_submit(section, wakeup());
}
