// What requests.h learns from system calls, seen by the sockets' own tracepoints. Linux 6.16 has all of them.
//
// A hook on system calls slows down every call of every thread, which costs a server more than all the
// rest. But nothing else shows a unix connection open or close, so servers that have one keep it.
#pragma once

#include "requests.h"

enum { ESTABLISHED = 1, SYN_SENT, PEER_HAS_CLOSED = 8 };

struct stream {
	u64 key;
	// Its place in the stream after the latest read.
	u32 read_until;
	// It opened during the trace, and no thread has used it yet.
	u16 is_new;
	// It was accepted, and a traced thread has used it.
	u16 is_served;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct stream);
} streams SEC(".maps");

// A connection that is reset has lost its own port by then.
INLINE u64 stream_key(struct sock___served *sock)
{
	return tcp_key(sock->__sk_common.skc_hash, sock->__sk_common.skc_dport, 0);
}

INLINE struct stream *stream_at(u64 key)
{
	u32 index = key % ARRIVALS;
	return bpf_map_lookup_elem(&streams, &index);
}

INLINE bool can_send(u32 state)
{
	return state == ESTABLISHED || state == PEER_HAS_CLOSED;
}

// Null unless the current thread is traced, and in a call that does this. `fd` is then the socket that it named.
INLINE struct request_state *caught_in(enum socket_call wanted_call, u32 *fd)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = followed(task);
	if (!state || in_32_bit_call(task) || !tracing())
		return NULL;
	struct pt_regs *regs = user_registers(task);
	enum socket_call call = socket_call(call_number(regs));
	u32 first = call_argument(regs, 0), spliced_to = call_argument(regs, 2);
	barrier_var(first);
	barrier_var(spliced_to);
	bool splices_to_it = call == SPLICES && wanted_call == TRANSMITS;
	*fd = splices_to_it ? spliced_to : first;
	struct request_state *own = call == wanted_call || splices_to_it ? &state->own.requests : NULL;
	// The verifier follows a test of the pointer, and not of the conditions that chose it.
	barrier_var(own);
	return own;
}

// No hook sees an accept, so it is reported with the connection's first use.
INLINE struct stream *use_stream(struct request_state *own, struct sock___served *sock, u32 fd)
{
	u64 key = stream_key(sock);
	struct stream *stream = stream_at(key);
	if (!stream)
		return NULL;
	if (stream->key != key)
		*stream = (struct stream){ key };
	stream->is_served = sock->sk_max_ack_backlog != 0;
	if (stream->is_new && stream->is_served)
		use_socket(own, fd, ACCEPTS, false);
	stream->is_new = false;
	return stream;
}

// These tracepoints come once for each part of a write.
INLINE void begin_write(struct request_state *own, u32 fd)
{
	if (!own->is_in_write)
		use_socket(own, fd, TRANSMITS, false);
	own->is_in_write = true;
}

HOOK("tp_btf/tcp_sendmsg_locked", requests_sending, u64 *ctx)
{
	u32 fd;
	struct request_state *own = caught_in(TRANSMITS, &fd);
	if (own && use_stream(own, (void *)ctx[0], fd))
		begin_write(own, fd);
	return 0;
}

// A unix socket becomes ready in the call of the thread that writes or connects to it.
HOOK("tp_btf/sk_data_ready", requests_ready, u64 *ctx)
{
	struct sock___served *sock = (void *)ctx[0];
	if (sock->__sk_common.skc_family == AF_UNIX) {
		u32 fd;
		struct request_state *own = caught_in(TRANSMITS, &fd);
		if (own)
			begin_write(own, fd);
		else if ((own = caught_in(CONNECTS, &fd)))
			use_socket(own, fd, CONNECTS, false);
	}
	return note_arrival(sock);
}

HOOK("tp_btf/sock_send_length", requests_sent, u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = state_of(task);
	if (!state)
		return 0;
	end_write(task, &state->own.requests, (int)ctx[1]);
	state->own.requests.is_in_write = false;
	return on_socket_traffic((void *)ctx[0], SENDS);
}

// What a server reads when it can no longer reply is no request.
INLINE bool has_hung_up(struct sock___served *sock)
{
	return sock->sk_max_ack_backlog && !can_send(sock->__sk_common.skc_state);
}

