// What the system call hooks keep for each thread.
#pragma once

#include "kernel.h"

enum { BEGAN_BEFORE = 1, UNFINISHED = 2, RESTARTED = 4, NEVER_RETURNS = 8, HAS_TIME = 16 };

struct blocked {
	u64 slept, runnable;
	// A `struct waker`: who ended the longest sleep.
	u64 waker[4];
};

struct syscall_state {
	// Zero outside a traced call.
	u64 entered;
	u64 arguments[6], files[2];
	// A timeout as it was passed. The kernel writes what is left of it to the same place.
	u64 time[2];
	u32 number, flags;
	// Where a call was interrupted that the kernel may run again.
	u64 restart_sp;

	u64 off_since, woken_at, longest;
	u32 preempted, asleep_in, slept_in, unused;
	u64 waker[4];
	struct blocked blocked;
};
