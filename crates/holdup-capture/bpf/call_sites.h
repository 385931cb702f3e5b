// What a probed instruction of a program means. funcs/bpf/wire.rs mirrors the layout.
#pragma once

#include "call_sums.h"

// One instruction can play several of the first five parts, and plays them in this order.
enum site_flag {
	// A call has just returned.
	SITE_AFTER_CALL = 1 << 0,
	SITE_ENTRY = 1 << 1,
	// The entry of a function whose exits are not known.
	SITE_COUNTS = 1 << 2,
	SITE_RETURN = 1 << 3,
	// A jump that leaves a function, or leads back to its entry.
	SITE_JUMP = 1 << 4,
	// Every call of the function that starts here returns to a probed instruction.
	SITE_CALLERS_PROBED = 1 << 5,
	SITE_TO_OWN_ENTRY = 1 << 6,
	SITE_TO_PROFILED = 1 << 7,
	// The exits of the code that it jumps to may have no probes.
	SITE_TO_UNKNOWN = 1 << 8,
	// The operand says where it jumps to.
	SITE_COMPUTED = 1 << 9,
	SITE_GO = 1 << 10,
	// A jump that leads to a SITE_AFTER_CALL without a call.
	SITE_BYPASSES_CALL = 1 << 11,
};

// The owner of code that several profiled functions share.
#define SEVERAL (~0u)

struct site {
	// The function that starts here.
	u32 function;
	// The function whose own code this is. Code that is only reached by tail calls has none.
	u32 owner;
	s32 displacement;
	u16 flags;
	// How far the probe is behind its function's first byte, and behind the call's return address.
	u8 behind_entry, behind_call;
	u16 condition;
	u8 base, index, scale, is_in_memory, unused[2];
};

// By a probe's cookie.
MAP(sites, ARRAY, u32, struct site);