HOOK("tp_btf/sock_recv_length", requests_read, u64 *ctx)
{
	struct sock___served *sock = (void *)ctx[0];
	int result = ctx[1];
	u32 fd;
	on_socket_traffic((void *)ctx[0], READS);
	struct request_state *own = result >= 0 ? caught_in(RECEIVES, &fd) : NULL;
	if (!own || has_hung_up(sock))
		return 0;
	struct tcp_sock___read *tcp = (void *)bpf_skc_to_tcp_sock(sock);
	if (tcp) {
		u32 place = tcp->copied_seq;
		struct stream *stream = use_stream(own, sock, fd);
		if (stream)
			stream->read_until = place;
	}
	use_socket(own, fd, RECEIVES, result > 0);
	return 0;
}

// A splice from a socket passes no other tracepoint, and passes this one even if it finds nothing.
HOOK("tp_btf/tcp_rcv_space_adjust", requests_spliced, u64 *ctx)
{
	struct sock___served *sock = (void *)ctx[0];
	u32 fd;
	if (call_number(user_registers(bpf_get_current_task_btf())) != __NR_splice)
		return 0;
	struct request_state *own = caught_in(SPLICES, &fd);
	if (!own || has_hung_up(sock))
		return 0;
	struct stream *stream = use_stream(own, sock, fd);
	if (!stream)
		return 0;
	struct tcp_sock___read *tcp = (void *)bpf_skc_to_tcp_sock(sock);
	if (!tcp)
		return 0;
	// The end of a stream takes a number too.
	bool is_at_end = sock->__sk_common.skc_state == PEER_HAS_CLOSED && tcp->copied_seq == tcp->rcv_nxt;
	bool has_bytes = tcp->copied_seq - stream->read_until > is_at_end;
	stream->read_until = tcp->copied_seq;
	if (has_bytes)
		use_socket(own, fd, RECEIVES, true);
	return 0;
}

// A socket that is connecting has no port yet, so until then the wish for its answer is kept by its address.
INLINE void begin_connect(struct sock___served *sock)
{
	u32 fd;
	struct request_state *own = caught_in(CONNECTS, &fd);
	u64 key = mix(number_from(sock), 0);
	struct arrival *early = arrival_at(key);
	if (!own || !own->serves || !early)
		return;
	use_socket(own, fd, CONNECTS, false);
	*early = (struct arrival){ key, .awaited = sock->sk_socket->file->f_inode->i_ino };
}

INLINE void end_connect(struct sock___served *sock)
{
	u64 early_key = mix(number_from(sock), 0), key = arrival_key_of_tcp(sock);
	struct arrival *early = arrival_at(early_key), *arrival = arrival_at(key);
	if (!early || !arrival || early->key != early_key)
		return;
	early->key = 0;
	*arrival = (struct arrival){ key, .awaited = early->awaited };
}

HOOK("tp_btf/inet_sock_set_state", requests_state, u64 *ctx)
{
	struct sock___served *sock = (void *)ctx[0];
	struct tcp_sock___read *tcp = (void *)bpf_skc_to_tcp_sock(sock);
	if (!tcp)
		return 0;
	u32 before = ctx[1], after = ctx[2];
	u64 key = stream_key(sock);
	struct stream *stream = stream_at(key);
	if (!stream)
		return 0;
	if (after == SYN_SENT) {
		begin_connect(sock);
	} else if (after == ESTABLISHED) {
		if (before == SYN_SENT)
			end_connect(sock);
		// With TCP Fast Open it may be in use already.
		if (stream->key != key || !stream->is_served)
			*stream = (struct stream){ key, tcp->copied_seq, .is_new = true };
	} else if (!can_send(after) && stream->key == key && stream->is_served) {
		stream->is_served = false;
		// A reset lands on a bystander, so the record belongs to no thread.
		u64 file = (u64)BPF_CORE_READ(sock, sk_socket, file);
		if (file)
			send_traffic(id_of_file(0, file), 0, 0, DETAILS(ACT_CLOSED, sock->__sk_common.skc_num, true));
	}
	return 0;
}

HOOK("tp_btf/io_uring_submit_req", requests_ring, u64 *ctx)
{
	struct task_state *state = followed(bpf_get_current_task_btf());
	if (state && tracing())
		note_io_uring(&state->own.requests);
	return 0;
}
