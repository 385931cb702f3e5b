// A look at threads and their files once the trace has ended, from which sched/holders works out who
// holds up each wait that is still open. Nothing here stops a thread or writes to it.
#pragma once

#include "kernel_locks.h"

#define MAX_EXAMINED (1 << 16)
#define PF_FORKNOEXEC 0x40
#define JOBCTL_TRAP_FREEZE (1ul << 23)
#define PIPEFS_MAGIC 0x50495045
#define NO_TIMEOUT 0x7fffffffffffffffl

enum {
	// Only then does it have more than its ids.
	THREAD_EXAMINED = 1,
	// It is in the wait in which the trace last saw it.
	THREAD_AS_TRACED = 2,
	THREAD_FROZEN = 4,
	THREAD_HAS_ALARM = 8,
	// Its process came from a fork, and has not called exec.
	THREAD_FORKED = 16,
	THREAD_DESCRIBED = 32,
};

struct thread_sight {
	u32 pid, tid, parent;
	// What it calls itself, and what its parent calls it.
	u32 own_tid, parents_id;
	u32 state, flags;
	s32 call;
	u64 arguments[6];
	u64 switches, since, join_address, thread_pointer;
	struct kernel_lock_owner lock;
	u32 user, kernel;
	u64 file;
	char comm[16];
};

enum { FILE_PIPE, FILE_FIFO, FILE_UNIX, FILE_TCP, FILE_LOCKED, FILE_OTHER };

struct file_sight {
	u32 pid, fd, kind, mode;
	// Kernel addresses, which only serve to match things up: the open file, and its inode or socket.
	u64 file, id;
	// For a unix socket its peer, and the name that a listener shares with the connections to it.
	u64 peer, name;
	u64 namespace;
	u32 readers, writers, buffered;
	u32 read_times_out, write_times_out, type;
	u32 written, sent, acknowledged, received, retransmissions;
	struct socket_ends ends;
};

// Neither goes through a ring. This puts their layouts before the test that compares them.
RECORD(RECORD_THREAD_SIGHT, FIRST_SCHED_RECORD + 14, struct thread_sight)
RECORD(RECORD_FILE_SIGHT, FIRST_SCHED_RECORD + 15, struct file_sight)

// The processes whose waits are looked into.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_EXAMINED);
	__type(key, u32);
	__type(value, u8);
} examined SEC(".maps");

// The threads whose stacks are wanted, each with a descriptor to name or -1.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, u32);
	__type(value, s32);
} described SEC(".maps");

// It would not fit on the stack beside the functions that describe a file.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct thread_sight);
} thread_seen SEC(".maps");

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct bpf_iter__task_file {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
	u32 fd;
	struct file *file;
};

struct signal_struct___timers {
	struct hrtimer real_timer;
	struct list_head posix_timers;
};

struct task_struct___family {
	struct task_struct *real_parent;
	unsigned long jobctl;
	struct signal_struct___timers *signal;
};

struct file___mode {
	unsigned int f_mode;
};

struct inode___locks {
	void *i_flctx;
};

struct pipe_inode_info {
	unsigned int head, tail, readers, writers;
};

struct sock___waits {
	long sk_rcvtimeo, sk_sndtimeo;
	u16 sk_type;
};

typedef struct {
	void *net;
} possible_net_t;

struct sock_common___namespace {
	possible_net_t skc_net;
};

struct tcp_sock {
	u32 write_seq, snd_nxt, snd_una, rcv_nxt, total_retrans;
};

#pragma clang attribute pop

