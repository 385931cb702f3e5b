// Which system calls are wanted, and in what form. stream/syscalls.rs fills this in.
#pragma once

#include "kernel.h"

// 32-bit calls are numbered from CALLS on. The last of each half stands for all larger numbers.
#define CALLS 1024
#define IS_32_BIT (1u << 31)

const volatile struct job {
	u64 cpus[16];
	u64 min_ns;
	u32 max_buffer;
	// Each call with its arguments, sums of calls, and each call without arguments.
	u8 lines, sums, events;
	u8 failures_only, kernel_stacks;
	u8 unused[7];
} job;

struct plan {
	u8 wanted, captures[6], has_memory;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 2 * CALLS);
	__type(key, u32);
	__type(value, struct plan);
} plans SEC(".maps");

INLINE struct plan *plan_of(u32 number)
{
	u32 index = number & ~IS_32_BIT;
	index = (index < CALLS ? index : CALLS - 1) + (number & IS_32_BIT ? CALLS : 0);
	return bpf_map_lookup_elem(&plans, &index);
}

INLINE bool on_wanted_cpu(void)
{
	u32 cpu = bpf_get_smp_processor_id();
	return job.cpus[cpu / 64 % 16] >> (cpu % 64) & 1;
}
