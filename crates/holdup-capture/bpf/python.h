// CPython's frames. They are on the heap, outside any memo, so each stack's are walked and hashed.
//
// A code object goes by a fingerprint of its names and lines, since its address is reused. Its
// contents are sent once, from here, since its process may be gone before user space looks.
// engine/python.rs is the other half.
#pragma once

#include "copy.h"
#include "memo.h"
#include "tasks.h"

// In a memo's payload: the stack has Python frames too.
#define MEMO_PYTHON (1ull << 40)

#define PYTHON_FRAMES 256
#define PYTHON_BATCH 16
#define PYTHON_WINDOW 4096
#define PYTHON_TEXT 256
#define PYTHON_TEXT_SENT 1024
#define PYTHON_LINES_SENT (32 * 1024)
#define PYTHON_INTERPRETERS 8
#define PYTHON_THREADS 4096
#define PYTHON_THREAD_BATCH 64
#define PYTHON_CACHE 16384
// A call that has had the same code for this long is fingerprinted only once in each lease.
#define PYTHON_SETTLED_NS 100000000
// A lease lasts for this fraction of the time that the code has been there, up to a limit.
#define PYTHON_LEASE_SHARE 64
#define PYTHON_LEASE_NS 8000000
// For this long a CPU goes on with the runtime that it last looked up.
#define PYTHON_RUNTIME_NS 1000000
// From this owner on, a frame only marks where the evaluator was entered.
#define PYTHON_OWNED_BY_C 3

enum { PYTHON_FRAME_OBJECTS, PYTHON_ENTRY_FLAGS, PYTHON_ENTRY_FRAMES };
enum { PYTHON_GOES_ON, PYTHON_ENDED, PYTHON_BROKEN };

// holdup-symbols' python/layout.rs explains the fields.
struct python_layout {
	u32 first_interpreter, next_interpreter, first_thread;
	u8 style, next_thread, thread_id, thread_frame, has_cframe, cframe_frame;
	u8 frame_size, frame_caller, frame_code, frame_position, frame_mark;
	u8 code_name, code_file, code_lines, code_first_line, code_instructions;
	u8 ascii_text, other_text, minor, unused;
};

struct python_runtime {
	u64 address, code_type;
	struct python_layout layout;
};

struct python_frame {
	u64 fingerprint;
	u32 position, mark;
};

struct python_frames_record {
	struct header header;
	u32 ticket, count, ending, unused;
	u64 hash, runtime;
	struct python_frame frames[PYTHON_FRAMES];
};
RECORD(RECORD_PYTHON_FRAMES, 10, struct python_frames_record)

// It follows the pieces of memory that have its ticket.
struct python_code_record {
	struct header header;
	u32 ticket, pid;
	u64 fingerprint, address;
	struct python_runtime runtime;
};
RECORD(RECORD_PYTHON_CODE, 11, struct python_code_record)

struct python_scratch {
	u32 busy, is_sending;
	u64 now, space, frame, thread, window_at, window_size, start_stack, runtime_until;
	struct python_code_record code;
	u64 object[33], text[PYTHON_TEXT / 8];
	u8 window[PYTHON_WINDOW + 264];
	u64 codes[PYTHON_FRAMES];
	struct python_frames_record record;
};

struct python_lease {
	// The key xor the fingerprint, so that a torn entry is nobody's.
	u64 check, fingerprint, since, until;
};

// Three unrelated caches, in which a collision costs only time.
struct python_cached {
	struct python_lease lease;
	u64 thread_check, thread;
	u64 sent, unused;
};

// By the stack pointer with which the program started, which a fork keeps and an exec changes.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4096);
	__type(key, u64);
	__type(value, struct python_runtime);
} python_runtimes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCHES);
	__type(key, u32);
	__type(value, struct python_scratch);
} python_scratches SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, PYTHON_CACHE);
	__type(key, u32);
	__type(value, struct python_cached);
} python_cache SEC(".maps");

#define PYTHON_FIELD(type, bytes, offset) (*(type *)((u8 *)(bytes) + (offset)))

INLINE struct python_cached *python_cached(u64 key)
{
	u32 index = key % PYTHON_CACHE;
	return bpf_map_lookup_elem(&python_cache, &index);
}

// The fingerprint that has been seen under this key for long, and lately, or else zero.
INLINE u64 python_leased(u64 key, u64 now)
{
	struct python_cached *cached = python_cached(key);
	if (!cached)
		return 0;
	u64 fingerprint = cached->lease.fingerprint;
	return (cached->lease.check ^ fingerprint) == key && now < cached->lease.until ? fingerprint : 0;
}

