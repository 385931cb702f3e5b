// What the scheduler's hooks keep for each thread.
#pragma once

#include "kernel.h"

// A wait on several descriptors, whose object shows only when it ends.
struct multiple_wait {
	enum { MULTIPLE_NONE, MULTIPLE_EPOLL, MULTIPLE_POLL, MULTIPLE_SELECT } kind;
	// The epoll descriptor, or the length of the array or the sets.
	u32 count;
	// Where poll's array is, or select's sets for reading and for writing.
	u64 at[2];
	// What was asked for: a hash of the array, or the union of the sets. Zero if it was not read.
	u64 asked;
	// One more than the descriptor of a client's connection, or zero.
	u32 connection;
};

// As holdup_model::Intake has them.
enum { INTAKE_UNKNOWN, INTAKE_NOTHING, INTAKE_ONE, INTAKE_MORE };

#define ASKED_SLOTS 32

// An event loop's latest send on a descriptor.
struct asked {
	u64 time;
	u32 fd, intake;
	// The socket's, or 0 where the descriptor's closing would have been seen.
	u64 inode;
};

// What a thread has read and sent between its waits.
struct traffic {
	// Since it last slept at all.
	u32 has_sent, has_shown_progress;
	// The kernel's count of its writes when it did.
	u64 writes_before;
	// Since it last slept on several descriptors, with the first that it read.
	u32 intake, intake_fd;
	u32 has_answered;
	// The kernel's count of its reads, as far as they are in the intake.
	u64 reads_counted;
	// Each at its descriptor's remainder.
	struct asked asked[ASKED_SLOTS];
};

struct kernel_lock {
	u64 address, flags;
};

struct sched_state {
	// It has had a record. From then on it is traced even if it leaves the cgroup.
	u32 seen;
	// Its id at its last fork or exec. Another exec may change that.
	u32 tid;
	// It has left its CPU, and no return has been seen since.
	u32 off_cpu;
	// It was asleep before the trace, and its object is in its own memory.
	u32 object_unread;
	// Its CPU time and its count of switches when it left.
	u64 ran, switches;
	// When it last left a CPU or was woken.
	u64 waiting_since;
	// Its latest sleep was in a page fault.
	u64 slept_in_fault;
	struct multiple_wait multiple;
	struct kernel_lock kernel_lock;
	struct traffic traffic;
	// The hash of the command line that user space knows, and when and how often that was confirmed.
	u64 command, command_checked, command_unchanged;
};
