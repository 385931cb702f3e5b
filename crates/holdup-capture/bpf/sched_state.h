// What the scheduler's hooks keep for each thread.
#pragma once

#include "kernel.h"

struct sched_state {
	// It has had a record. From then on it is traced even if it leaves the cgroup.
	u64 seen;
};