INLINE void python_renew(u64 key, u64 fingerprint, u64 now)
{
	struct python_cached *cached = python_cached(key);
	if (!cached)
		return;
	u64 lease = (now - cached->lease.since) / PYTHON_LEASE_SHARE;
	if (cached->lease.check != (key ^ fingerprint))
		cached->lease = (struct python_lease){ key ^ fingerprint, fingerprint, now };
	else if (now > cached->lease.since + PYTHON_SETTLED_NS)
		cached->lease.until = now + (lease < PYTHON_LEASE_NS ? lease : PYTHON_LEASE_NS);
}

// Zero if it cannot be read.
INLINE u64 python_word(struct python_scratch *s, u64 address)
{
	bpf_probe_read_user(s->text, 8, (void *)address);
	return s->text[0];
}

// Reads the head of a string or of bytes, and gives the size of the whole object.
INLINE u64 python_size(struct python_scratch *s, u64 address, bool is_string)
{
	if (bpf_probe_read_user(s->text, 40, (void *)address))
		return 0;
	u64 length = s->text[2], state = s->text[4];
	if (!is_string)
		return 32 + length;
	return state & 64 ? s->code.runtime.layout.ascii_text + length :
			    s->code.runtime.layout.other_text + length * (state >> 2 & 7);
}

// Mixes in the length of a string or of bytes, and the last of its contents.
GLOBAL u64 python_mix_object(struct python_scratch *s, u64 hash, u64 address, int is_string)
{
	if (!s)
		return 0;
	u64 end = python_size(s, address, is_string);
	u64 size = end - (!is_string ? 32 : s->text[4] & 64 ? s->code.runtime.layout.ascii_text : s->code.runtime.layout.other_text);
	hash = mix(hash, size);
	if (size > PYTHON_TEXT - 8)
		size = PYTHON_TEXT - 8;
	barrier_var(size);
	size &= PYTHON_TEXT - 1;
	s->text[size / 8] = 0;
	// What is not in memory is nearly always a constant in the interpreter's file.
	if (!end || bpf_probe_read_user(s->text, size, (void *)address + end - size))
		return mix(mix(hash, address), s->space);
	for (u32 i = 0; i < PYTHON_TEXT / 8 && i * 8 < size; i++)
		hash = mix(hash, s->text[i]);
	return hash;
}

INLINE bool python_read_code(struct python_scratch *s, u64 code)
{
	return !bpf_probe_read_user(s->object, 144, (void *)code) && s->object[1] == s->code.runtime.code_type;
}

// Zero if that is no code object.
GLOBAL u64 python_fingerprint(struct python_scratch *s, u64 code, u64 key)
{
	if (!s || !python_read_code(s, code))
		return 0;
	struct python_layout *layout = &s->code.runtime.layout;
	u64 hash = mix(PYTHON_FIELD(u32, s->object, layout->code_first_line), *(u64 *)layout);
	hash = python_mix_object(s, hash, PYTHON_FIELD(u64, s->object, layout->code_name), true);
	hash = python_mix_object(s, hash, PYTHON_FIELD(u64, s->object, layout->code_file), true);
	hash = python_mix_object(s, hash, PYTHON_FIELD(u64, s->object, layout->code_lines), false) | 1;
	python_renew(key, hash, s->now);
	return hash;
}

// From 3.11 on, callers lie just below their callees, so one read covers many.
INLINE long python_fetch(struct python_scratch *s, u64 frame)
{
	u64 below = s->code.runtime.layout.style == PYTHON_FRAME_OBJECTS ? 0 : frame;
	barrier_var(below);
	below &= PYTHON_WINDOW - 1;
	s->window_at = frame - below;
	s->window_size = below + 1;
	return bpf_probe_read_user(s->window, below + s->code.runtime.layout.frame_size, (void *)s->window_at);
}

// Takes the next few frames, and hashes their places. In place of its fingerprint each gets its address.
GLOBAL int python_walk_some(struct python_scratch *s)
{
	if (!s)
		return PYTHON_BROKEN;
	struct python_layout *layout = &s->code.runtime.layout;
	u64 frame = s->frame, hash = s->record.hash;
	for (int i = 0; i < PYTHON_BATCH && frame; i++) {
		if (frame - s->window_at >= s->window_size && python_fetch(s, frame)) {
			s->record.hash = hash;
			return PYTHON_BROKEN;
		}
		u8 *bytes = s->window + ((frame - s->window_at) & (PYTHON_WINDOW - 1));
		u64 code = PYTHON_FIELD(u64, bytes, layout->frame_code), caller = PYTHON_FIELD(u64, bytes, layout->frame_caller);
		u32 position = PYTHON_FIELD(u32, bytes, layout->frame_position), mark = bytes[layout->frame_mark];
		u32 index = s->record.count++ % PYTHON_FRAMES;
		s->codes[index] = code;
		s->record.frames[index] = (struct python_frame){ frame, position, mark };
		// Most fields of a frame that only marks an entry are never set.
		if (layout->style == PYTHON_ENTRY_FRAMES && mark >= PYTHON_OWNED_BY_C)
			code = position = 0;
		hash = mix(hash + ((u64)position << 32 | mark), code + (frame << 16));
		frame = caller;
	}
	s->frame = frame;
	s->record.hash = hash;
	return frame ? PYTHON_GOES_ON : PYTHON_ENDED;
}

