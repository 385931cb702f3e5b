// What traced threads do with their connections. No payload is read.
// sched/traffic.rs is the other half.
#pragma once

#include "arrivals.h"

#define EINPROGRESS 115

enum socket_call { NO_SOCKET_CALL, RECEIVES, TRANSMITS, SPLICES, ACCEPTS, CONNECTS, SHUTS, ENTERS_IO_URING };

static const u8 socket_calls[448] = {
	[__NR_read] = RECEIVES, [__NR_readv] = RECEIVES, [__NR_preadv2] = RECEIVES,
	[__NR_recvfrom] = RECEIVES, [__NR_recvmsg] = RECEIVES, [__NR_recvmmsg] = RECEIVES,
	[__NR_write] = TRANSMITS, [__NR_writev] = TRANSMITS, [__NR_pwritev2] = TRANSMITS, [__NR_sendfile] = TRANSMITS,
	[__NR_sendto] = TRANSMITS, [__NR_sendmsg] = TRANSMITS, [__NR_sendmmsg] = TRANSMITS,
	[__NR_splice] = SPLICES, [__NR_accept] = ACCEPTS, [__NR_accept4] = ACCEPTS, [__NR_connect] = CONNECTS,
	[__NR_close] = SHUTS, [__NR_io_uring_enter] = ENTERS_IO_URING,
};

INLINE enum socket_call socket_call(u64 call)
{
	barrier_var(call);
	return call < sizeof(socket_calls) ? socket_calls[call] : NO_SOCKET_CALL;
}

// For the current thread. `call` is what it does with the descriptor, and `has_bytes` is for a read.
GLOBAL int use_socket(struct request_state *own, u32 fd, enum socket_call call, int has_bytes)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct file *file = (void *)file_of_descriptor(task, fd);
	struct connection connection;
	u64 sock = file ? sock_of_file(file) : 0, since = 0;
	enum side side = sock ? side_of(sock, &connection) : NO_CONNECTION;
	if (!own || side == NO_CONNECTION)
		return 0;
	u64 key = arrival_key(sock, &connection);
	struct arrival *arrival = arrival_at(key);
	enum act act = call == ACCEPTS ? ACT_ACCEPTED : has_bytes ? ACT_READ : ACT_CLOSED;
	if (!arrival)
		return 0;
	if (side == OUTBOUND) {
		if (!own->serves || call == SHUTS || (call == RECEIVES && !has_bytes))
			return 0;
		*arrival = (struct arrival){ key, .awaited = BPF_CORE_READ(file, f_inode, i_ino) };
		act = call == RECEIVES ? ACT_HEARD : ACT_ASKED;
		connection.own_port = 0;
	} else if (call == TRANSMITS) {
		own->writing = id_of_file(0, (u64)file);
		own->port = connection.own_port;
		own->began = bpf_ktime_get_ns();
		own->sleeps = task->nvcsw;
		own->preemptions = task->nivcsw;
		return 0;
	} else {
		own->serves = true;
		since = arrival->key == key ? arrival->time : 0;
	}
	return send_traffic(id_of_file(0, (u64)file), since, 0, DETAILS(act, connection.own_port, since && arrival->is_crossing));
}

// For every system call of every thread, so it returns early.
INLINE void requests_on_call(struct pt_regs *regs, long number)
{
	struct task_struct *task = bpf_get_current_task_btf();
	enum socket_call call = socket_call(number);
	if (call == NO_SOCKET_CALL || call == RECEIVES || in_32_bit_call(task))
		return;
	u32 fd = call_argument(regs, 0), spliced_to = call_argument(regs, 2);
	barrier_var(fd);
	barrier_var(spliced_to);
	if (call == SPLICES) {
		call = TRANSMITS;
		fd = spliced_to;
	}
	struct task_state *state = followed(task);
	if (state && tracing()) {
		struct request_state *own = &state->own.requests;
		if (call == TRANSMITS || call == SHUTS)
			use_socket(own, fd, call, false);
		if (call == ENTERS_IO_URING && !own->uses_io_uring) {
			own->uses_io_uring = true;
			// A registered ring has no descriptor, and goes by a name of its own.
			send_traffic(id_of_opened_path(number_from("io_uring"), KERNEL_STRING), 0, 0, DETAILS(ACT_USES_IO_URING, 0, 0));
		}
	}
	if (call == TRANSMITS && wanted.unix_sends)
		note_unix_send(fd);
}

HOOK("tp_btf/sys_exit", requests_exit, u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = (void *)ctx[0];
	enum socket_call call = socket_call(call_number(regs));
	struct task_state *state = call == NO_SOCKET_CALL || in_32_bit_call(task) ? NULL : followed(task);
	if (!state || !tracing())
		return 0;
	struct request_state *own = &state->own.requests;
	s64 result = ctx[1];
	u64 file = own->writing;
	own->writing = 0;
	if (file && result > 0) {
		bool was_preempted = task->nivcsw != own->preemptions && task->nvcsw == own->sleeps;
		send_traffic(file, own->began, result, DETAILS(ACT_WROTE, (u16)own->port, was_preempted));
	}
	if (call == CONNECTS && (!result || result == -EINPROGRESS))
		use_socket(own, call_argument(regs, 0), CONNECTS, false);
	else if (call == ACCEPTS && result >= 0)
		use_socket(own, result, ACCEPTS, false);
	else if ((call == RECEIVES || call == SPLICES) && result >= 0)
		use_socket(own, call_argument(regs, 0), RECEIVES, result > 0);
	return 0;
}
