// When the timer that wakes a thread was due.
#pragma once

#include "hook.h"

// From this delay on, it is worth looking at the code that the timer's interrupt landed on.
#define LONG_DELAY_NS 100000
// Two handlers that follow each other within this long ran in one interrupt.
#define SAME_INTERRUPT_NS 200000

// No other code runs between two handlers that are this close.
#define BACK_TO_BACK_NS 2000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct hrtimer_clock_base {
	s64 offset;
};

struct timerqueue_node {
	s64 expires;
};

struct hrtimer {
	struct timerqueue_node node;
	struct hrtimer_clock_base *base;
};

#pragma clang attribute pop

struct expiry {
	// Zero outside a timer's handler. It includes the timer's slack, which is not lateness.
	u64 due;
	u64 began;
	// The latest handler on this CPU that took long.
	u64 long_began, long_ended;
	// When the latest handler ended, and the stack beneath those that have run back to back since, if taken.
	u64 ended, stack;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct expiry);
} expiries SEC(".maps");

INLINE struct expiry *own_expiry(void)
{
	u32 zero = 0;
	return bpf_map_lookup_elem(&expiries, &zero);
}

HOOK("tp_btf/hrtimer_expire_entry", engine_timer_entry, u64 *ctx)
{
	struct hrtimer *timer = (void *)ctx[0];
	struct expiry *expiry = own_expiry();
	if (expiry) {
		expiry->due = timer->node.expires - timer->base->offset;
		expiry->began = bpf_ktime_get_ns();
		if (expiry->began - expiry->ended > BACK_TO_BACK_NS)
			expiry->stack = 0;
	}
	return 0;
}

HOOK("tp_btf/hrtimer_expire_exit", engine_timer_exit, u64 *ctx)
{
	struct expiry *expiry = own_expiry();
	if (!expiry)
		return 0;
	u64 now = expiry->ended = bpf_ktime_get_ns();
	expiry->due = 0;
	// A shorter one that follows at once is only the end of the same delay.
	if (now - expiry->began < LONG_DELAY_NS && expiry->began - expiry->long_ended > SAME_INTERRUPT_NS)
		return 0;
	if (expiry->began - expiry->long_ended > SAME_INTERRUPT_NS)
		expiry->long_began = expiry->began;
	expiry->long_ended = now;
	return 0;
}

// Whether other timers' handlers ran for half of this one's delay or more.
INLINE bool is_behind_timer(struct expiry *expiry)
{
	u64 from = expiry->long_began > expiry->due ? expiry->long_began : expiry->due;
	return expiry->long_ended > from && 2 * (expiry->long_ended - from) >= expiry->began - expiry->due;
}
