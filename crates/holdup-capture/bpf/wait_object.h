// What a thread waits on, from the system call that its saved registers show.
//
// The files are looked up here and now, because descriptors are reused. sched/objects.rs is the other half.
#pragma once

#include "wait_calls.h"
#include "wait_file.h"

#define POLL_CHUNK 8
// A longer array is not looked at, and neither are select's descriptors from 64 on.
#define MAX_POLLED 256
#define POLL_ALWAYS_REPORTED 0x38
#define CLIENT_POLL 3
#define P_PID 1

enum { WAIT_NONE, WAIT_FILE, WAIT_FUTEX, WAIT_CHILD, WAIT_UNREAD };

struct wait {
	u32 kind;
	// A futex's operation.
	u32 operation;
	// A file's id, a futex's address, or a child's pid. Zero stands for any child.
	u64 id;
};

struct poll_entry {
	s32 fd;
	u16 events, revents;
};

// What a pass over poll's array finds.
struct polled {
	u64 hash;
	u32 open, ready;
	// The last descriptor of each sort.
	s32 open_fd, ready_fd;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
	struct list_head *prev;
};

struct eventpoll {
	struct list_head rdllist;
};

struct epoll_filefd {
	struct file *file;
	int fd;
};

struct epitem {
	struct list_head rdllink;
	struct epoll_filefd ffd;
	struct eventpoll *ep;
};

#pragma clang attribute pop

INLINE u64 id_of_descriptor(struct task_struct *task, u64 task_at, u32 fd)
{
	return id_of_file(task_at, file_of_descriptor(task, fd));
}

GLOBAL int scan_poll_chunk(struct polled *polled, u64 at, u64 count)
{
	struct poll_entry entries[POLL_CHUNK] = {};
	if (count > POLL_CHUNK)
		count = POLL_CHUNK;
	barrier_var(count);
	if (!polled || count > POLL_CHUNK || bpf_probe_read_user(entries, count * sizeof(*entries), (void *)at))
		return -1;
	for (u32 i = 0; i < POLL_CHUNK && i < count; i++) {
		struct poll_entry entry = entries[i];
		polled->hash = mix(polled->hash, (u64)entry.fd << 16 | entry.events);
		if (entry.fd < 0)
			continue;
		polled->open++;
		polled->open_fd = entry.fd;
		if (entry.revents) {
			// Bits that were not asked for are not the kernel's, and then the array says nothing.
			polled->ready += entry.revents & ~(entry.events | POLL_ALWAYS_REPORTED) ? 2 : 1;
			polled->ready_fd = entry.fd;
		}
	}
	return 0;
}

// Reads an array of the current thread's. Nonzero if that cannot be done.
GLOBAL int scan_poll_array(struct polled *polled, u64 at, u64 count)
{
	if (count > MAX_POLLED)
		return -1;
	for (u64 done = 0; done < MAX_POLLED; done += POLL_CHUNK) {
		// Keeps the constant bound. Linux 6.1 cannot see that a loop up to `count` ends.
		barrier_var(count);
		if (done >= count)
			break;
		if (scan_poll_chunk(polled, at + done * sizeof(struct poll_entry), count - done))
			return -1;
	}
	return 0;
}

// The current thread's descriptors that are in either of select's sets.
INLINE u64 selected(struct multiple_wait *multiple)
{
	u64 reading = 0, writing = 0;
	if (multiple->at[0])
		bpf_probe_read_user(&reading, 8, (void *)multiple->at[0]);
	if (multiple->at[1])
		bpf_probe_read_user(&writing, 8, (void *)multiple->at[1]);
	return (reading | writing) & ~0ull >> ((64 - multiple->count) & 63);
}

// The index of the one bit that is set, or -1.
GLOBAL int only_bit(u64 bits)
{
	if (!bits || bits & (bits - 1))
		return -1;
	int index = 0;
	for (int width = 32; width; width /= 2)
		index += bits >> index >> width ? width : 0;
	return index;
}

