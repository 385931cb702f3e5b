// A process's command line, sent whenever it has changed. Servers write titles over theirs.
// sched/commands.rs is the other half.
#pragma once

#include "memo.h"
#include "message.h"

#define MAX_COMMAND 256
// A line that has stayed the same this many times is looked at no more than once in this long.
#define COMMAND_IS_STEADY 64
#define STEADY_COMMAND_NS 1000000

// Its one item is the memory, and its first argument says how much of that the arguments took.
RECORD(RECORD_COMMAND, FIRST_SCHED_RECORD + 9, struct message_head)

struct mm_struct___arguments {
	unsigned long arg_start, arg_end, env_end;
} __attribute__((preserve_access_index));

GLOBAL int send_command_if_changed(struct sched_state *own, u32 pid, u32 tid)
{
	struct mm_struct___arguments *mm = (void *)bpf_get_current_task_btf()->mm;
	struct shared *shared = shared_state();
	if (!own || !mm || !shared)
		return 0;
	// A title may run on into the environment.
	u64 start = mm->arg_start, length = mm->arg_end - start, size = mm->env_end - start;
	struct message *message = length ? begin_message(RECORD_COMMAND) : NULL;
	if (!message)
		return 0;
	if (size > MAX_COMMAND || size < length)
		size = size < length && length < MAX_COMMAND ? length : MAX_COMMAND;
	u64 hash = length, *words = (u64 *)(message->items + 4);
	words[size / 8 & (MAX_COMMAND / 4 - 1)] = 0;
	bool is_read = !append(message, ITEM_DATA, start, size, USER_BYTES);
	for (u32 word = 0; word < MAX_COMMAND / 8 && word * 8 < size; word++)
		hash = mix(hash, words[word]);
	if (!is_read || hash == own->command) {
		own->command_unchanged++;
		RELEASE(message);
		return 0;
	}
	message->head.pid = pid;
	message->head.tid = tid;
	message->head.arguments[0] = length;
	own->command_unchanged = 0;
	if (!send_message(shared, message))
		own->command = hash;
	return 0;
}

// For the current thread. `now` may be a little old.
INLINE void check_command(struct task_state *state, u64 now)
{
	struct sched_state *own = &state->own.sched;
	if (own->command_unchanged >= COMMAND_IS_STEADY && now - own->command_checked < STEADY_COMMAND_NS)
		return;
	own->command_checked = now;
	send_command_if_changed(own, state->ids.pid, state->ids.tid);
}
