// Noticing that a traced process has died.
#pragma once

#include "call_anchors.h"

struct death {
	struct header header;
	// The status is as wait() gives it.
	u32 pid, status;
	char comm[16];
};
RECORD(RECORD_DEATH, FIRST_OWN_RECORD + 3, struct death)

#define SIGNAL_OF_STATUS 0x7f

SEC("tp_btf/sched_process_exit")
int funcs_death(u64 *ctx)
{
	struct task_struct *task = (void *)ctx[0];
	struct task_state *state = traced_state(task);
	struct shared *shared = tracing();
	struct signal_struct___anchors *group = group_of(task);
	if (!state || !shared || !is_group_exit(task))
		return 0;
	struct death record = { .pid = state->ids.pid, .status = BPF_CORE_READ(group, group_exit_code) };
	bool is_named = settings.target == TARGET_PROCESSES || settings.target == TARGET_THREADS;
	// The last thread speaks for all, unless it may not be traced.
	bool speaks = settings.target == TARGET_THREADS || !BPF_CORE_READ(group, live.counter);
	if (!speaks || !(is_named ? record.status : record.status & SIGNAL_OF_STATUS))
		return 0;
	copy_comm(record.comm, task->group_leader);
	send_record(shared, RECORD_DEATH, &record.header, sizeof(record), WAKE_NEVER);
	return 0;
}
