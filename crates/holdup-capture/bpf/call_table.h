// The open calls of user functions, by where their return addresses lie.
//
// Nothing is written to the program, so a call can be left unseen, as by an exception, or be put
// aside with its stack and go on in another thread. The two look alike. So a call that is no longer
// on the running stack only leaves the chain of callers, and stays here until it returns or another
// call takes its place. One that never returns remains in its function's count of open calls.
#pragma once

#include "call_frames.h"
#ifdef FOR_ARM64
#include "call_arm64.h"
#else
#include "call_x86_64.h"
#endif

// A tail call has the place of the call that made it, and is the next link there.
#define LINK_BITS 4
#define MAX_LINKS (1 << LINK_BITS)
// How many callers a hook goes through.
#define MAX_WALK 128
#define MAX_CHECKED_AT_SWITCH 8
#define ANY_ENTRY (~0u)

struct call_key {
	u64 address_space, goroutine;
	// The place with the link in its low bits. It is never zero.
	s64 position;
};

struct call {
	struct frame frame;
	// The positions of its profiled caller, and of the nearest caller that is the same function.
	s64 parent, outer;
	// A bit for each caller's id, modulo 64, which spares most calls the search for `outer`.
	u64 ancestors;
	// What `pass_on` has given to those two already.
	u64 passed_time;
	struct span passed;
	struct ids ids;
	// The low half of an address is enough to tell it from others, and is all that 32-bit code has.
	u32 return_address;
	u8 is_off_stack, is_overwritten, has_switched, callers_are_probed;
	// From here on the first link speaks for all. This is the entry that a jump is on its way to.
	u32 next_entry;
	u8 links, has_jumped, is_looping, is_out_of_sight;
};

// The stack that a hook runs on.
struct stack {
	u64 address_space, goroutine;
	// Places are counted from here, as Go moves a stack when it grows.
	u64 base;
	// The position of the innermost call, or zero.
	s64 top;
	u32 tid, unused;
};

// Calls that were left unseen are the ones that grow old, and make room when it is full.
MAP(calls, LRU_HASH, struct call_key, struct call);

INLINE s64 position_of(s64 place, u32 link)
{
	return place * MAX_LINKS + link;
}

INLINE struct call *call_at(struct stack *stack, s64 position)
{
	struct call_key key = { stack->address_space, stack->goroutine, position };
	return position ? bpf_map_lookup_elem(&calls, &key) : NULL;
}

INLINE void remove_call(struct stack *stack, s64 position)
{
	struct call_key key = { stack->address_space, stack->goroutine, position };
	bpf_map_delete_elem(&calls, &key);
}

// One that began later has only taken the caller's place.
INLINE struct call *caller_at(struct stack *stack, s64 position, struct call *callee)
{
	struct call *caller = call_at(stack, position);
	return caller && caller->frame.start <= callee->frame.start ? caller : NULL;
}

// Null also if another thread has taken the call over with its stack.
INLINE struct call *top_call(struct stack *stack)
{
	struct call *call = call_at(stack, stack->top);
	return call && (stack->goroutine || call->ids.tid == stack->tid) ? call : NULL;
}

// Memory that is swapped out cannot be read, and has not been written either.
INLINE bool is_overwritten(struct stack *stack, s64 position, struct call *call)
{
	u32 word;
	return RETURN_ADDRESS_SIZE && !bpf_probe_read_user(&word, sizeof(word), (void *)(stack->base + (position >> LINK_BITS))) &&
	       word != call->return_address;
}

// Brings a call's callers up to date: `time` is what its parent did not spend itself, and `span`
// what its function's row has got. Returns whether the parent is still there.
GLOBAL int pass_on(struct stack *stack, struct call *call, u64 time, struct span *span)
{
	if (!stack || !call || !span)
		return false;
	struct call *outer = caller_at(stack, call->outer, call);
	if (outer) {
		outer->frame.counted.ns += less(span->ns, call->passed.ns);
		outer->frame.counted.off_cpu += less(span->off_cpu, call->passed.off_cpu);
		outer->frame.counted.interrupts += less(span->interrupts, call->passed.interrupts);
	}
	call->passed = *span;
	struct call *parent = caller_at(stack, call->parent, call);
	if (parent)
		parent->frame.callees += less(time, call->passed_time);
	call->passed_time = time;
	return parent != NULL;
}

// Takes the innermost call out of the chain.
GLOBAL int put_aside(struct stack *stack, struct call *top)
{
	if (stack && top) {
		top->is_off_stack = true;
		stack->top = pass_on(stack, top, top->frame.callees, &top->frame.counted) ? top->parent : 0;
	}
	return 0;
}

// Makes a call that is known to be running the innermost.
INLINE void resume(struct stack *stack, s64 position, struct call *call)
{
	call->has_switched |= call->is_off_stack | (call->ids.tid != stack->tid);
	call->is_off_stack = call->is_overwritten = false;
	call->ids.tid = stack->tid;
	stack->top = position;
}