GLOBAL int is_internet_socket(u32 fd)
{
	struct file *file = (void *)file_of_descriptor(bpf_get_current_task_btf(), fd);
	if (BPF_CORE_READ(file, f_inode, i_sb, s_magic) != SOCKFS_MAGIC)
		return false;
	struct socket *socket = BPF_CORE_READ(file, private_data);
	struct sock_common *sock = BPF_CORE_READ(socket, sk);
	u16 family = BPF_CORE_READ(sock, skc_family);
	return family == AF_INET || family == AF_INET6;
}

// A client library polls its connection together with a descriptor or two that can interrupt it.
INLINE int only_connection(struct multiple_wait *multiple)
{
	struct poll_entry entries[CLIENT_POLL] = {};
	u64 count = multiple->count;
	barrier_var(count);
	if (count > CLIENT_POLL || bpf_probe_read_user(entries, count * sizeof(*entries), (void *)multiple->at[0]))
		return -1;
	int found = -1, connections = 0;
	for (u32 i = 0; i < CLIENT_POLL && i < count; i++) {
		if (entries[i].fd >= 0 && is_internet_socket(entries[i].fd)) {
			connections++;
			found = entries[i].fd;
		}
	}
	return connections == 1 ? found : -1;
}

// If the current thread's poll or select is on one descriptor, gives that. Otherwise -1.
GLOBAL int begin_multiple_wait(struct multiple_wait *multiple)
{
	struct polled polled = {};
	if (!multiple)
		return -1;
	if (multiple->kind == MULTIPLE_SELECT)
		return only_bit(multiple->asked = selected(multiple));
	if (scan_poll_array(&polled, multiple->at[0], multiple->count)) {
		multiple->kind = MULTIPLE_NONE;
		return -1;
	}
	multiple->asked = polled.hash;
	if (polled.open == 1)
		return polled.open_fd;
	multiple->connection = only_connection(multiple) + 1;
	return -1;
}

// The one descriptor that the current thread's poll or select has reported, or -1.
//
// This runs when the thread is next seen. If the memory has been used for something else since,
// it no longer holds what was asked for.
GLOBAL int end_multiple_wait(struct multiple_wait *multiple)
{
	struct polled polled = {};
	if (!multiple)
		return -1;
	if (multiple->kind == MULTIPLE_SELECT) {
		u64 ready = selected(multiple);
		return multiple->asked && ready & ~multiple->asked ? -1 : only_bit(ready);
	}
	if (scan_poll_array(&polled, multiple->at[0], multiple->count) || (multiple->asked && multiple->asked != polled.hash))
		return -1;
	return polled.ready == 1 ? polled.ready_fd : -1;
}

// The file that an epoll instance has last put on its ready list, which is done before the wakeup.
GLOBAL u64 ready_file(u64 epoll_file_at, u32 *fd)
{
	struct eventpoll *epoll = PEEK((struct file *)epoll_file_at, private_data);
	u64 last = (u64)PEEK(epoll, rdllist.prev);
	struct epitem *item = (void *)(last - bpf_core_field_offset(((struct epitem *)0)->rdllink));
	if (!fd)
		return 0;
	if (!epoll || last == (u64)epoll + bpf_core_field_offset(epoll->rdllist) || PEEK(item, ep) != epoll)
		return 0;
	*fd = PEEK(item, ffd.fd);
	return (u64)PEEK(item, ffd.file);
}

