// Sending stack memory to user space, within a budget.
//
// A stack is named by a u32: none, lost, an id from a memo, or a ticket for a copy that is in the
// stream ahead of whatever mentions it.
#pragma once

#include "link.h"

#define STACK_NONE 0
#define STACK_LOST 1
#define STACK_TICKET (1u << 31)

#define MAX_COPY (256 * 1024)
// Each CPU may copy 250 MB a second, and save up for two seconds. Programs start with a burst of new stacks.
#define NS_PER_BYTE 4
#define BURST_NS 2000000000

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} copy_paid_until SEC(".maps");

struct piece {
	struct header header;
	u32 ticket, size;
	u64 address;
	u8 bytes[];
};
RECORD(RECORD_PIECE, 1, struct piece)

// A whole page, or without its bytes one that has not changed. engine/pages.rs keeps the same table.
struct page_record {
	struct header header;
	u32 ticket, slot;
	u64 address, hash;
	u64 words[];
};
RECORD(RECORD_PAGE, 6, struct page_record)

// The two parts of the longest copy each have their own, so that neither pushes the other out.
#define INNER_SLOTS 128
#define OUTER_SLOTS 32
#define PAGE_SLOTS (INNER_SLOTS + OUTER_SLOTS)

enum memory { USER_MEMORY, KERNEL_MEMORY, OUTER_USER_MEMORY };

// The outer part of a long stack is the same in copy after copy, and would be most of a burst.
struct pages {
	u32 busy;
	u64 hashes[PAGE_SLOTS];
	u64 record[(sizeof(struct page_record) + PAGE_SIZE) / 8];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct pages);
} sent_pages SEC(".maps");

INLINE u32 new_ticket(struct shared *shared)
{
	return (__sync_fetch_and_add(&shared->last_ticket, 1) + 1) | STACK_TICKET;
}

// The last quarter of a ring is kept for events, so a storm of misses loses stacks and not time.
GLOBAL int may_copy(u64 size)
{
	u32 zero = 0;
	u64 now = bpf_ktime_get_ns(), *paid = bpf_map_lookup_elem(&copy_paid_until, &zero);
	if (!paid || (*paid > now && !settings.verify) || ring_used() + size > settings.ring_size / 4 * 3)
		return false;
	*paid = (*paid + BURST_NS < now ? now - BURST_NS : *paid) + size * NS_PER_BYTE;
	return true;
}

INLINE int send_piece_within(struct shared *shared, u32 room, u32 ticket, u64 from, u64 size, bool kernel)
{
	struct piece *piece = reserve_record(shared, RECORD_PIECE, sizeof(*piece) + room);
	if (!piece)
		return -1;
	piece->ticket = ticket;
	piece->size = size;
	piece->address = from;
	// Linux 6.1 forgets the bound on a size that the compiler has kept in two places, so it is checked again.
	barrier_var(size);
	// A page that is not in memory is left out. Hooks cannot fault it in.
	if (size > room || (kernel ? bpf_probe_read_kernel(piece->bytes, size, (void *)from) :
				     bpf_probe_read_user(piece->bytes, size, (void *)from)))
		discard_record(piece);
	else
		submit_record(shared, piece, WAKE_NEVER);
	return 0;
}

// A reservation's size must be a constant.
GLOBAL int send_piece(u32 ticket, u64 from, u64 size, int kernel)
{
	struct shared *shared = shared_state();
	if (!shared)
		return -1;
	if (size <= 512)
		return send_piece_within(shared, 512, ticket, from, size, kernel);
	if (size <= 1024)
		return send_piece_within(shared, 1024, ticket, from, size, kernel);
	if (size <= 2048)
		return send_piece_within(shared, 2048, ticket, from, size, kernel);
	return size <= PAGE_SIZE ? send_piece_within(shared, PAGE_SIZE, ticket, from, size, kernel) : -1;
}

// Sends a whole page of the user's. Negative if the ring is full, and positive if the table is in use.
GLOBAL int send_page(u32 ticket, u64 address, int is_outer)
{
	struct shared *shared = shared_state();
	struct pages *pages = shared ? CLAIM(sent_pages, 1, struct pages) : NULL;
	if (!pages)
		return 1;
	struct page_record *record = (void *)pages->record;
	long error = 0;
	if (!bpf_probe_read_user(record->words, PAGE_SIZE, (void *)address)) {
		// Four sums side by side take no longer than one.
		u64 a = shared->seed, b = address, c = 1, d = 2, *word = record->words;
		for (int round = 0; round < PAGE_SIZE / 32; round++, word += 4)
			a = mix(a, word[0]), b = mix(b, word[1]), c = mix(c, word[2]), d = mix(d, word[3]);
		u64 hash = mix(mix(mix(a, b), c), d), page = address / PAGE_SIZE;
		u64 slot = is_outer ? INNER_SLOTS + page % OUTER_SLOTS : page % INNER_SLOTS;
		record->ticket = ticket;
		record->slot = bpf_get_smp_processor_id() * PAGE_SLOTS + slot;
		record->address = address;
		record->hash = hash;
		u64 size = sizeof(*record) + (pages->hashes[slot] == hash ? 0 : PAGE_SIZE);
		if (!(error = send_record(shared, RECORD_PAGE, &record->header, size, WAKE_NEVER)))
			pages->hashes[slot] = hash;
	}
	RELEASE(pages);
	return error;
}

// Sends a range, page by page. Nonzero if the ring is full.
GLOBAL int send_memory(u32 ticket, u64 from, u64 to, enum memory memory)
{
	bool kernel = memory == KERNEL_MEMORY;
	for (int page = 0; page < MAX_COPY / PAGE_SIZE + 2 && from < to; page++) {
		u64 end = (from | (PAGE_SIZE - 1)) + 1;
		u64 size = (end < to ? end : to) - from;
		int result = size == PAGE_SIZE && !kernel ? send_page(ticket, from, memory == OUTER_USER_MEMORY) : 1;
		if (result < 0 || (result && send_piece(ticket, from, size, kernel)))
			return -1;
		from = end;
	}
	return 0;
}
