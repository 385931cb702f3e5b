// Recognising a stack that has been unwound before.
//
// The table is a trie, keyed by a running hash of everything read so far. An entry either lists
// the next words to read or gives the stack's id. Only user space writes here, without locks: a
// torn entry fails its check, and a stale list leads to a hash that is in no entry.
// engine/memo.rs is the other half.
#pragma once

#include "peek.h"

#define MEMO_BUCKETS (1 << 16)
#define MEMO_WAYS 4
#define MEMO_LISTS (1 << 14)
#define LIST_STEPS 32
#define MAX_NODES 48

// A step below this is a word's index from the base. From here on it is an index into pt_regs,
// which starts one word early, at the return address into the kernel's entry code.
#define REGISTER_STEP 0xffffff00
// Just below those, two steps give the halves of the address of four bytes outside the stack.
#define HIGH_STEP 0xfd000000
#define LOW_STEP 0xfe000000
#define HALF_BITS 24

// An entry's payload: an id with these flags, or else a list's length and index.
#define MEMO_FINAL (1ull << 63)
#define MEMO_INTERRUPT (1ull << 32)
#define MEMO_WANTS_COPY (1ull << 33)

// Marks a word that points into the stack, and is taken as its distance from the base.
#define WITHIN_STACK (0xa5ull << 56)

// One read covers most kernel stacks. A user stack is longer, and dearer to read.
#define WINDOW_WORDS 256
#define USER_WINDOW 1024
#define MAX_KERNEL_FRAMES 127

struct bucket {
	struct {
		// The hash xor the payload.
		u64 check;
		u64 payload;
	} ways[MEMO_WAYS];
};

struct list {
	u32 steps[LIST_STEPS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MEMO_BUCKETS);
	__type(key, u32);
	__type(value, struct bucket);
} memo_table SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MEMO_LISTS);
	__type(key, u32);
	__type(value, struct list);
} memo_lists SEC(".maps");

struct kernel_stack_record {
	struct header header;
	u32 ticket, tid;
	// What the memos said, when verifying.
	u32 claimed, unused;
	// The hash of the frames, and the hash that the memo of the copy starts from.
	u64 frames_key, key;
	// The copy has `irq_words` of an interrupt's stack from `base` on, and then the thread's from `link` to `regs`.
	u64 base, irq_words, link, regs;
	u32 count;
	u32 interrupt;
	u64 frames[MAX_KERNEL_FRAMES];
};
RECORD(RECORD_KERNEL_STACK, 3, struct kernel_stack_record)

// The latest stack that was sent. One call can wake thousands of threads before its memo comes.
struct sent {
	u64 hash, until;
	u32 ticket;
};

// After this long it is sent again, as a ticket is not kept for ever.
#define SENT_NS 100000000

struct scratch {
	u32 busy;
	u32 in_kernel;
	u64 hash, base, regs;
	// For a user stack, how far it goes beyond the base.
	u64 reach;
	// The address that the last HIGH_STEP gave.
	u64 high;
	u64 window_at, window_size;
	u64 window[WINDOW_WORDS];
	struct sent sent_user, sent_kernel;
	struct kernel_stack_record kernel;
};

// One for each hook that can be in progress on a CPU, as interrupts nest.
#define SCRATCHES 4

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, SCRATCHES);
	__type(key, u32);
	__type(value, struct scratch);
} scratches SEC(".maps");

INLINE struct scratch *claim_scratch(void)
{
	struct scratch *scratch = CLAIM(scratches, SCRATCHES, struct scratch);
	if (scratch)
		scratch->window_size = 0;
	return scratch;
}

INLINE u32 ticket_if_sent(struct sent *sent, u64 hash)
{
	return hash && sent->hash == hash && bpf_ktime_get_ns() < sent->until ? sent->ticket : 0;
}

INLINE void note_sent(struct sent *sent, u64 hash, u32 ticket)
{
	*sent = (struct sent){ hash, bpf_ktime_get_ns() + SENT_NS, ticket };
}

// The payload for a hash, or 0.
INLINE u64 memo_find(u64 hash)
{
	u32 index = hash % MEMO_BUCKETS;
	volatile struct bucket *bucket = bpf_map_lookup_elem(&memo_table, &index);
	for (int way = 0; bucket && way < MEMO_WAYS; way++) {
		u64 payload = bucket->ways[way].payload;
		if ((bucket->ways[way].check ^ payload) == hash)
			return payload;
	}
	return 0;
}

// A kernel stack's words are counted through an interrupt's stack and on into the thread's.
INLINE s64 fetch_kernel_window(struct scratch *scratch, u64 step)
{
	u64 irq_words = scratch->kernel.irq_words, link = scratch->kernel.link;
	u64 words = irq_words + (scratch->regs - link) / 8;
	if (step == REGISTER_STEP)
		step = words - 1;
	if (step - scratch->window_at < scratch->window_size)
		return step - scratch->window_at;
	if (step >= words)
		return -1;
	u64 at = step < irq_words ? scratch->base + step * 8 : link + (step - irq_words) * 8;
	u64 size = ((step < irq_words ? irq_words : words) - step) * 8;
	barrier_var(size);
	if (size > sizeof(scratch->window))
		size = sizeof(scratch->window);
	scratch->window_at = step;
	scratch->window_size = size / 8;
	return bpf_probe_read_kernel(scratch->window, size, (void *)at);
}

