// The link to user space: its settings, the memory shared with it, and the rings.
// engine/wire.rs mirrors these layouts.
#pragma once

#include "kernel.h"

enum target { TARGET_ALL, TARGET_PROCESSES, TARGET_THREADS, TARGET_CGROUP, TARGET_LAUNCHED };

const volatile struct settings {
	u64 cgroup;
	u32 pid_namespace;
	u32 own_pid;
	u32 target;
	// The CPUs are spread evenly over the rings. The size is that of each.
	u32 rings, cpus, ring_size;
	u32 max_copy;
	u8 follow_children;
	u8 user_stacks;
	// Send every stack, along with what the memos made of it.
	u8 verify;
	// Measure the hooks.
	u8 timed;
	// There is a hook on the entry of system calls. Otherwise rarer tracepoints stand in for it.
	u8 watches_calls;
	u8 unused[3];
	// The type that peek.h casts to, or zero where the kernel cannot do that.
	u32 word_type;
} settings;

#define GENERATIONS 16384

struct shared {
	u64 started;
	// Zero until then. Hooks record nothing afterwards.
	u64 ended;
	// Changing it makes every memo miss.
	u64 seed;
	// The code that interrupts enter the kernel through.
	struct code_range {
		u64 start, size;
	} irq_entries[2];
	// Set to save time: every stack counts as lost.
	u32 shed_stacks;
	u32 unused;

	// The reader sleeps and wants to be woken.
	u32 armed;
	u32 last_ticket;
	u64 lost_events;
	u64 lost_threads;
	u64 unseen_switches;
	u64 unused_too[4];

	// As address_space.h keeps them. Address spaces that share one only cause each other misses.
	u32 generations[GENERATIONS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct shared);
} shared_memory SEC(".maps");

// What every record starts with. The functions below fill it in.
struct header {
	u32 kind;
	// The low bits of the count of lost events, so that the reader can mark where they were.
	u32 lost;
	u64 time;
};

// Declares a kind of record. The function is never called: it puts the number and the layout into
// the object's BTF, where a test compares them with the Rust side's.
#define RECORD(kind, number, type)             \
	enum kind##_number { kind = number };  \
	GLOBAL int layout_of_##kind(enum kind##_number value, type *record) { return 0; }

// The kinds below this are the engine's.
#define FIRST_OWN_RECORD 16

// Each group of CPUs has a ring. engine/rings/merge.rs says how they become one stream.
struct ring {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	// The largest that a page can be. User space gives the real size.
	__uint(max_entries, 65536);
};

// On its own, so that a machine with one ring needs no look-up.
struct ring first_ring SEC(".maps");

// By group. The first slot is empty.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, u32);
	__array(values, struct ring);
} other_rings SEC(".maps");

// Each group's part of `lost_events`, if there are several.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} lost_by_ring SEC(".maps");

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

// A hook stays on its CPU, even where it can be preempted.
INLINE u32 own_group(void)
{
	return bpf_get_smp_processor_id() * settings.rings / settings.cpus;
}

INLINE void *own_ring(void)
{
	if (settings.rings == 1)
		return &first_ring;
	u32 group = own_group();
	return bpf_map_lookup_elem(&other_rings, &group) ?: &first_ring;
}

GLOBAL int count_lost_in_own_ring(void)
{
	u32 group = own_group();
	if (group >= settings.rings)
		group = 0;
	u64 *lost = bpf_map_lookup_elem(&lost_by_ring, &group);
	if (lost)
		__sync_fetch_and_add(lost, 1);
	return 0;
}

// Records carry the count of all rings. A full ring can send nothing, and the mark must come before
// the lost event's effects in the other rings.
INLINE void count_lost_event(struct shared *shared)
{
	__sync_fetch_and_add(&shared->lost_events, 1);
	if (settings.rings > 1)
		count_lost_in_own_ring();
}

INLINE u64 ring_used(void)
{
	return bpf_ringbuf_query(own_ring(), BPF_RB_AVAIL_DATA);
}

// When the reader should come for a record. Waking it costs microseconds.
enum urgency {
	// At its next tick, or for a record that follows.
	WAKE_NEVER,
	WAKE_IF_FILLING,
	// Now, unless it is coming by every millisecond anyway.
	WAKE_IF_ASLEEP,
	WAKE_ALWAYS,
};

INLINE u64 wakeup_flags(struct shared *shared, enum urgency urgency, u64 time)
{
	// Asking how full the ring is takes a call, so the clock picks about one record in eight for that.
	if (urgency == WAKE_IF_FILLING && time & 0x1c0)
		return BPF_RB_NO_WAKEUP;
	if (urgency == WAKE_ALWAYS)
		return BPF_RB_FORCE_WAKEUP;
	if (urgency == WAKE_NEVER || !shared->armed ||
	    (urgency == WAKE_IF_FILLING && ring_used() < settings.ring_size / 32))
		return BPF_RB_NO_WAKEUP;
	shared->armed = 0;
	return BPF_RB_FORCE_WAKEUP;
}

// The merge needs the clock to be read before the record is reserved, and after every ticket or id
// that the record mentions.
INLINE struct header new_header(struct shared *shared, u32 kind)
{
	return (struct header){ kind, shared->lost_events, bpf_ktime_get_ns() };
}

// Null if the ring is full. The caller fills in all but the header, and submits or discards it.
// The records behind it wait until then.
INLINE void *reserve_record(struct shared *shared, u32 kind, u64 size)
{
	struct header header = new_header(shared, kind), *record = bpf_ringbuf_reserve(own_ring(), size, 0);
	if (record)
		*record = header;
	return record;
}

// The same, for a record whose absence is a lost event.
INLINE void *reserve_event(struct shared *shared, u32 kind, u64 size)
{
	void *record = reserve_record(shared, kind, size);
	if (!record)
		count_lost_event(shared);
	return record;
}

INLINE void submit_record(struct shared *shared, void *record, enum urgency urgency)
{
	bpf_ringbuf_submit(record, wakeup_flags(shared, urgency, ((struct header *)record)->time));
}

INLINE void discard_record(void *record)
{
	bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
}

// Sends a record that was built elsewhere. Nonzero if the ring is full, which the caller counts.
INLINE long send_record(struct shared *shared, u32 kind, struct header *record, u64 size, enum urgency urgency)
{
	*record = new_header(shared, kind);
	return bpf_ringbuf_output(own_ring(), record, size, wakeup_flags(shared, urgency, record->time));
}
