// For workloads whose answer is that a sender woke its receiver over loopback.
//
// Before Linux 6.5, a sender delivers its own packet only while ksoftirqd is asleep. Otherwise it is
// ksoftirqd that wakes the receiver.
#pragma once
#include "plant.h"

#include <sys/utsname.h>

// The kernel starts these threads first, so on a small machine their ids are below this.
#define FIRST_THREADS 64
#define NOT_KSOFTIRQD -2
#define AWAKE -1

// How often a ksoftirqd has gone to sleep, if it is asleep now.
INLINE long sleeps_of(int tid)
{
	char path[32], status[4096] = {};
	snprintf(path, sizeof path, "/proc/%d/status", tid);
	FILE *file = fopen(path, "r");
	int is_read = file && fread(status, 1, sizeof status - 1, file) > 0;
	if (file)
		fclose(file);
	const char *label = "\nvoluntary_ctxt_switches:", *sleeps = strstr(status, label);
	if (!is_read || !sleeps || !strstr(status, "Name:\tksoftirqd/"))
		return NOT_KSOFTIRQD;
	return strstr(status, "State:\tR") ? AWAKE : atol(sleeps + strlen(label));
}

// The first CPU's, which is all that a guest has online. It is negative on newer kernels.
INLINE int ksoftirqd(void)
{
	static int found;
	if (!found) {
		struct utsname system;
		int id = -1, is_old = uname(&system) == 0 && strverscmp(system.release, "6.5") < 0;
		for (int tid = 2; is_old && id < 0 && tid < FIRST_THREADS; tid++)
			if (sleeps_of(tid) != NOT_KSOFTIRQD)
				id = tid;
		found = id;
	}
	return found;
}

// Returns once ksoftirqd is asleep. An interrupt can still wake it before the next send.
INLINE long await_direct_delivery(void)
{
	long sleeps = 0;
	while (ksoftirqd() > 0 && (sleeps = sleeps_of(ksoftirqd())) == AWAKE)
		sleep_ms(1);
	return sleeps;
}

// Sends, and reports whether ksoftirqd can have delivered the packet: `at_risk` less `direct`.
INLINE void send_directly(void (*send)(void))
{
	truth("direct", 0);
	truth("at_risk", ksoftirqd() > 0);
	long sleeps = await_direct_delivery();
	send();
	if (ksoftirqd() > 0)
		truth("direct", sleeps_of(ksoftirqd()) == sleeps);
}