// Gives a few frames their fingerprints, and hashes them. The stack ends at one that has no code object.
GLOBAL int python_identify_some(struct python_scratch *s, u64 first)
{
	if (!s)
		return 0;
	// Linux 6.1 loses track of a narrower counter once that is on the stack.
	for (u64 i = 0; i < PYTHON_BATCH; i++) {
		u64 index = first + i;
		barrier_var(index);
		if (index >= s->record.count)
			break;
		index %= PYTHON_FRAMES;
		struct python_frame *taken = &s->record.frames[index];
		u8 style = s->code.runtime.layout.style;
		if (style == PYTHON_ENTRY_FRAMES && taken->mark >= PYTHON_OWNED_BY_C) {
			taken->fingerprint = taken->position = 0;
		} else {
			// From 3.14 on, the low bits are a tag.
			u64 code = s->codes[index] &= ~7ull;
			taken->position -= style == PYTHON_FRAME_OBJECTS ? 0 : code;
			u64 key = mix(s->space + (taken->fingerprint << 16) + taken->position, code) | 1ull << 63;
			// The innermost code is the likeliest to be replaced.
			u64 leased = s->is_sending || !index ? 0 : python_leased(key, s->now);
			taken->fingerprint = leased ?: python_fingerprint(s, code, key);
			if (!taken->fingerprint) {
				s->record.count = index;
				s->record.ending = PYTHON_BROKEN;
				break;
			}
		}
		s->record.hash = mix(s->record.hash + ((u64)taken->mark << 32 | taken->position), taken->fingerprint);
	}
	return 0;
}

// Sets `frame` if the state at `thread` has the current thread's frames. The interpreter's own thread-local
// pointer is of no use, since it is cleared while the thread is blocked.
// A new thread's state has its maker's id at first, but no frames.
INLINE bool python_try_thread(struct python_scratch *s, struct pthread_marks own)
{
	struct python_layout *layout = &s->code.runtime.layout;
	bpf_probe_read_user(s->object, 184, (void *)s->thread);
	if (!is_pthread(own, PYTHON_FIELD(u64, s->object, layout->thread_id)))
		return false;
	s->frame = PYTHON_FIELD(u64, s->object, layout->thread_frame);
	if (layout->has_cframe)
		s->frame = python_word(s, s->frame + layout->cframe_frame);
	return s->frame;
}

// Tries a few states from `thread` on, or else those of the next interpreter. Negative if there is none.
GLOBAL int python_search_some(struct python_scratch *s)
{
	if (!s || (!s->thread && !s->window_at))
		return -1;
	if (!s->thread) {
		s->thread = python_word(s, s->window_at + s->code.runtime.layout.first_thread);
		s->window_at = python_word(s, s->window_at + s->code.runtime.layout.next_interpreter);
	}
	struct pthread_marks own = pthread_marks(bpf_get_current_task_btf());
	for (int i = 0; i < PYTHON_THREAD_BATCH && s->thread; i++) {
		if (python_try_thread(s, own))
			return true;
		s->thread = PYTHON_FIELD(u64, s->object, s->code.runtime.layout.next_thread);
	}
	return false;
}

// Tries the states of every interpreter.
GLOBAL int python_search(struct python_scratch *s)
{
	if (!s)
		return false;
	struct python_layout *layout = &s->code.runtime.layout;
	s->window_at = python_word(s, s->code.runtime.address + layout->first_interpreter);
	s->thread = 0;
	// With more branches the compiler makes two loops of this, and Linux 7 then verifies the whole hook twice.
	for (int i = 0; i < PYTHON_THREADS / PYTHON_THREAD_BATCH + PYTHON_INTERPRETERS; i++) {
		int found = python_search_some(s);
		if (found)
			return found > 0;
	}
	return false;
}

// Sets `frame` to the current thread's innermost, or to zero.
INLINE void python_find_frame(struct python_scratch *s, struct task_struct *task)
{
	u64 key = mix(s->space, task->pid);
	struct python_cached *cached = python_cached(key);
	s->frame = 0;
	if (!cached)
		return;
	s->thread = cached->thread;
	if ((cached->thread_check ^ s->thread) == key && python_try_thread(s, pthread_marks(task)))
		return;
	if (python_search(s)) {
		cached->thread = s->thread;
		cached->thread_check = key ^ s->thread;
	}
}