INLINE u32 id_at_level(struct pid *pid, u64 level)
{
	struct upid *id = (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
	return level <= BPF_CORE_READ(pid, level) ? BPF_CORE_READ(id, nr) : 0;
}

// The first word of an empty list, or of a node that is in no tree, is null or points to itself.
INLINE bool is_linked(u64 at)
{
	u64 first = 0;
	bpf_probe_read_kernel(&first, sizeof(first), (void *)at);
	return first && first != at;
}

// Whether a timer's signal may yet interrupt the thread, as in `flock --timeout`.
INLINE bool has_alarm(struct task_struct___family *task)
{
	struct signal_struct___timers *signal = BPF_CORE_READ(task, signal);
	if (!bpf_core_field_exists(signal->real_timer))
		return false;
	return is_linked((u64)signal + bpf_core_field_offset(signal->real_timer)) ||
	       is_linked((u64)signal + bpf_core_field_offset(signal->posix_timers));
}

INLINE void examine(struct thread_sight *sight, struct task_struct *task, struct task_state *state)
{
	struct task_struct___family *more = (void *)task;
	struct pt_regs *regs = user_registers(task);
	sight->flags = THREAD_EXAMINED;
	sight->switches = task->nvcsw + task->nivcsw;
	sight->state = task->on_cpu ? TASK_RUNNING : task->__state;
	if (more->jobctl & JOBCTL_TRAP_FREEZE)
		sight->flags |= THREAD_FROZEN;
	if (has_alarm(more))
		sight->flags |= THREAD_HAS_ALARM;
	if (task->group_leader->flags & PF_FORKNOEXEC)
		sight->flags |= THREAD_FORKED;
	// A call that has its result is over, whatever keeps the thread in the kernel.
	if (task->mm && regs->ip && !in_32_bit_call(task) && awaits_result(regs)) {
		sight->call = call_number(regs);
		read_arguments(regs, false, sight->arguments);
	}
	sight->thread_pointer = thread_pointer(task);
	sight->join_address = join_address(task);
	copy_comm(sight->comm, task);
	if (state && state->own.sched.off_cpu && state->own.sched.switches == sight->switches) {
		sight->flags |= THREAD_AS_TRACED;
		sight->since = state->own.sched.waiting_since;
		find_kernel_lock_owner(&state->own.sched.kernel_lock, &sight->lock);
	}
}

INLINE void describe(struct shared *shared, struct thread_sight *sight, struct task_struct *task, s32 fd)
{
	sight->flags |= THREAD_DESCRIBED;
	if (fd < 0 && sight->state & TASK_ASLEEP && waits_on(sight->call) == ON_DESCRIPTOR)
		fd = sight->arguments[0];
	if (fd >= 0)
		sight->file = id_of_descriptor(task, number_from(task), fd);
	if (task->on_cpu || sight->flags & THREAD_AS_TRACED)
		return;
	sight->kernel = sleeping_kernel_stack(task, NULL);
	sight->user = sleeping_user_stack(shared, task);
}

// Gives every thread's ids, and more for the examined processes.
SEC("iter/task")
int holders_see_threads(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;
	struct shared *shared = shared_state();
	u32 zero = 0;
	struct thread_sight *sight = bpf_map_lookup_elem(&thread_seen, &zero);
	if (!task)
		return 0;
	if (!shared || task->exit_state)
		return 0;
	if (!sight)
		return 0;
	struct ids ids = ids_of(task);
	struct task_struct *parent = BPF_CORE_READ((struct task_struct___family *)task, real_parent, group_leader);
	struct pid *own = BPF_CORE_READ(task, thread_pid), *parents = BPF_CORE_READ(parent, thread_pid);
	*sight = (struct thread_sight){ ids.pid, ids.tid, id_in_own_namespace((u64)parents), .call = -1 };
	sight->own_tid = id_at_level(own, BPF_CORE_READ(own, level));
	sight->parents_id = id_at_level(BPF_CORE_READ(task, group_leader, thread_pid), BPF_CORE_READ(parents, level));
	if (bpf_map_lookup_elem(&examined, &ids.pid)) {
		examine(sight, task, state_of(task));
		s32 *fd = bpf_map_lookup_elem(&described, &ids.tid);
		if (fd)
			describe(shared, sight, task, *fd);
	}
	bpf_seq_write(ctx->meta->seq, sight, sizeof(*sight));
	return 0;
}

INLINE void see_socket(struct file_sight *sight, u64 sock_at)
{
	struct sock___waits *sock = (void *)sock_at;
	read_socket_ends(&sight->ends, sock_at);
	sight->id = sock_at;
	sight->type = BPF_CORE_READ(sock, sk_type);
	sight->read_times_out = BPF_CORE_READ(sock, sk_rcvtimeo) != NO_TIMEOUT;
	sight->write_times_out = BPF_CORE_READ(sock, sk_sndtimeo) != NO_TIMEOUT;
	sight->buffered = BPF_CORE_READ((struct sock___queue *)sock_at, sk_receive_queue.qlen);
	if (sight->ends.family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
		struct unix_sock *unix = (void *)sock_at, *peer = BPF_CORE_READ(unix, peer);
		sight->kind = FILE_UNIX;
		sight->peer = (u64)peer;
		struct unix_sock *named = sight->ends.state == TCP_LISTEN ? unix : peer;
		sight->name = (u64)BPF_CORE_READ(named, addr);
	} else if (is_tcp(&sight->ends, sock_at)) {
		struct tcp_sock *tcp = (void *)sock_at;
		struct sock_common___namespace *common = (void *)sock_at;
		sight->kind = FILE_TCP;
		if (bpf_core_field_exists(common->skc_net.net))
			sight->namespace = (u64)BPF_CORE_READ(common, skc_net.net);
		sight->written = BPF_CORE_READ(tcp, write_seq);
		sight->sent = BPF_CORE_READ(tcp, snd_nxt);
		sight->acknowledged = BPF_CORE_READ(tcp, snd_una);
		sight->received = BPF_CORE_READ(tcp, rcv_nxt);
		sight->retransmissions = BPF_CORE_READ(tcp, total_retrans);
	}
}

// Gives every descriptor through which one process can hold up another, and all of the examined ones'.
SEC("iter/task_file")
int holders_see_files(struct bpf_iter__task_file *ctx)
{
	struct task_struct *task = ctx->task;
	struct file *file = ctx->file;
	if (!task)
		return 0;
	if (!file)
		return 0;
	struct inode *inode = BPF_CORE_READ(file, f_inode);
	u64 magic = BPF_CORE_READ(inode, i_sb, s_magic);
	struct file_sight sight = { ids_of(task).pid, ctx->fd, FILE_OTHER, BPF_CORE_READ((struct file___mode *)file, f_mode),
				    number_from(file), (u64)inode };
	if (magic == SOCKFS_MAGIC) {
		struct socket *socket = BPF_CORE_READ(file, private_data);
		see_socket(&sight, (u64)BPF_CORE_READ(socket, sk));
	} else if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFIFO) {
		struct pipe_inode_info *pipe = BPF_CORE_READ(file, private_data);
		sight.kind = magic == PIPEFS_MAGIC ? FILE_PIPE : FILE_FIFO;
		sight.readers = BPF_CORE_READ(pipe, readers);
		sight.writers = BPF_CORE_READ(pipe, writers);
		sight.buffered = BPF_CORE_READ(pipe, head) - BPF_CORE_READ(pipe, tail);
	} else if (BPF_CORE_READ((struct inode___locks *)inode, i_flctx)) {
		sight.kind = FILE_LOCKED;
	}
	if (sight.kind != FILE_OTHER || bpf_map_lookup_elem(&examined, &sight.pid))
		bpf_seq_write(ctx->meta->seq, &sight, sizeof(sight));
	return 0;
}
