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

// What is known of an accepted connection's file, which saves a dozen reads at each call.
struct client {
	// The rest xor the file's address and inode, so that a torn entry is nobody's.
	u64 check;
	u64 id, key;
	u32 port;
	// Where `known_files` has it. Once it has gone from there, user space forgets the id.
	u32 place;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, KNOWN_FILES);
	__type(key, u32);
	__type(value, struct client);
} clients SEC(".maps");

INLINE bool is_still_known(struct client *client, u64 identity)
{
	u32 place = client->place;
	struct known_file *known = bpf_map_lookup_elem(&known_files, &place);
	return known && known->id == client->id && client->check == (identity ^ client->id ^ client->key ^ client->port);
}

// Gives true for an accepted connection, and describes it. What is done with any other is reported here.
GLOBAL int meet_socket(struct client *client, u64 file_at, enum socket_call call, int is_of_interest)
{
	struct file *file = (void *)file_at;
	struct connection connection;
	u64 sock = sock_of_file(file);
	enum side side = sock ? side_of(sock, &connection) : NO_CONNECTION;
	u64 key = arrival_key(sock, &connection);
	struct arrival *arrival = side == OUTBOUND && is_of_interest ? arrival_at(key) : NULL;
	if (arrival) {
		*arrival = (struct arrival){ key, .awaited = BPF_CORE_READ(file, f_inode, i_ino) };
		send_traffic(id_of_file(0, file_at), 0, 0, DETAILS(call == RECEIVES ? ACT_HEARD : ACT_ASKED, 0, 0));
	}
	if (!client || side != ACCEPTED)
		return false;
	*client = (struct client){ 0, id_of_file(0, file_at), key, connection.own_port, identity_of_file(file) % KNOWN_FILES };
	return true;
}

// meet_socket(), unless the file is a client that is known already.
INLINE bool find_client(struct client *client, u64 file, enum socket_call call, bool is_of_interest)
{
	struct inode *inode = PEEK((struct file *)file, f_inode);
	u64 identity = mix(file, PEEK(inode, i_ino));
	u32 index = identity % KNOWN_FILES;
	struct client *kept = file ? bpf_map_lookup_elem(&clients, &index) : NULL;
	if (!kept)
		return false;
	*client = *kept;
	if (is_still_known(client, identity))
		return true;
	if (!meet_socket(client, file, call, is_of_interest))
		return false;
	client->check = identity ^ client->id ^ client->key ^ client->port;
	*kept = *client;
	return true;
}

// For the current thread. `call` is what it does with the descriptor, and `has_bytes` is for a read.
INLINE void use_socket(struct request_state *own, u32 fd, enum socket_call call, bool has_bytes)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct client client;
	bool is_of_interest = own->serves && call != SHUTS && (call != RECEIVES || has_bytes);
	if (!find_client(&client, file_of_descriptor(task, fd), call, is_of_interest))
		return;
	if (call == TRANSMITS) {
		*own = (struct request_state){ client.id, client.port, true, own->uses_io_uring, false, bpf_ktime_get_ns(), task->nvcsw, task->nivcsw };
		return;
	}
	struct arrival *arrival = arrival_at(client.key);
	if (!arrival)
		return;
	own->serves = true;
	u64 since = arrival->key == client.key ? arrival->time : 0;
	enum act act = call == ACCEPTS ? ACT_ACCEPTED : has_bytes ? ACT_READ : ACT_CLOSED;
	send_traffic(client.id, since, 0, DETAILS(act, (u16)client.port, since && has_bytes && arrival->is_crossing));
}

INLINE void end_write(struct task_struct *task, struct request_state *own, s64 result)
{
	u64 file = own->writing;
	own->writing = 0;
	if (file && result > 0) {
		bool was_preempted = task->nivcsw != own->preemptions && task->nvcsw == own->sleeps;
		send_traffic(file, own->began, result, DETAILS(ACT_WROTE, (u16)own->port, was_preempted));
	}
}

INLINE void note_io_uring(struct request_state *own)
{
	// A registered ring has no descriptor, and goes by a name of its own.
	if (!own->uses_io_uring)
		send_traffic(id_of_opened_path(number_from("io_uring"), KERNEL_STRING), 0, 0, DETAILS(ACT_USES_IO_URING, 0, 0));
	own->uses_io_uring = true;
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
		if (call == ENTERS_IO_URING)
			note_io_uring(own);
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
	end_write(task, own, result);
	if (call == SPLICES)
		call = RECEIVES;
	u32 fd = call_argument(regs, 0);
	barrier_var(fd);
	if (call == CONNECTS ? !result || result == -EINPROGRESS : (call == ACCEPTS || call == RECEIVES) && result >= 0)
		use_socket(own, call == ACCEPTS ? result : fd, call, result > 0);
	return 0;
}
