// For workloads whose answer is that a sender woke its receiver over loopback.
#pragma once
#include "plant.h"

#include <sys/utsname.h>

// The kernel starts these threads first, so on a small machine their ids are below this.
#define FIRST_THREADS 64

// Whether this thread is a ksoftirqd, and if so whether it wants a CPU.
INLINE int is_ksoftirqd(int tid, int *is_runnable)
{
	char path[32], state = 0;
	snprintf(path, sizeof path, "/proc/%d/stat", tid);
	FILE *stat = fopen(path, "r");
	int found = stat && fscanf(stat, "%*d (ksoftirqd/%*d) %c", &state) == 1;
	if (stat)
		fclose(stat);
	*is_runnable = state == 'R';
	return found;
}

// Before Linux 6.5, a sender delivers its own packet only while ksoftirqd is asleep. Otherwise it is
// ksoftirqd that wakes the receiver. This returns once the next packet will be the sender's own.
INLINE void await_direct_delivery(void)
{
	// The first CPU's, which is all that a guest has online. It is negative on newer kernels.
	static int ksoftirqd;
	int is_runnable;
	if (!ksoftirqd) {
		struct utsname system;
		int found = -1, is_old = uname(&system) == 0 && strverscmp(system.release, "6.5") < 0;
		for (int tid = 2; is_old && found < 0 && tid < FIRST_THREADS; tid++)
			if (is_ksoftirqd(tid, &is_runnable))
				found = tid;
		ksoftirqd = found;
	}
	while (ksoftirqd > 0 && is_ksoftirqd(ksoftirqd, &is_runnable) && is_runnable)
		sleep_ms(1);
}
