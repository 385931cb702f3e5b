// Reading the kernel's memory on the paths that every switch takes.
//
// A helper call costs ten times what a load does. From Linux 6.2 on the verifier takes a guarded load
// from any address that has been cast to one of its types. bpf/direct_loads.rs is the other half.
#pragma once

#include "link.h"

// No helper has this number. The loader makes each call one of bpf_rdonly_cast, which compiles to nothing.
static void *(*const cast_for_load)(u64 address, u32 type) = (void *)0x7065656b;

// Zero if the address is bad.
#define PEEK_AT(type, address)                                                               \
	({                                                                                   \
		type peeked;                                                                 \
		u64 peeked_at = (u64)(address);                                              \
		if (settings.word_type) {                                                    \
			peeked = *(type volatile *)cast_for_load(peeked_at, settings.word_type); \
		} else {                                                                     \
			type copied;                                                         \
			bpf_probe_read_kernel(&copied, sizeof(copied), (void *)peeked_at);   \
			peeked = copied;                                                     \
		}                                                                            \
		peeked;                                                                      \
	})

// Like BPF_CORE_READ with one field. It makes more code, which takes time to verify.
#define PEEK(pointer, field) PEEK_AT(typeof((pointer)->field), &(pointer)->field)
