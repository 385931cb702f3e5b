// Timing user functions by probes on their entries, returns and tail calls, or behind their calls.
//
// A call is known by its place, which is the stack pointer at its entry. The stack pointer is there
// again at its return, and at the entry and return of whatever it jumps to.
#pragma once

#include "call_table.h"

// A probe's hit.
struct hit {
	struct stack stack;
	s64 place;
	u64 now;
	u32 return_address, ip;
};

// The innermost call of each goroutine, whose key has no position.
MAP(goroutines, LRU_HASH, struct call_key, s64);

// A goroutine starts with the bounds of its stack. Gives the upper one, or zero if `sp` is outside.
INLINE u64 goroutine_stack(u64 goroutine, u64 sp)
{
	u64 bounds[2] = {};
	bpf_probe_read_user(bounds, sizeof(bounds), (void *)goroutine);
	return bounds[0] <= sp && sp < bounds[1] ? bounds[1] : 0;
}

GLOBAL int find_goroutine(struct stack *stack, u64 goroutine, u64 sp)
{
	u64 base = goroutine_stack(goroutine, sp);
	if (!base) {
		bpf_probe_read_user(&goroutine, sizeof(goroutine), (void *)goroutine_slot(bpf_get_current_task_btf()));
		base = goroutine_stack(goroutine, sp);
	}
	if (stack && base) {
		struct call_key key = { stack->address_space, goroutine };
		s64 *top = bpf_map_lookup_elem(&goroutines, &key);
		stack->goroutine = goroutine;
		stack->base = base;
		stack->top = top ? *top : 0;
	}
	return 0;
}

GLOBAL int keep_top(struct stack *stack, struct thread *thread)
{
	if (!stack || !thread)
		return 0;
	struct call_key key = { stack->address_space, stack->goroutine };
	if (!stack->goroutine) {
		struct call *top = job.tree ? top_call(stack) : NULL;
		thread->top = stack->top;
		thread->path = top ? top->frame.path : 0;
	} else if (stack->top) {
		// Linux 6.1 takes no value from a global function's argument.
		s64 top = stack->top;
		bpf_map_update_elem(&goroutines, &key, &top, BPF_ANY);
	} else {
		bpf_map_delete_elem(&goroutines, &key);
	}
	return 0;
}

// Kernel functions are callees of the user function that led to them.
GLOBAL int settle_kernel_time(struct thread *thread)
{
	if (!thread)
		return 0;
	struct stack stack = own_stack(thread);
	struct call *top = top_call(&stack);
	if (top)
		top->frame.callees += thread->kernel_time;
	thread->kernel_time = 0;
	return 0;
}

GLOBAL int add_open_call(struct hit *hit, struct thread *thread, struct site *site, s64 position)
{
	if (!hit || !thread || !site)
		return 0;
	struct stack *stack = &hit->stack;
	struct call_key key = { stack->address_space, stack->goroutine, position };
	u32 zero = 0, id = site->function;
	// Any zeros will do, and a call is too large for this stack.
	void *blank = bpf_map_lookup_elem(&blank_thread, &zero);
	struct call *parent = top_call(stack), *call;
	count_open_calls(id, 1);
	if (!blank || bpf_map_update_elem(&calls, &key, blank, BPF_ANY) || !(call = bpf_map_lookup_elem(&calls, &key)))
		return 0;
	if (parent) {
		call->parent = stack->top;
		call->ancestors = parent->ancestors | 1ull << parent->frame.function % 64;
		if (call->ancestors >> id % 64 & 1)
			call->outer = find_outer(stack, id);
	}
	call->ids = thread->ids;
	call->return_address = hit->return_address;
	call->callers_are_probed = !!(site->flags & SITE_CALLERS_PROBED);
	call->has_switched = stack->goroutine != 0;
	call->links = 1;
	call->frame.function = id;
	call->frame.path = path_of(parent ? parent->frame.path : 0, id);
	stack->top = position;
	start_clocks(thread, &call->frame);
	return 0;
}

INLINE u32 last_link(struct call *first)
{
	return (first->links - 1) & (MAX_LINKS - 1);
}

// Whether an entry at an open call's place is that call's doing. If not, the call is over.
INLINE bool is_jumped_to(struct hit *hit, struct site *site, struct call *first)
{
	if (first->return_address != hit->return_address)
		return false;
	// Only a direct call of the first function returns there, and its entry would have come first.
	if (first->callers_are_probed && first->frame.function != site->function)
		return true;
	return first->next_entry == ANY_ENTRY || first->next_entry == hit->ip - site->behind_entry;
}

