// What ended calls add up to. funcs/bpf/wire.rs mirrors the layouts.
#pragma once

#include "buckets.h"
#include "link.h"

#define SLOWEST 3

enum { SPLIT_NONE, SPLIT_CPU, SPLIT_THREAD };

const volatile struct job {
	// Ids from here on belong to the functions that measure the cost, which any thread may call.
	u32 functions;
	// Each function has this many rows, so that CPUs seldom write to the same one.
	u32 shards;
	u32 crowd;
	u8 split, tree, unused[2];
} job;

struct span {
	u64 ns, off_cpu, interrupts;
};

struct row {
	u64 hits;
	// Calls whose ends could not be seen. They are not among the hits.
	u64 only_counted;
	struct span total;
	u64 own, sum;
	// The sum of squares is high * 2^32 + low.
	u64 squares_high, squares_low;
	// The shortest call with all bits flipped, so that zero means none.
	u64 not_min, max;
	u64 buckets[BUCKETS];
};

struct part {
	u32 function, scope;
	char comm[16];
};

struct function {
	u64 cut, longest_cut;
	// Calls too deep to time, inside a timed call of the same function.
	u64 untimed;
	// Calls in `call_table.h` that have neither ended nor been cut.
	u64 open;
	// Whether a call has ended that was not on one thread's running stack all the time.
	u64 has_switched;
	// Longest first.
	u64 slowest[SLOWEST];
};

struct path {
	u64 parent, function;
	u64 hits, total, own;
};

#define MAP(name, kind, key_type, value_type)       \
	struct {                                    \
		__uint(type, BPF_MAP_TYPE_##kind);  \
		__uint(max_entries, 1);             \
		__type(key, key_type);              \
		__type(value, value_type);          \
	} name SEC(".maps")

MAP(rows, ARRAY, u32, struct row);
// A call that finds no room here goes to `rows`.
MAP(parts, HASH, struct part, struct row);
MAP(blank_row, ARRAY, u32, struct row);
MAP(functions, ARRAY, u32, struct function);
// By a hash of the functions on the path.
MAP(paths, HASH, u64, struct path);

#define ADD(place, value) __sync_fetch_and_add(&(place), value)

INLINE void raise_to(u64 *place, u64 value)
{
	for (int tries = 0; tries < 3; tries++) {
		u64 seen = *(volatile u64 *)place;
		if (seen >= value || __sync_val_compare_and_swap(place, seen, value) == seen)
			return;
	}
}

INLINE struct row *row_of(u32 function, u32 tid)
{
	u32 cpu = bpf_get_smp_processor_id(), zero = 0;
	if (job.split != SPLIT_NONE && function < job.functions) {
		struct part part = { function, job.split == SPLIT_CPU ? cpu : tid };
		if (job.split == SPLIT_THREAD)
			bpf_get_current_comm(part.comm, sizeof(part.comm));
		struct row *row = bpf_map_lookup_elem(&parts, &part), *blank;
		if (!row && (blank = bpf_map_lookup_elem(&blank_row, &zero))) {
			bpf_map_update_elem(&parts, &part, blank, BPF_NOEXIST);
			row = bpf_map_lookup_elem(&parts, &part);
		}
		if (row)
			return row;
	}
	u32 index = function * job.shards + cpu % job.shards;
	return bpf_map_lookup_elem(&rows, &index);
}

// `fresh` is what the call adds to its function's totals.
INLINE void add_call(struct row *row, u64 ns, u64 own, struct span *fresh)
{
	u32 bucket = bucket_of(ns);
	ADD(row->buckets[bucket < BUCKETS ? bucket : BUCKETS - 1], 1);
	raise_to(&row->not_min, ~ns);
	raise_to(&row->max, ns);
	ADD(row->total.ns, fresh->ns);
	if (fresh->off_cpu)
		ADD(row->total.off_cpu, fresh->off_cpu);
	if (fresh->interrupts)
		ADD(row->total.interrupts, fresh->interrupts);
	ADD(row->own, own);
	ADD(row->sum, ns);
	if (ns >> 16)
		ADD(row->squares_high, ns >> 32 ? (ns >> 16) * (ns >> 16) : ns * ns >> 32);
	ADD(row->squares_low, ns >> 32 ? 0 : (u32)(ns * ns));
	ADD(row->hits, 1);
}

INLINE void add_cut(u32 id, u64 ns)
{
	struct function *function = bpf_map_lookup_elem(&functions, &id);
	if (function) {
		ADD(function->cut, 1);
		raise_to(&function->longest_cut, ns);
	}
}

// Whether the call is among its function's slowest so far. A race only lets one more through.
INLINE bool is_among_slowest(u32 id, u64 ns)
{
	struct function *function = bpf_map_lookup_elem(&functions, &id);
	if (!function || ns <= function->slowest[SLOWEST - 1])
		return false;
#pragma unroll
	for (int rank = 0; rank < SLOWEST; rank++) {
		u64 other = function->slowest[rank];
		if (ns > other) {
			function->slowest[rank] = ns;
			ns = other;
		}
	}
	return true;
}
