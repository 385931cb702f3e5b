// What the hooks on a server's sockets keep for each thread.
#pragma once

#include "kernel.h"

struct request_state {
	// The client's connection that it is writing to, as its id and its port, or 0.
	u64 writing;
	u32 port;
	// It has had a client, so what it asks of others may be for a request.
	u8 serves;
	u8 uses_io_uring;
	// Only socket_hooks.h needs it.
	u16 is_in_write;
	// The time and its counts of switches when that write began.
	u64 began, sleeps, preemptions;
	// The rest is for socket_hooks.h too. This is the latest write that was reported as a question.
	u64 asked_by;
	// The write in progress was preempted at this time, with so many of its bytes in the queue.
	u64 preempted_at;
	u32 preempted_bytes;
};