GLOBAL int on_entry(struct hit *hit, struct thread *thread, struct site *site)
{
	if (!hit || !site)
		return 0;
	struct stack *stack = &hit->stack;
	s64 position = position_of(hit->place, 0);
	struct call *first = call_at(stack, position);
	if (!first || !is_jumped_to(hit, site, first)) {
		u32 links = first ? first->links : 0, is_out_of_sight = first ? first->is_out_of_sight : false;
		find_caller(stack, hit->place);
		for (u32 link = 0; link < MAX_LINKS && link < links; link++)
			give_up(stack, position + link, is_out_of_sight);
		return add_open_call(hit, thread, site, position);
	}
	position += last_link(first);
	return_to(stack, position, call_at(stack, position));
	first->next_entry = first->is_out_of_sight = 0;
	if (first->is_looping) {
		first->is_looping = false;
		return 0;
	}
	if (first->links < MAX_LINKS) {
		first->links++;
		first->has_jumped = false;
		return add_open_call(hit, thread, site, position + 1);
	}
	u32 id = site->function;
	struct function *function = bpf_map_lookup_elem(&functions, &id);
	if (function && find_outer(stack, id))
		ADD(function->untimed, 1);
	else
		count_without_time(id, stack->tid);
	return 0;
}

// Whether a return or a jump at a call's place is part of that call.
GLOBAL int is_part_of(struct hit *hit, struct site *site, struct call *first)
{
	if (!hit || !site || !first)
		return false;
	struct call *last = call_at(&hit->stack, position_of(hit->place, last_link(first)));
	if (!last || last->frame.function == site->owner)
		return last != NULL;
	// A call that is out of sight may have returned, and then this is another call from the same site.
	return first->return_address == hit->return_address && !first->is_out_of_sight &&
	       (first->has_jumped || site->owner == SEVERAL);
}

INLINE bool on_jump(struct hit *hit, struct site *site)
{
	struct call *first = call_at(&hit->stack, position_of(hit->place, 0));
	if (!first || !is_part_of(hit, site, first))
		return false;
	u32 flags = site->flags;
	first->is_looping = !!(flags & SITE_TO_OWN_ENTRY);
	first->has_jumped |= !first->is_looping;
	first->is_out_of_sight = flags & SITE_TO_UNKNOWN && !first->callers_are_probed;
	first->next_entry = flags & (SITE_TO_OWN_ENTRY | SITE_TO_PROFILED) ? ANY_ENTRY : 0;
	if (flags & SITE_COMPUTED)
		first->next_entry = jump_target(site);
	return true;
}

// How many calls end at a return.
INLINE u32 ending_at_return(struct hit *hit, struct site *site)
{
	struct call *first = call_at(&hit->stack, position_of(hit->place, 0));
	return first && is_part_of(hit, site, first) ? first->links : 0;
}

// How many calls have returned to here. A handler that jumps here has written over their return address.
GLOBAL u32 ending_after_call(struct hit *hit, struct site *site)
{
	if (!hit || !site)
		return 0;
	s64 position = position_of(hit->place - RETURN_ADDRESS_SIZE, 0);
	struct call *first = call_at(&hit->stack, position);
	if (!first || !(first->has_jumped | first->callers_are_probed) || first->return_address != hit->ip - site->behind_call)
		return 0;
	return is_overwritten(&hit->stack, position, first) ? 0 : first->links;
}

// The caller runs, so a call of its own that is still open was left, and must not seem to return.
INLINE void on_bypass(struct hit *hit)
{
	struct call *first = call_at(&hit->stack, position_of(hit->place - RETURN_ADDRESS_SIZE, 0));
	if (first)
		first->return_address = 0;
}

struct ended {
	u64 ns;
	u32 function, unused;
};

// Returns whether the call was there.
GLOBAL int end_call(struct hit *hit, struct thread *thread, s64 position, struct ended *ended)
{
	if (!hit || !thread || !ended)
		return false;
	struct stack *stack = &hit->stack;
	struct call *call = call_at(stack, position);
	if (!call)
		return false;
	return_to(stack, position, call);
	u32 id = call->frame.function;
	struct span span = read_clocks(thread, &call->frame, hit->now);
	struct function *function = bpf_map_lookup_elem(&functions, &id);
	if (function) {
		ADD(function->open, -1);
		// The thread's clocks say nothing about a call that was not on it all the time.
		if (call->has_switched) {
			span.off_cpu = span.interrupts = 0;
			function->has_switched = true;
		}
	}
	pass_on(stack, call, span.ns - span.interrupts, &span);
	struct call *parent = caller_at(stack, call->parent, call);
	stack->top = 0;
	if (parent)
		resume(stack, call->parent, parent);
	else if (call->parent)
		// What seemed to be its caller has ended first, and so was on another stack.
		call->frame.path = path_of(0, id);
	add_ended_call(&call->frame, &span, stack->tid);
	remove_call(stack, position);
	*ended = (struct ended){ span.ns, id };
	return true;
}
