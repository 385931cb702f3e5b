// The sleeping lock of the kernel's that a thread last had to wait for, and who owns it now.
//
// The end of the wait is not watched. The thread's kernel stack shows whether it still waits for a lock.
#pragma once

#include "sched.h"

// The flags of the contention_begin tracepoint.
enum { CONTENDED_SPIN = 1, CONTENDED_READ = 2, CONTENDED_WRITE = 4, CONTENDED_RT = 8, CONTENDED_PERCPU = 16, CONTENDED_MUTEX = 32 };
enum { KERNEL_LOCK_NONE, KERNEL_MUTEX, KERNEL_RWSEM, KERNEL_RWSEM_READERS, KERNEL_RT_MUTEX };

// The low bits of an owner's address hold flags.
#define OWNER_FLAGS 7ul
#define OWNED_BY_READERS 1

struct kernel_lock_owner {
	// It tells locks apart, and does not give away the address.
	u64 key;
	u32 kind, tid;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	s64 counter;
} atomic_long_t;

struct mutex {
	atomic_long_t owner;
};

struct rw_semaphore {
	atomic_long_t owner;
};

struct rt_mutex_base {
	struct task_struct *owner;
};

struct rwbase_rt {
	struct rt_mutex_base rtmutex;
};

#pragma clang attribute pop

HOOK("tp_btf/contention_begin", engine_contention, u64 *ctx)
{
	u32 flags = ctx[1];
	struct task_state *state = flags & CONTENDED_SPIN ? NULL : state_of(bpf_get_current_task_btf());
	if (state)
		state->own.sched.kernel_lock = (struct kernel_lock){ number_from((void *)ctx[0]), flags };
	return 0;
}

GLOBAL int find_kernel_lock_owner(struct kernel_lock *lock, struct kernel_lock_owner *found)
{
	struct shared *shared = shared_state();
	if (!lock || !shared)
		return 0;
	if (!found || lock->flags & CONTENDED_PERCPU)
		return 0;
	struct mutex *mutex = (void *)lock->address;
	struct rw_semaphore *rwsem = (void *)lock->address;
	struct rwbase_rt *rt_rwsem = (void *)lock->address;
	struct rt_mutex_base *rt_mutex = (void *)lock->address;
	bool is_rwsem = lock->flags & (CONTENDED_READ | CONTENDED_WRITE), is_rt = lock->flags & CONTENDED_RT;
	u64 owner = 0;
	if (is_rt && is_rwsem && bpf_core_type_exists(struct rwbase_rt))
		owner = (u64)BPF_CORE_READ(rt_rwsem, rtmutex.owner);
	else if (is_rt && !is_rwsem && bpf_core_type_exists(struct rt_mutex_base))
		owner = (u64)BPF_CORE_READ(rt_mutex, owner);
	else if (!is_rt && is_rwsem && bpf_core_field_exists(rwsem->owner))
		owner = BPF_CORE_READ(rwsem, owner.counter);
	else if (lock->flags & CONTENDED_MUTEX && bpf_core_field_exists(mutex->owner))
		owner = BPF_CORE_READ(mutex, owner.counter);
	else
		return 0;
	struct task_struct *task = (void *)(owner & ~OWNER_FLAGS);
	bool has_readers = is_rwsem && !is_rt && owner & OWNED_BY_READERS;
	found->key = mix(shared->seed, lock->address);
	found->kind = has_readers ? KERNEL_RWSEM_READERS : is_rwsem ? KERNEL_RWSEM : is_rt ? KERNEL_RT_MUTEX : KERNEL_MUTEX;
	if (task && !has_readers)
		found->tid = id_in_own_namespace((u64)BPF_CORE_READ(task, thread_pid));
	return 0;
}
