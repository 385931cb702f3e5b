// A record of variable length: a head, then tagged items. stream/message.rs mirrors it.
#pragma once

#include "tasks.h"

#define MAX_ITEM 4096
#define MAX_ITEMS_SIZE 12288

// An item's tag is an argument's index or one of these. A string that filled its room also has ITEM_CUT.
enum { ITEM_BLOCKED = 6, ITEM_DATA, ITEM_CUT = 0x80 };
enum source { USER_BYTES, USER_STRING, KERNEL_BYTES, KERNEL_STRING };

struct message_head {
	struct header header;
	u32 flags, pid, tid, number;
	u64 began, duration;
	s64 result;
	u64 arguments[6];
	u64 files[2];
	char comm[16];
	u32 user, kernel;
};

struct message {
	u32 busy, used;
	struct message_head head;
	u8 items[MAX_ITEMS_SIZE + 4 + MAX_ITEM];
};

// One for each hook that can be in progress on a CPU.
#define MESSAGES 4

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, MESSAGES);
	__type(key, u32);
	__type(value, struct message);
} messages SEC(".maps");

INLINE struct message *begin_message(u32 kind)
{
	struct message *message = CLAIM(messages, MESSAGES, struct message);
	if (message) {
		message->used = 0;
		message->head = (struct message_head){ .header.kind = kind };
	}
	return message;
}

INLINE void describe_thread(struct message_head *head, struct task_struct *task, struct task_state *state)
{
	head->pid = state->ids.pid;
	head->tid = state->ids.tid;
	copy_comm(head->comm, task);
}

// Negative if the memory cannot be read or the message is full.
GLOBAL int append(struct message *message, u32 tag, u64 from, u64 size, int source)
{
	if (!message)
		return -1;
	u64 at = message->used;
	if (size > MAX_ITEM)
		size = MAX_ITEM;
	barrier_var(size);
	if (at > MAX_ITEMS_SIZE || size > MAX_ITEM)
		return -1;
	u8 *item = message->items + at;
	long length = source == USER_STRING   ? bpf_probe_read_user_str(item + 4, size, (void *)from) :
		      source == KERNEL_STRING ? bpf_probe_read_kernel_str(item + 4, size, (void *)from) :
		      source == USER_BYTES    ? bpf_probe_read_user(item + 4, size, (void *)from) ?: size :
						bpf_probe_read_kernel(item + 4, size, (void *)from) ?: size;
	if (length < 0)
		return -1;
	item[0] = tag | (source == USER_STRING && length == size ? ITEM_CUT : 0);
	item[2] = length;
	item[3] = length >> 8;
	message->used = at + 4 + length;
	return 0;
}

// Nonzero if the ring is full.
INLINE long send_message(struct shared *shared, struct message *message)
{
	u64 size = sizeof(message->head) + message->used;
	long error = -1;
	if (size <= sizeof(message->head) + sizeof(message->items))
		error = send_record(shared, message->head.header.kind, &message->head.header, size, WAKE_IF_FILLING);
	RELEASE(message);
	return error;
}
