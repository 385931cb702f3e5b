// What requests.h learns from system calls, seen by the sockets' own tracepoints. Linux 6.10 has all of them.
//
// A hook on system calls slows down every call of every thread, which costs a server more than all the
// rest. But nothing else shows a unix connection open or close, so servers that have one keep it.
#pragma once

#include "requests.h"

enum { ESTABLISHED = 1, SYN_SENT, PEER_HAS_CLOSED = 8 };

// Just after the start, a read may be unseen because its thread was not traced yet.
#define ALL_THREADS_FOUND_NS 250000000

struct stream {
	u64 key;
	// Its places in the two streams, as of the latest read or write that was reported.
	u32 read_until, written_until;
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

// Whether the thread is in a call that does this. `fd` is then the socket that it named.
INLINE bool is_in_call(struct task_struct *task, struct pt_regs *regs, enum socket_call wanted_call, u32 *fd)
{
	enum socket_call call = socket_call(call_number(regs));
	u32 first = call_argument(regs, 0), spliced_to = call_argument(regs, 2);
	barrier_var(first);
	barrier_var(spliced_to);
	bool splices_to_it = call == SPLICES && wanted_call == TRANSMITS;
	*fd = splices_to_it ? spliced_to : first;
	return (call == wanted_call || splices_to_it) && !in_32_bit_call(task);
}

// Null unless the current thread is traced, and in such a call.
INLINE struct request_state *caught_in(enum socket_call call, u32 *fd)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *state = followed(task);
	if (!state || !tracing())
		return NULL;
	struct request_state *own = is_in_call(task, user_registers(task), call, fd) ? &state->own.requests : NULL;
	// The verifier follows a test of the pointer, and not of the conditions that chose it.
	barrier_var(own);
	return own;
}

// No hook sees an accept, so it is reported with the connection's first use.
// `read_until` is for a stream that was not known.
INLINE struct stream *use_stream(struct request_state *own, struct sock___served *sock, u32 fd, u32 read_until)
{
	u64 key = stream_key(sock);
	struct stream *stream = stream_at(key);
	if (!stream)
		return NULL;
	if (stream->key != key)
		*stream = (struct stream){ key, read_until };
	stream->written_until = OF_TCP(sock, write_seq);
	stream->is_served = sock->sk_max_ack_backlog != 0;
	if (stream->is_new && stream->is_served)
		use_socket(own, fd, ACCEPTS, false);
	stream->is_new = false;
	return stream;
}

// Whether bytes have been read since the stream was last looked at.
INLINE bool catch_up(struct stream *stream, struct sock___served *sock)
{
	u32 read = OF_TCP(sock, copied_seq), before = stream->read_until;
	stream->read_until = read;
	// The end of a stream takes a number too.
	return read - before > (sock->__sk_common.skc_state == PEER_HAS_CLOSED && read == OF_TCP(sock, rcv_nxt));
}

// Without the checks of sock_of_file(), so it is anything for a file of another kind.
INLINE struct sock___served *unchecked_sock(u64 file)
{
	struct socket *socket = PEEK((struct file *)file, private_data);
	return PEEK(socket, sk);
}

// Only the newest kernels have a tracepoint where a write begins, and it would cost every sender.
// A write shows instead by the bytes that it has put in the queue.
GLOBAL int note_preempted_write(struct request_state *own)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u32 fd;
	if (!own || !is_in_call(task, user_registers(task), TRANSMITS, &fd))
		return 0;
	struct sock___served *sock = unchecked_sock(file_of_descriptor(task, fd));
	u64 key = tcp_key(PEEK(sock, __sk_common.skc_hash), PEEK(sock, __sk_common.skc_dport), 0);
	struct stream *stream = stream_at(key);
	if (!stream || stream->key != key || !stream->is_served)
		return 0;
	u32 queued = OF_TCP(sock, write_seq) - stream->written_until;
	if (queued && queued != own->preempted_bytes) {
		own->preempted_bytes = queued;
		own->preempted_at = bpf_ktime_get_ns();
	}
	return 0;
}

// For a write to a TCP socket, which is a question if the server made the connection.
INLINE void ask_once(struct request_state *own, u32 fd)
{
	u64 file = file_of_descriptor(bpf_get_current_task_btf(), fd);
	u64 end = mix(file, OF_TCP(unchecked_sock(file), write_seq));
	if (own->serves && own->asked_by != end)
		meet_socket(NULL, file, TRANSMITS, true);
	own->asked_by = end;
}

// A peer on this machine becomes ready in the sender's call, and may answer before that returns.
HOOK("tp_btf/sk_data_ready", requests_ready, u64 *ctx)
{
	struct sock___served *sock = (void *)ctx[0];
	struct request_state *own;
	u32 fd;
	if (sock->__sk_common.skc_family != AF_UNIX) {
		if (sock->sk_max_ack_backlog && (own = caught_in(TRANSMITS, &fd)))
			ask_once(own, fd);
	} else if ((own = caught_in(TRANSMITS, &fd))) {
		// This comes once for each part of a write.
		if (!own->is_in_write)
			use_socket(own, fd, TRANSMITS, false);
		own->is_in_write = true;
	} else if ((own = caught_in(CONNECTS, &fd))) {
		use_socket(own, fd, CONNECTS, false);
	}
	return note_arrival(sock);
}

// A traced thread in a read or a write of a TCP connection that was accepted.
struct serving {
	struct shared *shared;
	struct task_state *state;
	struct client client;
	struct arrival *arrival;
};