// Puts the innermost call aside unless it can be a caller of one at `place`. Returns whether it did.
GLOBAL int drop_unless_caller(struct stack *stack, s64 place)
{
	struct call *top = stack ? top_call(stack) : NULL;
	if (!stack || !top) {
		if (stack)
			stack->top = 0;
		return false;
	}
	struct task_struct *task = bpf_get_current_task_btf();
	s64 above = stack->top >> LINK_BITS;
	bool is_in_handler = stack->base + place - task->sas_ss_sp < task->sas_ss_size;
	bool was_in_handler = stack->base + above - task->sas_ss_sp < task->sas_ss_size;
	// A handler on the signal stack runs inside the interrupted call, wherever that stack lies.
	bool encloses = is_in_handler == was_in_handler ? above > place : is_in_handler;
	if (encloses && !is_overwritten(stack, stack->top, top))
		return false;
	put_aside(stack, top);
	return true;
}

GLOBAL int find_caller(struct stack *stack, s64 place)
{
	for (int i = 0; i < MAX_WALK; i++)
		if (!drop_unless_caller(stack, place))
			return 0;
	if (stack)
		stack->top = 0;
	return 0;
}

// For a call that is known to be running: those that began later are not on its stack any more.
GLOBAL int return_to(struct stack *stack, s64 position, struct call *call)
{
	if (!stack || !call)
		return 0;
	for (int i = 0; i < MAX_WALK && stack->top != position; i++) {
		struct call *top = top_call(stack);
		if (!top || top->frame.start < call->frame.start)
			break;
		put_aside(stack, top);
	}
	call->has_switched |= stack->top != position;
	resume(stack, position, call);
	return 0;
}

// The position of the nearest call of a function, from the innermost call outwards, or zero.
GLOBAL s64 find_outer(struct stack *stack, u32 function)
{
	s64 position = stack ? stack->top : 0;
	for (int i = 0; i < MAX_WALK && stack; i++) {
		struct call *call = call_at(stack, position);
		if (!call)
			break;
		if (call->frame.function == function)
			return position;
		position = call->parent;
	}
	return 0;
}

INLINE void count_open_calls(u32 id, s64 change)
{
	struct function *function = bpf_map_lookup_elem(&functions, &id);
	if (function)
		ADD(function->open, change);
}

INLINE void raise_longest_cut(u32 id, u64 ns)
{
	struct function *function = bpf_map_lookup_elem(&functions, &id);
	if (function)
		raise_to(&function->longest_cut, ns);
}

GLOBAL int count_without_time(u32 function, u32 tid)
{
	struct row *row = row_of(function, tid);
	if (row)
		ADD(row->only_counted, 1);
	return 0;
}

// Forgets a call that is over. If it went where no probe is, it has most likely returned from there.
GLOBAL int give_up(struct stack *stack, s64 position, int is_out_of_sight)
{
	struct call *call = stack ? call_at(stack, position) : NULL;
	if (!stack || !call)
		return 0;
	if (is_out_of_sight)
		count_without_time(call->frame.function, stack->tid);
	else
		add_cut(call->frame.function, 0);
	count_open_calls(call->frame.function, -1);
	remove_call(stack, position);
	return 0;
}

INLINE struct stack own_stack(struct thread *thread)
{
	return (struct stack){ .address_space = thread->address_space, .top = thread->top, .tid = thread->ids.tid };
}

// For a thread that exits or has called exec. `now` is zero unless its calls ran until now. While the
// address space lasts, they may be a fiber's, which another thread will take up.
GLOBAL int give_up_all(struct thread *thread, u64 now, int ends_address_space)
{
	if (!thread)
		return 0;
	struct stack stack = own_stack(thread);
	thread->top = thread->path = 0;
	for (int i = 0; i < MAX_WALK; i++) {
		s64 position = stack.top;
		struct call *top = top_call(&stack), *first = call_at(&stack, position & -MAX_LINKS);
		if (!top || !first)
			break;
		stack.top = top->parent;
		top->is_off_stack = true;
		if (!first->is_out_of_sight && !top->is_overwritten)
			raise_longest_cut(top->frame.function, less(now, top->frame.start));
		if (ends_address_space)
			give_up(&stack, position, first->is_out_of_sight);
	}
	return 0;
}

// As the current thread goes to sleep, so that a call that was left does not seem to last as long
// as the sleep. This can interrupt the other hooks, so it changes no chain.
GLOBAL int mark_overwritten(struct thread *thread)
{
	if (!thread)
		return 0;
	struct stack stack = own_stack(thread);
	for (int i = 0; i < MAX_CHECKED_AT_SWITCH; i++) {
		struct call *top = top_call(&stack);
		if (!top || !is_overwritten(&stack, stack.top, top))
			break;
		top->is_overwritten = true;
		stack.top = top->parent;
	}
	return 0;
}
