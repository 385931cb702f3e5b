// The link to user space: its settings, the memory shared with it, and the ring.
// engine/wire.rs mirrors these layouts.
#pragma once

#include "kernel.h"

enum target { TARGET_ALL, TARGET_PROCESSES, TARGET_THREADS, TARGET_CGROUP, TARGET_LAUNCHED };

const volatile struct settings {
	u64 cgroup;
	// The code that interrupts enter the kernel through.
	u64 irq_entry_start, irq_entry_end;
	u32 pid_namespace;
	u32 own_pid;
	u32 target;
	u32 ring_size;
	u32 max_copy;
	u8 follow_children;
	u8 user_stacks;
	// Send every stack, along with what the memos made of it.
	u8 verify;
	// Measure the hooks.
	u8 timed;
} settings;

#define GENERATIONS 16384

struct shared {
	u64 started;
	// Zero until then. Hooks record nothing afterwards.
	u64 ended;
	// Changing it makes every memo miss.
	u64 seed;
	// Set to save time: every stack counts as lost.
	u32 shed_stacks;
	u32 unused[9];

	// The reader sleeps and wants to be woken.
	u32 armed;
	u32 last_ticket;
	u64 lost_events;
	u64 lost_threads;
	u64 unseen_switches;
	u64 unused_too[4];

	// Changed when code is mapped. Address spaces that share one only cause each other misses.
	u32 generations[GENERATIONS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct shared);
} shared_memory SEC(".maps");

// Every record starts with a u32 kind. A collector numbers its own from FIRST_OWN_RECORD.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} ring SEC(".maps");

enum { RECORD_PIECE = 1, RECORD_USER_STACK, RECORD_KERNEL_STACK, RECORD_PROBES, RECORD_PROCESS, FIRST_OWN_RECORD = 16 };

INLINE struct shared *shared_state(void)
{
	u32 zero = 0;
	return bpf_map_lookup_elem(&shared_memory, &zero);
}

// The shared state, but only while the trace runs.
INLINE struct shared *tracing(void)
{
	struct shared *shared = shared_state();
	return shared && shared->started && !shared->ended ? shared : NULL;
}

INLINE u64 ring_used(void)
{
	return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
}

// The flags to submit a record with. Waking the reader costs microseconds, so an ordinary record
// waits for the reader's next tick unless the ring is filling.
INLINE u64 wakeup(struct shared *shared, bool urgent)
{
	if (!shared->armed || (!urgent && ring_used() < settings.ring_size / 32))
		return BPF_RB_NO_WAKEUP;
	shared->armed = 0;
	return BPF_RB_FORCE_WAKEUP;
}

INLINE void count_lost_event(struct shared *shared)
{
	__sync_fetch_and_add(&shared->lost_events, 1);
}