// `arrival` is then the connection's place in the table, which may hold another's.
INLINE bool begin_serving(struct serving *serving, struct sock___served *sock)
{
	if (serving->state->own.sched.off_cpu)
		send_resumed(serving->state);
	if (!find_client(&serving->client, PEEK_AT(u64, &sock->sk_socket->file), RECEIVES, false))
		return false;
	serving->state->own.requests.serves = true;
	serving->arrival = arrival_at(serving->client.key);
	return serving->arrival;
}

// Bytes that no hook saw being read were spliced. Their request still has its start and its end.
INLINE void report_unseen_read(struct serving *serving, struct sock___served *sock, u32 fd)
{
	struct arrival *arrival = serving->arrival;
	bool has_arrival = arrival->key == serving->client.key;
	u32 read_until = OF_TCP(sock, copied_seq);
	if (has_arrival && arrival->time > serving->shared->started + ALL_THREADS_FOUND_NS)
		read_until = arrival->read_before;
	struct stream *stream = use_stream(&serving->state->own.requests, sock, fd, read_until);
	if (!stream)
		return;
	has_arrival &= arrival->read_before == stream->read_until;
	if (catch_up(stream, sock)) {
		u32 flag = SPLICES_TOO | (has_arrival && arrival->is_crossing);
		send_traffic(serving->client.id, has_arrival ? arrival->time : 0, 0, DETAILS(ACT_READ, (u16)serving->client.port, flag));
	}
}

INLINE void report_reply(struct serving *serving, struct sock___served *sock, u32 bytes, bool was_preempted, bool is_spliced)
{
	struct request_state *own = &serving->state->own.requests;
	struct arrival *arrival = serving->arrival;
	u32 written = OF_TCP(sock, write_seq);
	u32 details = DETAILS(ACT_WROTE, (u16)serving->client.port, was_preempted | is_spliced * SPLICES_TOO);
	struct traffic_record *record = reserve_traffic(serving->shared, serving->state, serving->client.id, details);
	if (!record)
		return;
	u64 queued = was_preempted ? own->preempted_at : record->head.header.time;
	// A quick client's next request is there already, and did not come in the middle of this reply.
	if (arrival->key == serving->client.key && arrival->written_before == written && arrival->time <= queued)
		queued = arrival->time - 1;
	record->since = queued;
	record->bytes = bytes;
	submit(serving->shared, record);
}

HOOK("tp_btf/sock_send_length", requests_sent, u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct serving serving = { .state = state_of(task) };
	struct sock___served *sock = (void *)ctx[0];
	int result = ctx[1];
	u32 fd;
	if (!serving.state)
		return 0;
	struct request_state *own = &serving.state->own.requests;
	struct pt_regs *regs = user_registers(task);
	end_write(task, own, result);
	bool was_preempted = own->preempted_bytes == result;
	own->is_in_write = own->preempted_bytes = 0;
	caught_on_socket(serving.state, regs, (void *)sock, SENDS);
	if (result <= 0 || !speaks_tcp(sock) || !is_followed(task, serving.state) || !(serving.shared = tracing()))
		return 0;
	if (!is_in_call(task, regs, TRANSMITS, &fd))
		return 0;
	if (!sock->sk_max_ack_backlog) {
		ask_once(own, fd);
	} else if (begin_serving(&serving, sock)) {
		report_unseen_read(&serving, sock, fd);
		report_reply(&serving, sock, result, was_preempted, call_number(regs) == __NR_splice);
	}
	return 0;
}

// What a server reads when it can no longer reply is no request.
INLINE bool has_hung_up(struct sock___served *sock)
{
	return sock->sk_max_ack_backlog && !can_send(sock->__sk_common.skc_state);
}

// What use_socket() would do, without looking the thread and the socket up again.
INLINE void report_request(struct serving *serving)
{
	struct arrival *arrival = serving->arrival;
	u64 since = arrival->key == serving->client.key ? arrival->time : 0;
	u32 details = DETAILS(ACT_READ, (u16)serving->client.port, since && arrival->is_crossing);
	struct traffic_record *record = reserve_traffic(serving->shared, serving->state, serving->client.id, details);
	if (!record)
		return;
	record->since = since;
	record->bytes = 0;
	submit(serving->shared, record);
}

HOOK("tp_btf/sock_recv_length", requests_read, u64 *ctx)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct serving serving = { .state = state_of(task) };
	struct sock___served *sock = (void *)ctx[0];
	int result = ctx[1];
	u32 fd;
	if (!serving.state)
		return 0;
	struct request_state *own = &serving.state->own.requests;
	struct pt_regs *regs = user_registers(task);
	caught_on_socket(serving.state, regs, (void *)sock, READS);
	if (result < 0 || has_hung_up(sock) || !is_followed(task, serving.state) || !(serving.shared = tracing()))
		return 0;
	if (!is_in_call(task, regs, RECEIVES, &fd))
		return 0;
	struct stream *stream = speaks_tcp(sock) ? use_stream(own, sock, fd, 0) : NULL;
	if (stream)
		stream->read_until = OF_TCP(sock, copied_seq);
	if (!stream || !sock->sk_max_ack_backlog || !result)
		use_socket(own, fd, RECEIVES, result > 0);
	else if (begin_serving(&serving, sock))
		report_request(&serving);
	return 0;
}

// A splice from a socket passes no other tracepoint, and passes this one even if it finds nothing.
// So does every other read on the machine, which is why it is attached only once the server has spliced.
HOOK("tp_btf/tcp_rcv_space_adjust", requests_spliced, u64 *ctx)
{
	struct sock___served *sock = (void *)ctx[0];
	u32 fd;
	struct request_state *own = caught_in(SPLICES, &fd);
	struct stream *stream = own && !has_hung_up(sock) ? use_stream(own, sock, fd, 0) : NULL;
	if (stream && catch_up(stream, sock))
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