// A thread names its children in its own PID namespace. In another than ours, the number is of no use.
GLOBAL u32 child_in_own_namespace(u64 task_at, s32 child)
{
	struct pid *pid = BPF_CORE_READ((struct task_struct *)(task_at ?: bpf_get_current_task()), thread_pid);
	u64 level = BPF_CORE_READ(pid, level);
	struct upid *id = (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
	return child > 0 && BPF_CORE_READ(id, ns, ns.inum) == settings.pid_namespace ? child : 0;
}

// For a thread that is going to sleep, with `task_at` 0, or for another that is asleep already.
INLINE void take_wait(struct task_struct *task, u64 task_at, struct multiple_wait *multiple, struct wait *wait)
{
	struct pt_regs *regs = user_registers(task);
	if (!task->mm || !regs->ip || in_32_bit_call(task))
		return;
	u64 first = call_argument(regs, 0), second = call_argument(regs, 1), third = call_argument(regs, 2);
	// Keeps the loads apart. The verifier refuses a pointer that is chosen first.
	barrier_var(first);
	barrier_var(second);
	barrier_var(third);
	s32 fd = -1;
	enum waits_on on = waits_on(call_number(regs));
	switch (on) {
	case ON_NOTHING:
		return;
	case ON_FUTEX:
		*wait = (struct wait){ WAIT_FUTEX, second, first };
		return;
	case ON_PID:
	case ON_TYPED_ID:
	case ON_NEW_CHILD:
		fd = on == ON_PID ? first : on == ON_TYPED_ID && (u32)first == P_PID ? second : 0;
		*wait = (struct wait){ WAIT_CHILD, .id = child_in_own_namespace(task_at, fd) };
		return;
	case ON_EPOLL:
		*multiple = (struct multiple_wait){ MULTIPLE_EPOLL, first };
		return;
	case ON_FIRST_PATH:
	case ON_SECOND_PATH:
		wait->kind = task_at ? WAIT_UNREAD : WAIT_FILE;
		wait->id = task_at ? 0 : id_of_opened_path(on == ON_FIRST_PATH ? first : second, USER_STRING);
		return;
	case ON_POLL:
	case ON_SELECT:
		if (on == ON_SELECT && (u32)first - 1 >= 64)
			return;
		*multiple = on == ON_POLL ? (struct multiple_wait){ MULTIPLE_POLL, second, { first } } :
					    (struct multiple_wait){ MULTIPLE_SELECT, first, { second, third } };
		if (task_at) {
			wait->kind = WAIT_UNREAD;
			return;
		}
		if ((fd = begin_multiple_wait(multiple)) < 0)
			return;
		multiple->kind = MULTIPLE_NONE;
		break;
	case ON_DESCRIPTOR:
		fd = first;
	}
	*wait = (struct wait){ WAIT_FILE, .id = id_of_descriptor(task, task_at, fd) };
}

// What take_wait() left unread for a sleeper: a file's id, or 0. Only for a program that may sleep.
INLINE u64 take_unread_wait(struct task_struct *task, struct multiple_wait *multiple)
{
	struct pt_regs *regs = user_registers(task);
	u64 first = call_argument(regs, 0), second = call_argument(regs, 1), words[2] = {};
	barrier_var(first);
	barrier_var(second);
	enum waits_on on = waits_on(call_number(regs));
	s32 fd = -1;
	if (on == ON_FIRST_PATH || on == ON_SECOND_PATH) {
		char path[128] = {};
		u64 at = on == ON_FIRST_PATH ? first : second, size = PAGE_SIZE - at % PAGE_SIZE;
		// The string may be the last thing in its mapping.
		if (bpf_copy_from_user_task(path, sizeof(path) - 1, (void *)at, task, 0) && size < sizeof(path))
			bpf_copy_from_user_task(path, size, (void *)at, task, 0);
		for (int end = 0; path[0] && end < sizeof(path) - 1; end++)
			if (!path[end])
				return id_of_opened_path(number_from(path), KERNEL_STRING);
	} else if (multiple->kind == MULTIPLE_POLL && multiple->count == 1) {
		if (!bpf_copy_from_user_task(words, 4, (void *)multiple->at[0], task, 0))
			fd = words[0];
	} else if (multiple->kind == MULTIPLE_SELECT) {
		bpf_copy_from_user_task(&words[0], 8, (void *)multiple->at[0], task, 0);
		bpf_copy_from_user_task(&words[1], 8, (void *)multiple->at[1], task, 0);
		fd = only_bit((words[0] | words[1]) & ~0ull >> ((64 - multiple->count) & 63));
	}
	return fd < 0 ? 0 : id_of_descriptor(task, number_from(task), fd);
}
