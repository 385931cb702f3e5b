// What a thread reads and sends between its waits: the evidence for the rules about timeouts in a
// loop, and about event loops in the middle of a chain.
//
// Without a hook on system calls, a socket's traffic is seen by its own tracepoints, and any other send
// by what it does: it dirties a file, or it wakes somebody. The rest is only counted.
#pragma once

#include "wait_object.h"

#define STANDARD_ERROR 2
#define NO_DESCRIPTOR (~0u)
#define S_IFMT 0170000
#define S_IFIFO 0010000
#define S_IFREG 0100000

struct task_struct___counted {
	struct task_io_accounting {
		u64 syscr, syscw;
	} __attribute__((preserve_access_index)) ioac;
} __attribute__((preserve_access_index));

INLINE u64 count_of_reads(struct task_struct *task)
{
	struct task_struct___counted *counted = (void *)task;
	return bpf_core_field_exists(counted->ioac.syscr) ? counted->ioac.syscr : 0;
}

INLINE u64 count_of_writes(struct task_struct *task)
{
	struct task_struct___counted *counted = (void *)task;
	return bpf_core_field_exists(counted->ioac.syscw) ? counted->ioac.syscw : 0;
}

// For the current thread. Writes that no hook saw are sends, unless a progress meter can account for them.
INLINE bool has_sent(struct traffic *traffic)
{
	bool has_written = count_of_writes(bpf_get_current_task_btf()) != traffic->writes_before;
	return traffic->has_sent || (!settings.watches_calls && has_written && !traffic->has_shown_progress);
}

// A progress meter is no work.
INLINE void note_send(struct traffic *traffic, u32 fd)
{
	if (fd == STANDARD_ERROR)
		traffic->has_shown_progress = true;
	else
		traffic->has_sent = true;
}

// For the current thread. Each read that no hook saw may have been of another descriptor.
INLINE u32 intake_of(struct traffic *traffic)
{
	u64 reads = count_of_reads(bpf_get_current_task_btf());
	if (settings.watches_calls || traffic->intake == INTAKE_UNKNOWN || (s64)(reads - traffic->reads_counted) <= 0)
		return traffic->intake;
	traffic->intake = traffic->intake == INTAKE_NOTHING && reads == traffic->reads_counted + 1 ? INTAKE_ONE : INTAKE_MORE;
	traffic->intake_fd = NO_DESCRIPTOR;
	traffic->reads_counted = reads;
	return traffic->intake;
}

// The thread is going to sleep in this wait.
INLINE void begin_sleep(struct sched_state *own, enum waits_on on)
{
	struct traffic *traffic = &own->traffic;
	traffic->has_sent = traffic->has_shown_progress = traffic->has_answered = false;
	traffic->writes_before = count_of_writes(bpf_get_current_task_btf());
	if (on == ON_EPOLL || on == ON_POLL || on == ON_SELECT) {
		traffic->intake = own->multiple.kind == MULTIPLE_NONE ? INTAKE_UNKNOWN : INTAKE_NOTHING;
		traffic->reads_counted = count_of_reads(bpf_get_current_task_btf());
	}
}

// A file on a disk brings no request and no reply.
INLINE bool is_regular_file(struct task_struct *task, u32 fd)
{
	struct file *file = (void *)file_of_descriptor(task, fd);
	return (BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) == S_IFREG;
}

// For each of the current thread's calls that has traffic. `inode` is given for a socket, if it is at hand.
GLOBAL int note_traffic(struct traffic *traffic, u32 kind, u32 fd, u64 inode)
{
	if (!traffic)
		return 0;
	if (kind == SENDS)
		note_send(traffic, fd);
	if (intake_of(traffic) == INTAKE_UNKNOWN)
		return 0;
	struct asked *asked = &traffic->asked[fd % ASKED_SLOTS];
	bool is_the_same = traffic->intake == INTAKE_ONE && traffic->intake_fd == fd;
	if (kind == CLOSES) {
		asked->time = asked->fd == fd ? 0 : asked->time;
	} else if (kind == SENDS) {
		// What it sends elsewhere after an answer is for another reason than what it read.
		if (traffic->has_answered && !is_the_same)
			traffic->intake = INTAKE_MORE;
		traffic->has_answered |= is_the_same;
		*asked = (struct asked){ bpf_ktime_get_ns(), fd, traffic->intake, inode };
	} else if (!is_the_same && traffic->intake != INTAKE_MORE && (inode || !is_regular_file(bpf_get_current_task_btf(), fd))) {
		traffic->intake++;
		traffic->intake_fd = fd;
	}
	return 0;
}

// All zero unless the thread's latest send on the descriptor is known.
INLINE struct asked asked_on(struct traffic *traffic, u32 fd, u64 inode)
{
	struct asked *asked = &traffic->asked[fd % ASKED_SLOTS];
	return asked->fd == fd && (settings.watches_calls || asked->inode == inode) ? *asked : (struct asked){};
}