INLINE s64 fetch_user_window(struct scratch *scratch, u64 step)
{
	if (step >= HIGH_STEP && step < REGISTER_STEP) {
		u64 half = step % (1 << HALF_BITS);
		scratch->window_size = scratch->window[0] = 0;
		if (step >= LOW_STEP)
			return bpf_probe_read_user(scratch->window, 4, (void *)scratch->high + half);
		scratch->high = half << HALF_BITS;
		return 0;
	}
	if (step >= REGISTER_STEP) {
		scratch->window_size = 0;
		return bpf_probe_read_kernel(scratch->window, 8, (void *)scratch->regs + (step - REGISTER_STEP - 1) * 8);
	}
	// Starts one word early, since a saved frame pointer is read after the return address above it.
	u64 at = scratch->base + step * 8, from = at % PAGE_SIZE >= 8 ? at - 8 : at;
	// A read fails as a whole if any of it is absent, so it ends with the page.
	u64 size = PAGE_SIZE - from % PAGE_SIZE;
	barrier_var(size);
	if (size > USER_WINDOW)
		size = USER_WINDOW;
	scratch->window_at = (from - scratch->base) / 8;
	scratch->window_size = size / 8;
	return bpf_probe_read_user(scratch->window, size, (void *)from) ?: (at - from) / 8;
}

// Reads the words around a step's into the window, and returns its place there or a negative number.
GLOBAL s64 memo_fetch(struct scratch *scratch, u64 step)
{
	if (!scratch)
		return -1;
	return !settings.word_type && scratch->in_kernel ? fetch_kernel_window(scratch, step) : fetch_user_window(scratch, step);
}

// Where the kernel's words can be loaded one by one, that is quicker than a window.
INLINE int follow_in_place(struct scratch *scratch, struct list *list, u32 length)
{
	u64 hash = scratch->hash, irq_words = scratch->kernel.irq_words;
	u64 words = irq_words + (scratch->regs - scratch->kernel.link) / 8;
	for (u32 i = 0; i < LIST_STEPS && i < length; i++) {
		u64 step = list->steps[i], index = step == REGISTER_STEP ? words - 1 : step;
		if (index >= words)
			return -1;
		u64 at = index < irq_words ? scratch->base + index * 8 : scratch->regs - (words - index) * 8;
		hash = mix(hash + step, *(volatile u64 *)cast_for_load(at, settings.word_type) & ADDRESS_BITS);
	}
	scratch->hash = hash;
	return 0;
}

// Mixes a list's words into the hash.
GLOBAL int memo_follow(struct scratch *scratch, u64 payload)
{
	u32 index = payload, length = payload >> 32;
	struct list *list = bpf_map_lookup_elem(&memo_lists, &index);
	if (!scratch || !list)
		return -1;
	if (settings.word_type && scratch->in_kernel)
		return follow_in_place(scratch, list, length);
	u64 hash = scratch->hash, base = scratch->base, reach = scratch->reach;
	for (u32 i = 0; i < LIST_STEPS && i < length; i++) {
		u64 step = list->steps[i];
		s64 place = step - scratch->window_at;
		if ((u64)place >= scratch->window_size && (place = memo_fetch(scratch, step)) < 0)
			return -1;
		u64 word = scratch->window[place & (WINDOW_WORDS - 1)], distance = word - base;
		hash = mix(hash + step, distance < reach ? distance | WITHIN_STACK : word & ADDRESS_BITS);
	}
	scratch->hash = hash;
	return 0;
}

// Goes on through the trie from an entry that is a list.
GLOBAL u64 memo_descend(struct scratch *scratch, u64 payload)
{
	if (!scratch)
		return 0;
	for (int node = 1; node < MAX_NODES && !memo_follow(scratch, payload); node++) {
		payload = memo_find(scratch->hash);
		if (!payload || (payload & MEMO_FINAL))
			return payload;
	}
	return 0;
}

// The final payload for the stack that the key, `base` and `regs` describe, or 0.
// Most stacks need one list and one window, and those take no calls that they can do without.
INLINE u64 memo_recall(struct scratch *scratch, u64 key)
{
	u64 payload = scratch->base % 8 ? 0 : memo_find(scratch->hash = key);
	if (!payload || (payload & MEMO_FINAL))
		return payload;
	if (memo_follow(scratch, payload))
		return 0;
	payload = memo_find(scratch->hash);
	return !payload || (payload & MEMO_FINAL) ? payload : memo_descend(scratch, payload);
}
