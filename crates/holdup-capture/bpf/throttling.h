// Time for which a cgroup's CPU quota kept a thread off a CPU.
//
// No tracepoint reports it. A cgroup's run queue on each CPU adds up the time that it was throttled,
// so when a thread arrives and that sum has grown, a throttling has just ended.
#pragma once

#include "message.h"

#define QUEUE_SLOTS 16
#define NO_QUOTA (~0ull)

// Its arguments are when the throttling began and ended, and its items the cgroup's names from the innermost on.
RECORD(RECORD_THROTTLED, FIRST_SCHED_RECORD + 12, struct message_head)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kernfs_node___named {
	const char *name;
};

struct cfs_bandwidth {
	u64 quota;
	int nr_throttled;
};

struct task_group {
	struct cgroup_subsys_state css;
	struct task_group *parent;
	struct cfs_bandwidth cfs_bandwidth;
};

struct cfs_rq {
	struct task_group *tg;
	int throttle_count;
	// Each kernel has one or two of these. The first that it has is the most exact.
	u64 throttled_clock_self_time, throttled_clock_pelt_time, throttled_clock_task_time;
};

struct sched_entity___queued {
	struct cfs_rq *cfs_rq;
};

struct task_struct___queued {
	struct sched_entity___queued se;
};

#pragma clang attribute pop

struct queue_seen {
	u64 queue, throttled_total;
	// When a thread left it throttled, if that has not ended yet.
	u64 began;
	// The latest throttling that has ended.
	u64 from, to;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, QUEUE_SLOTS);
	__type(key, u32);
	__type(value, struct queue_seen);
} queues_seen SEC(".maps");

INLINE u64 throttled_total(struct cfs_rq *queue)
{
	if (bpf_core_field_exists(queue->throttled_clock_self_time))
		return queue->throttled_clock_self_time;
	if (bpf_core_field_exists(queue->throttled_clock_pelt_time))
		return queue->throttled_clock_pelt_time;
	return bpf_core_field_exists(queue->throttled_clock_task_time) ? queue->throttled_clock_task_time : 0;
}

// The cgroup with the quota may be above the thread's own.
// Each of these loops has a function to itself, since Linux 6.1 would verify every pair of their lengths.
GLOBAL u64 group_with_quota(u64 group_at)
{
	struct task_group *group = (void *)group_at;
	for (int depth = 0; depth < MAX_CGROUP_DEPTH && group; depth++) {
		if (BPF_CORE_READ(group, cfs_bandwidth.quota) != NO_QUOTA && BPF_CORE_READ(group, cfs_bandwidth.nr_throttled))
			break;
		group = BPF_CORE_READ(group, parent);
	}
	// The kernel counts a period only when it is over, so at the first none may show it yet.
	return (u64)group ?: group_at;
}

GLOBAL int append_cgroup_names(struct message *message, u64 group_at)
{
	struct cgroup *cgroup = BPF_CORE_READ((struct task_group *)group_at, css.cgroup);
	for (int depth = 0; depth < MAX_CGROUP_DEPTH && BPF_CORE_READ(cgroup, self.parent); depth++) {
		struct kernfs_node___named *node = (void *)BPF_CORE_READ(cgroup, kn);
		append(message, ITEM_DATA, (u64)BPF_CORE_READ(node, name), 256, KERNEL_STRING);
		cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
	}
	return 0;
}

GLOBAL int send_throttled(u64 group_at, struct queue_seen *seen, u32 tid)
{
	struct shared *shared = shared_state();
	if (!seen || !bpf_core_field_exists(((struct task_group *)0)->cfs_bandwidth))
		return 0;
	struct message *message = shared ? begin_message(RECORD_THROTTLED) : NULL;
	if (!message)
		return 0;
	message->head.tid = tid;
	message->head.arguments[0] = seen->from;
	message->head.arguments[1] = seen->to;
	append_cgroup_names(message, group_with_quota(group_at));
	if (send_message(shared, message))
		count_lost_event(shared);
	return 0;
}

// What is known of a thread's run queue on this CPU, or null if it cannot be throttled.
INLINE struct queue_seen *see_queue(struct cfs_rq *queue)
{
	if (!bpf_core_field_exists(queue->throttle_count) || !queue->tg->parent)
		return NULL;
	u64 id = queue->tg->css.cgroup->kn->id;
	u32 slot = id % QUEUE_SLOTS;
	struct queue_seen *seen = bpf_map_lookup_elem(&queues_seen, &slot);
	if (seen && seen->queue != id)
		*seen = (struct queue_seen){ id, throttled_total(queue) };
	return seen;
}

INLINE struct cfs_rq *queue_of(struct task_struct *task)
{
	return ((struct task_struct___queued *)task)->se.cfs_rq;
}

INLINE bool has_group_scheduling(void)
{
	return bpf_core_field_exists(((struct task_struct___queued *)0)->se.cfs_rq) &&
	       bpf_core_field_exists(((struct cfs_rq *)0)->throttle_count);
}

INLINE void note_throttling_start(struct task_struct *leaving)
{
	if (!has_group_scheduling())
		return;
	struct cfs_rq *queue = queue_of(leaving);
	struct queue_seen *seen = see_queue(queue);
	if (seen && queue->throttle_count && !seen->began)
		seen->began = bpf_ktime_get_ns();
}

// For a thread that got its CPU at `arrived`, or gets it now if that is 0.
INLINE void report_throttling(struct task_struct *task, struct task_state *state, u64 arrived)
{
	if (!has_group_scheduling())
		return;
	struct cfs_rq *queue = queue_of(task);
	struct queue_seen *seen = see_queue(queue);
	if (!seen)
		return;
	u64 total = throttled_total(queue);
	if (total > seen->throttled_total) {
		u64 length = total - seen->throttled_total, now = arrived ?: bpf_ktime_get_ns();
		// If no thread was seen to leave, one was woken into the throttled queue and has waited since.
		seen->to = seen->began && seen->began + length < now ? seen->began + length : now;
		seen->from = seen->to - length;
		seen->throttled_total = total;
		seen->began = 0;
	}
	if (seen->to > state->own.sched.waiting_since)
		send_throttled(number_from(queue->tg), seen, state->ids.tid);
}
