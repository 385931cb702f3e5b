// The buckets of the model's Histogram.
#pragma once

#include "kernel.h"

#define STEP_BITS 4
// Enough for 2^44 ns. bucket_of() can give more.
#define BUCKETS 656

// Global, so that the verifier does not follow each of its branches through the caller.
GLOBAL u32 bucket_of(u64 ns)
{
	u32 shift = 0;
#pragma unroll
	for (u32 step = 32; step; step /= 2)
		if (ns >> (shift + step) >> STEP_BITS)
			shift += step;
	return (shift << STEP_BITS) + (ns >> shift);
}