// Fills in the record for the current thread. Null if its process is not known to have an interpreter.
INLINE struct python_scratch *python_walk(bool is_sending)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 key = task->mm->start_stack;
	struct shared *shared = shared_state();
	struct python_scratch *s = shared ? CLAIM(python_scratches, SCRATCHES, struct python_scratch) : NULL;
	if (!s)
		return NULL;
	s->now = bpf_ktime_get_ns();
	if (is_sending || key != s->start_stack || s->now > s->runtime_until) {
		struct python_runtime *runtime = bpf_map_lookup_elem(&python_runtimes, &key);
		if (!runtime) {
			RELEASE(s);
			return NULL;
		}
		s->code.runtime = *runtime;
		s->start_stack = key;
		s->runtime_until = s->now + PYTHON_RUNTIME_NS;
	}
	s->is_sending = is_sending;
	s->record.hash = s->space = mix(shared->seed, address_space_id(task->mm));
	s->record.count = s->window_size = 0;
	python_find_frame(s, task);
	for (int batch = 0; batch < PYTHON_FRAMES / PYTHON_BATCH; batch++)
		if ((s->record.ending = python_walk_some(s)) != PYTHON_GOES_ON)
			break;
	// The whole stack has a lease too, which spares the frames theirs.
	u64 places = mix(s->record.hash, s->record.ending);
	s->record.hash = is_sending ? 0 : python_leased(places, s->now);
	if (s->record.hash)
		return s;
	s->record.hash = shared->seed;
	for (u32 first = 0; first < PYTHON_FRAMES; first += PYTHON_BATCH) {
		python_identify_some(s, first);
		if (first + PYTHON_BATCH >= *(volatile u32 *)&s->record.count)
			break;
	}
	s->record.hash = mix(s->record.hash, s->record.ending);
	python_renew(places, s->record.hash, s->now);
	return s;
}

// The id of the stack that has these native frames and the current thread's Python frames, or 0.
GLOBAL u32 python_recall(u32 native)
{
	struct python_scratch *s = python_walk(false);
	if (!s)
		return 0;
	u64 key = s->record.hash + native;
	RELEASE(s);
	return memo_find(key);
}

INLINE int python_send_object(struct python_scratch *s, u8 field, bool is_string)
{
	u64 address = PYTHON_FIELD(u64, s->object, field), size = python_size(s, address, is_string);
	u64 most = is_string ? PYTHON_TEXT_SENT : PYTHON_LINES_SENT;
	size = size < most ? size : most;
	return !may_copy(size + 1024) || send_memory(s->code.ticket, address, address + size, USER_MEMORY);
}

// Sends a frame's code object, unless that has been done. Nonzero if there is no room.
GLOBAL int python_send_code(struct python_scratch *s, u32 index)
{
	struct shared *shared = shared_state();
	if (!s || !shared || index >= PYTHON_FRAMES)
		return -1;
	s->code.fingerprint = s->record.frames[index].fingerprint;
	s->code.address = s->codes[index];
	struct python_cached *cached = python_cached(s->code.fingerprint >> 1);
	if (index >= s->record.count || !s->code.fingerprint || !cached || cached->sent == (s->code.fingerprint ^ shared->seed))
		return 0;
	s->code.ticket = new_ticket(shared);
	if (!python_read_code(s, s->code.address) || send_memory(s->code.ticket, s->code.address, s->code.address + 144, USER_MEMORY) ||
	    python_send_object(s, s->code.runtime.layout.code_name, true) ||
	    python_send_object(s, s->code.runtime.layout.code_file, true) ||
	    python_send_object(s, s->code.runtime.layout.code_lines, false) ||
	    send_record(shared, RECORD_PYTHON_CODE, &s->code.header, sizeof(s->code), WAKE_NEVER))
		return -1;
	cached->sent = s->code.fingerprint ^ shared->seed;
	return 0;
}

// Sends the current thread's Python frames, if it has any, ahead of its stack. Nonzero if there is no room.
GLOBAL int python_send(u32 ticket)
{
	struct python_scratch *s = python_walk(true);
	if (!s)
		return 0;
	s->code.pid = ids_of(bpf_get_current_task_btf()).pid;
	s->record.ticket = ticket;
	s->record.runtime = s->code.runtime.address;
	long failed = !may_copy(s->record.count * sizeof(struct python_frame));
	for (u32 index = 0; index < PYTHON_FRAMES && !failed; index++) {
		if (index >= *(volatile u32 *)&s->record.count)
			break;
		failed = python_send_code(s, index);
	}
	struct shared *shared = shared_state();
	u64 size = __builtin_offsetof(struct python_frames_record, frames) + s->record.count * sizeof(struct python_frame);
	barrier_var(size);
	if (!failed && shared && size <= sizeof(s->record))
		failed = send_record(shared, RECORD_PYTHON_FRAMES, &s->record.header, size, WAKE_NEVER);
	RELEASE(s);
	return failed != 0;
}
