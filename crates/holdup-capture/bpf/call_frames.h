// Each thread's open calls, and its clocks of time off the CPU and time in interrupts.
//
// A call reads the clocks at both ends. One inside another of the same function is counted when it
// ends, and the outer one then adds only the rest. An interrupt may run these hooks in the middle of
// one, so a frame is claimed before it is filled and released after it is read.
#pragma once

#include "call_sums.h"
#include "tasks.h"

// As many as the kernel keeps return probes for.
#define MAX_DEPTH 64
// The thread, a softirq, an interrupt, and anything deeper.
#define LEVELS 4
#define NOT_OPEN MAX_DEPTH
#define ANY (~0ull)

struct frame {
	u64 start;
	// The stack pointer at entry. For fentry, which has no registers, it is a `call_tag`.
	u64 sp;
	u64 off_cpu, interrupts;
	// In callees, less their interrupts.
	u64 callees;
	// What calls of the same function inside this one have already added to its row.
	struct span counted;
	u64 path;
	u32 function;
	u16 level, in_user_code;
};

struct thread {
	struct ids ids;
	u32 depth, level;
	// Kernel calls that are open beyond MAX_DEPTH.
	u64 skipped;
	u64 address_space;
	// When it was switched out and its CPU time then, until it is switched in.
	u64 left, runtime;
	u64 off_cpu;
	// For each level: the time that higher ones took, and when the present one began, less off_cpu.
	u64 interrupts[LEVELS], interrupted[LEVELS];
	// The position and path of its innermost call in `call_table.h`, which the frames are inside.
	s64 top;
	u64 path;
	// The time of the outermost frames since that call last heard of it.
	u64 kernel_time;
	struct frame frames[MAX_DEPTH];
};

// By the task's address. Allocated beforehand, as the allocator itself may be what is profiled.
MAP(threads, HASH, u64, struct thread);
MAP(blank_thread, ARRAY, u32, struct thread);
MAP(counters, ARRAY, u32, u64);

// The unpaired calls are those of traced threads that lack an end and are not counted as cut.
// A stray hit is one of a probe on an exit that no profiled call was passing.
enum { COUNT_THREADS, COUNT_MISSED_SWITCHES, COUNT_UNPAIRED, COUNT_STRAY_HITS };

#define FRAME(thread, index) (&(thread)->frames[(index) & (MAX_DEPTH - 1)])

INLINE u64 less(u64 a, u64 b)
{
	return a > b ? a - b : 0;
}

INLINE struct thread *thread_at(u64 task)
{
	return bpf_map_lookup_elem(&threads, &task);
}

INLINE u64 add_to_counter(u32 counter, s64 change)
{
	u64 *count = bpf_map_lookup_elem(&counters, &counter);
	if (count && change)
		ADD(*count, change);
	return count ? *count : 0;
}

INLINE struct thread *add_thread(u64 task, struct ids ids)
{
	u32 zero = 0;
	struct thread *blank = bpf_map_lookup_elem(&blank_thread, &zero), *thread;
	if (blank && !bpf_map_update_elem(&threads, &task, blank, BPF_NOEXIST))
		add_to_counter(COUNT_THREADS, 1);
	if ((thread = thread_at(task)))
		thread->ids = ids;
	return thread;
}

INLINE void remove_thread(u64 task)
{
	if (!bpf_map_delete_elem(&threads, &task))
		add_to_counter(COUNT_THREADS, -1);
}

INLINE bool is_in_call(struct thread *thread)
{
	return thread->depth || thread->top;
}

// For a thread that is sure to be running. If its switch-in was missed, it was off the CPU for all
// the time that the scheduler has not charged it with, which is right to within a tick.
INLINE void catch_up(struct thread *thread)
{
	if (thread->left) {
		u64 ran = bpf_get_current_task_btf()->se.sum_exec_runtime - thread->runtime;
		thread->off_cpu += less(bpf_ktime_get_ns() - thread->left, ran);
		thread->left = 0;
		add_to_counter(COUNT_MISSED_SWITCHES, is_in_call(thread));
	}
}

// The innermost of the first `depth` frames that is a call of `function`, with its stack pointer
// at `sp` or at most `slack` above it.
GLOBAL u32 find_open(struct thread *thread, u32 depth, u32 function, u64 sp, u64 slack)
{
	for (u32 back = 1; thread && back <= MAX_DEPTH && back <= depth; back++)
		if (FRAME(thread, depth - back)->function == function && FRAME(thread, depth - back)->sp - sp <= slack)
			return depth - back;
	return NOT_OPEN;
}

INLINE void count_in_outer_call(struct thread *thread, u32 index, struct span *span)
{
	u32 outer = index ? find_open(thread, index, FRAME(thread, index)->function, 0, ANY) : NOT_OPEN;
	if (outer != NOT_OPEN) {
		struct span *counted = &FRAME(thread, outer)->counted;
		counted->ns += span->ns;
		counted->off_cpu += span->off_cpu;
		counted->interrupts += span->interrupts;
	}
}

