// What a thread reads and sends between its waits: the evidence for the rules about timeouts in a
// loop, and about event loops in the middle of a chain.
#pragma once

#include "wait_object.h"

#define STANDARD_ERROR 2
#define S_IFMT 0170000
#define S_IFREG 0100000

// The thread is going to sleep in this wait.
INLINE void begin_sleep(struct sched_state *own, enum waits_on on)
{
	struct traffic *traffic = &own->traffic;
	traffic->has_sent = traffic->has_answered = false;
	if (on == ON_EPOLL || on == ON_POLL || on == ON_SELECT)
		traffic->intake = own->multiple.kind == MULTIPLE_NONE ? INTAKE_UNKNOWN : INTAKE_NOTHING;
}

// A file on a disk brings no request and no reply.
INLINE bool is_regular_file(struct task_struct *task, u32 fd)
{
	struct file *file = (void *)file_of_descriptor(task, fd);
	return (BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) == S_IFREG;
}

// For each of the current thread's calls that has traffic.
GLOBAL int note_traffic(struct traffic *traffic, u32 kind, u32 fd)
{
	if (!traffic)
		return 0;
	// A progress meter is no work.
	if (kind == SENDS && fd != STANDARD_ERROR)
		traffic->has_sent = true;
	if (traffic->intake == INTAKE_UNKNOWN)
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
		*asked = (struct asked){ bpf_ktime_get_ns(), fd, traffic->intake };
	} else if (!is_the_same && traffic->intake != INTAKE_MORE && !is_regular_file(bpf_get_current_task_btf(), fd)) {
		traffic->intake++;
		traffic->intake_fd = fd;
	}
	return 0;
}

// All zero unless the thread's latest send on the descriptor is known.
INLINE struct asked asked_on(struct traffic *traffic, u32 fd)
{
	struct asked *asked = &traffic->asked[fd % ASKED_SLOTS];
	return asked->fd == fd ? *asked : (struct asked){};
}
