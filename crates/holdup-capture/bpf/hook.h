// Declaring a hook, so that its time can be measured. engine/overhead.rs reads the result.
#pragma once

#include "link.h"

// Bucket n counts the calls that took less than 2^n ns.
#define TIME_BUCKETS 24

struct hook_times {
	u64 total_ns, worst_ns;
	u64 calls[TIME_BUCKETS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct hook_times);
} hook_times SEC(".maps");

GLOBAL int add_hook_time(u64 start)
{
	u64 ns = bpf_ktime_get_ns() - start;
	u32 zero = 0, bucket = 0;
	struct hook_times *times = bpf_map_lookup_elem(&hook_times, &zero);
	if (!times)
		return 0;
	while (bucket < TIME_BUCKETS - 1 && ns >> bucket)
		bucket++;
	times->calls[bucket]++;
	times->total_ns += ns;
	if (ns > times->worst_ns)
		times->worst_ns = ns;
	return 0;
}

// HOOK("tp_btf/sched_switch", name, u64 *ctx) { ... return 0; }
// Unless timing is asked for, the verifier removes it.
#define HOOK(section, name, context)                                   \
	INLINE int name##_body(context);                               \
	SEC(section) int name(context)                                 \
	{                                                              \
		u64 start = settings.timed ? bpf_ktime_get_ns() : 0;   \
		int result = name##_body(ctx);                         \
		if (settings.timed)                                    \
			add_hook_time(start);                          \
		return result;                                         \
	}                                                              \
	INLINE int name##_body(context)
