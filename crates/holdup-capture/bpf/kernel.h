// The kernel's types, cut down to the fields that the hooks read. The loader finds the real offsets.
#pragma once

#include <linux/bpf.h>
#include <stdbool.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s32 s32;
typedef __s64 s64;

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define INLINE static __always_inline
// Verified once by itself, not once for every path that reaches it. Its pointers may be null.
#define GLOBAL __attribute__((noinline))

// The smallest that a page can be. Nothing here depends on pages being no larger.
#define PAGE_SIZE 4096ul
#define ENOSYS 38
#define PF_EXITING 4
#define PF_KTHREAD 0x00200000
#define TASK_RUNNING 0
#define TASK_DEAD 0x80
#define TASK_NEW 0x800

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[];
};

struct kernfs_node {
	u64 id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct xol_area {
	unsigned long vaddr;
};

struct uprobes_state {
	struct xol_area *xol_area;
};

struct return_instance {
	unsigned long stack;
	unsigned long orig_ret_vaddr;
	struct return_instance *next;
};

struct uprobe_task {
	struct return_instance *return_instances;
};

// Of each processor's fields, only those are looked up that its object reads.
typedef struct {
	u64 ctx_id;
	struct {
		s64 counter;
	} id;
} mm_context_t;

struct mm_struct {
	unsigned long start_stack;
	mm_context_t context;
	struct uprobes_state uprobes_state;
};

struct thread_info {
	u32 status;
};

struct thread_struct {
	unsigned long fsbase;
	struct {
		unsigned long tp_value;
	} uw;
};

struct sched_entity {
	u64 sum_exec_runtime;
};

struct bpf_local_storage {
	void *owner;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int __state;
	unsigned int flags;
	// An int in older kernels and a u8 in newer ones. The loader resizes only unsigned fields.
	unsigned int on_cpu;
	int exit_state;
	int pid;
	int tgid;
	struct sched_entity se;
	struct mm_struct *mm;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	unsigned long nvcsw;
	unsigned long nivcsw;
	u64 start_time;
	u64 self_exec_id;
	int *clear_child_tid;
	char comm[16];
	unsigned long sas_ss_sp;
	unsigned long sas_ss_size;
	struct css_set *cgroups;
	struct uprobe_task *utask;
	struct bpf_local_storage *bpf_storage;
	struct thread_struct thread;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop

// One-to-one in each argument, so stacks that differ in a single word never collide.
INLINE u64 mix(u64 hash, u64 value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15ull;
	return hash ^ (hash >> 32);
}

INLINE struct pt_regs *user_registers(struct task_struct *task)
{
	return (struct pt_regs *)bpf_task_pt_regs(task);
}

#ifdef FOR_ARM64
#include "arm64.h"
#else
#include "x86_64.h"
#endif

// For two pointers. The compiler would make `a || b` a bitwise or, which the verifier refuses.
#define EITHER(a, b) ({ bool either = (a); barrier_var(either); either || (b); })

// A pointer as a number, which a global function can take. The verifier forgets across this read.
INLINE u64 number_from(const void *pointer)
{
	u64 number = 0;
	bpf_probe_read_kernel(&number, sizeof(number), &pointer);
	return number;
}

// Takes the first free element of a per-CPU array whose values start with `u32 busy`, or gives null.
#define CLAIM(map, count, type)                                                    \
	({                                                                         \
		type *found = NULL;                                                \
		for (u32 level = 0; level < (count); level++) {                    \
			u32 key = level;                                           \
			type *candidate = bpf_map_lookup_elem(&map, &key);         \
			if (candidate && !__sync_lock_test_and_set(&candidate->busy, 1)) { \
				found = candidate;                                 \
				break;                                             \
			}                                                          \
		}                                                                  \
		found;                                                             \
	})

#define RELEASE(claimed) ({ barrier(); (claimed)->busy = 0; })

// Cheaper than the helper. The kernel pads a name with zeros.
INLINE void copy_comm(char to[16], struct task_struct *task)
{
	__builtin_memcpy(__builtin_assume_aligned(to, 4), __builtin_assume_aligned(task->comm, 4), 16);
}