// Gives up the innermost call, which will not be seen to return. `now` is zero unless it ran until now.
GLOBAL int abandon(struct thread *thread, u64 now)
{
	if (!thread || !thread->depth)
		return 0;
	u32 index = thread->depth - 1;
	struct frame *frame = FRAME(thread, index);
	add_cut(frame->function, less(now, frame->start));
	count_in_outer_call(thread, index, &frame->counted);
	if (index)
		FRAME(thread, index - 1)->callees += frame->callees;
	thread->depth = index;
	return 0;
}

GLOBAL int abandon_down_to(struct thread *thread, u32 depth, u64 now)
{
	for (int i = 0; i < MAX_DEPTH && thread && thread->depth > depth; i++)
		abandon(thread, now);
	return 0;
}

// The key of a call's path in the tree, which it adds if it is new.
GLOBAL u64 path_of(u64 parent, u32 id)
{
	if (!job.tree || id >= job.functions)
		return 0;
	struct path path = { parent, id };
	// Equal arguments cancel out in `mix`, so the id never meets a small number there.
	u64 key = mix(mix(~0ull, parent), id) | 1;
	if (!bpf_map_lookup_elem(&paths, &key))
		bpf_map_update_elem(&paths, &key, &path, BPF_NOEXIST);
	return key;
}

INLINE void start_clocks(struct thread *thread, struct frame *frame)
{
	frame->off_cpu = thread->off_cpu;
	frame->interrupts = thread->interrupts[frame->level & (LEVELS - 1)];
	frame->start = bpf_ktime_get_ns();
}

INLINE struct span read_clocks(struct thread *thread, struct frame *frame, u64 now)
{
	struct span span = { less(now, frame->start), thread->off_cpu - frame->off_cpu,
			     thread->interrupts[frame->level & (LEVELS - 1)] - frame->interrupts };
	// The thread may have been held up between reading the time and reading its clocks.
	span.off_cpu -= less(span.off_cpu, span.ns);
	span.interrupts -= less(span.interrupts, span.ns - span.off_cpu);
	return span;
}

// Adds a call to its function's row and to its path.
GLOBAL int add_ended_call(struct frame *frame, struct span *span, u32 tid)
{
	if (!frame || !span)
		return 0;
	struct span fresh = { less(span->ns, frame->counted.ns), less(span->off_cpu, frame->counted.off_cpu),
			      less(span->interrupts, frame->counted.interrupts) };
	u64 own = less(span->ns - span->interrupts, frame->callees);
	struct row *row = row_of(frame->function, tid);
	if (row)
		add_call(row, span->ns, own, &fresh);
	u64 key = frame->path;
	struct path *path = job.tree ? bpf_map_lookup_elem(&paths, &key) : NULL;
	if (path) {
		ADD(path->hits, 1);
		ADD(path->total, span->ns);
		ADD(path->own, own);
	}
	return 0;
}

GLOBAL int open_call(struct thread *thread, u32 id, u64 sp, int in_user_code)
{
	if (!thread)
		return 0;
	u32 index = thread->depth;
	if (index >= MAX_DEPTH) {
		struct function *function = bpf_map_lookup_elem(&functions, &id);
		if (function && find_open(thread, MAX_DEPTH, id, 0, ANY) != NOT_OPEN)
			ADD(function->untimed, 1);
		else
			add_cut(id, 0);
		thread->skipped += !in_user_code;
		return 0;
	}
	thread->depth = index + 1;
	struct frame *frame = FRAME(thread, index);
	u32 level = thread->level < LEVELS ? thread->level : LEVELS - 1;
	*frame = (struct frame){ .sp = sp, .function = id, .level = level, .in_user_code = in_user_code };
	if (job.tree)
		frame->path = path_of(index ? FRAME(thread, index - 1)->path : thread->path, id);
	start_clocks(thread, frame);
	return 0;
}

// Ends the innermost call. Returns its length.
GLOBAL u64 close_call(struct thread *thread, u64 now)
{
	if (!thread || !thread->depth)
		return 0;
	u32 index = thread->depth - 1;
	struct frame *frame = FRAME(thread, index);
	struct span span = read_clocks(thread, frame, now);
	add_ended_call(frame, &span, thread->ids.tid);
	if (!index && !frame->level && thread->top)
		thread->kernel_time += span.ns - span.interrupts;
	if (index && FRAME(thread, index - 1)->level == frame->level)
		FRAME(thread, index - 1)->callees += span.ns - span.interrupts;
	count_in_outer_call(thread, index, &span);
	// An interrupt in this hook has opened calls, and the kernel has skipped their returns.
	u32 depth = *(volatile u32 *)&thread->depth;
	if (depth > index + 1)
		add_to_counter(COUNT_UNPAIRED, depth - index - 1);
	thread->depth = index;
	return span.ns;
}
