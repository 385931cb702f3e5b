// When bytes come into a socket's queue. A request starts then, however long its server takes to read it.
//
// Nothing says whose a socket is before it is read, so all that were accepted have their time kept.
#pragma once

#include "sched.h"

#define ARRIVALS (1 << 16)
#define SOCK_STREAM 1
#define SOCK_SEQPACKET 5
#define S_IFSOCK 0140000

// As holdup_model::Act has them.
enum act { ACT_ACCEPTED, ACT_READ, ACT_WROTE, ACT_CLOSED, ACT_ASKED, ACT_ANSWERED, ACT_HEARD, ACT_USES_IO_URING };

struct traffic_record {
	struct sched_head head;
	u64 file;
	// The arrival for a read, and the start for a write.
	u64 since;
	u32 bytes;
	u16 port;
	u8 act, flag;
};
RECORD(RECORD_TRAFFIC, FIRST_SCHED_RECORD + 16, struct traffic_record)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sock___served {
	struct {
		u32 skc_hash;
		u16 skc_dport, skc_num, skc_family;
		u8 skc_state;
	} __sk_common;
	u16 sk_type, sk_protocol;
	u32 sk_max_ack_backlog;
	struct sk_buff_head sk_receive_queue;
	struct socket___owned *sk_socket;
};

struct tcp_sock___read {
	u32 copied_seq, rcv_nxt, snd_una, write_seq;
};

struct tcp_skb_cb {
	u32 seq, end_seq, ack_seq;
};

struct unix_address___shared {
	struct {
		atomic_t refs;
	} refcnt;
};

struct sk_buff {
	char cb[48];
};

#pragma clang attribute pop

// A collision costs one request its time in the queue, which user space counts.
struct arrival {
	u64 key, time;
	// How much had been read of a TCP stream by then, and how much written.
	u32 read_before, written_before;
	// The client sent them before it had all that the server has written.
	u32 is_crossing;
	// The inode of an upstream's socket, while a traced thread wants to know of its answer.
	u32 awaited;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct arrival);
} arrivals SEC(".maps");

// The first members of every kernel's sockets.
struct connection {
	u64 addresses;
	u32 hash;
	u16 peer_port, own_port, family;
	u8 state;
};

enum side { NO_CONNECTION, ACCEPTED, OUTBOUND };

// A connection has its listener's backlog, or its path.
INLINE enum side side_of(u64 sock_at, struct connection *connection)
{
	struct sock___served *sock = (void *)sock_at;
	if (bpf_probe_read_kernel(connection, sizeof(*connection), sock) || connection->state == TCP_LISTEN)
		return NO_CONNECTION;
	if (connection->family == AF_INET || connection->family == AF_INET6) {
		if (BPF_CORE_READ(sock, sk_protocol) != IPPROTO_TCP)
			return NO_CONNECTION;
		return BPF_CORE_READ(sock, sk_max_ack_backlog) ? ACCEPTED : OUTBOUND;
	}
	u16 type = BPF_CORE_READ(sock, sk_type);
	if (connection->family != AF_UNIX || !bpf_core_type_exists(struct unix_sock) || (type != SOCK_STREAM && type != SOCK_SEQPACKET))
		return NO_CONNECTION;
	connection->peer_port = connection->own_port = 0;
	struct unix_address___shared *address = (void *)BPF_CORE_READ((struct unix_sock *)sock_at, addr);
	return address && BPF_CORE_READ(address, refcnt.refs.counter) > 1 ? ACCEPTED : OUTBOUND;
}

// The kernel has hashed the connection's addresses. A unix socket goes by its own address.
INLINE u64 tcp_key(u32 hash, u16 peer_port, u16 own_port)
{
	return mix(hash, (u64)own_port << 48 | (u64)peer_port << 32);
}

INLINE u64 arrival_key_of_tcp(struct sock___served *sock)
{
	return tcp_key(sock->__sk_common.skc_hash, sock->__sk_common.skc_dport, sock->__sk_common.skc_num);
}

INLINE u64 arrival_key(u64 sock, struct connection *connection)
{
	return connection->family == AF_UNIX ? mix(sock, 0) : tcp_key(connection->hash, connection->peer_port, connection->own_port);
}

INLINE struct arrival *arrival_at(u64 key)
{
	u32 index = key % ARRIVALS;
	return bpf_map_lookup_elem(&arrivals, &index);
}

// 0 unless the file is a socket.
INLINE u64 sock_of_file(struct file *file)
{
	if ((BPF_CORE_READ(file, f_inode, i_mode) & S_IFMT) != S_IFSOCK)
		return 0;
	struct socket *socket = BPF_CORE_READ(file, private_data);
	return (u64)BPF_CORE_READ(socket, sk);
}

#define DETAILS(act, port, flag) ((u32)(flag) << 24 | (act) << 16 | (port))
// A second bit of the flag: the server splices, which takes one more hook to see.
#define SPLICES_TOO 2

// For the current thread. The caller fills in `since` and `bytes`, and submits.
INLINE struct traffic_record *reserve_traffic(struct shared *shared, struct task_state *state, u64 file, u32 details)
{
	if (!file) {
		count_lost_event(shared);
		return NULL;
	}
	struct traffic_record *record = reserve(shared, RECORD_TRAFFIC, sizeof(*record), 0, 0);
	if (!record)
		return NULL;
	identify(&record->head.who, bpf_get_current_task_btf(), state);
	record->file = file;
	record->port = details;
	record->act = details >> 16;
	record->flag = details >> 24;
	return record;
}

GLOBAL int send_traffic(u64 file, u64 since, u32 bytes, u32 details)
{
	struct task_state *state = followed_running(bpf_get_current_task_btf());
	struct shared *shared = tracing();
	struct traffic_record *record = shared ? reserve_traffic(shared, state, file, details) : NULL;
	if (!record)
		return 0;
	record->since = since;
	record->bytes = bytes;
	submit(shared, record);
	return 0;
}

// The verifier allows a plain load of these only after a call that casts the socket.
#define OF_TCP(sock, field) PEEK((struct tcp_sock___read *)(sock), field)

INLINE bool speaks_tcp(struct sock___served *sock)
{
	return sock->sk_protocol == IPPROTO_TCP && sock->sk_type == SOCK_STREAM;
}

// Loopback traffic arrives in its sender's call. Any other lands on a bystander.
GLOBAL int is_sent_by_current(u32 peer_port, u32 own_port)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *regs = user_registers(task);
	struct connection ends;
	if (!task->mm || traffic_of(call_number(regs)) != SENDS)
		return false;
	u64 sock = sock_of_file((void *)file_of_descriptor(task, call_argument(regs, 0)));
	return sock && side_of(sock, &ends) == ACCEPTED && ends.own_port == __builtin_bswap16(peer_port) &&
	       ends.peer_port == __builtin_bswap16(own_port);
}

// For a socket that this side connected.
GLOBAL int note_answer(struct arrival *arrival, u64 sock_at)
{
	struct connection ends;
	struct file *file = BPF_CORE_READ((struct sock___served *)sock_at, sk_socket, file);
	if (!arrival)
		return 0;
	bool is_awaited = arrival->awaited == (u32)BPF_CORE_READ(file, f_inode, i_ino);
	arrival->awaited = 0;
	if (!is_awaited || side_of(sock_at, &ends) != OUTBOUND)
		return 0;
	bool has_sender = ends.family == AF_UNIX || is_sent_by_current(ends.peer_port, ends.own_port);
	return send_traffic(id_of_file(0, (u64)file), 0, 0, DETAILS(ACT_ANSWERED, 0, has_sender));
}

// For every packet with data on the machine, so it reads the socket without calls.
INLINE int note_tcp_arrival(struct sock___served *sock, u32 acknowledged)
{
	u64 key = arrival_key_of_tcp(sock);
	struct arrival *arrival = arrival_at(key);
	if (!arrival)
		return 0;
	if (!sock->sk_max_ack_backlog)
		return arrival->key == key && arrival->awaited ? note_answer(arrival, number_from(sock)) : 0;
	u32 read = OF_TCP(sock, copied_seq), written = OF_TCP(sock, write_seq);
	if (arrival->key != key || arrival->read_before != read)
		*arrival = (struct arrival){ key, bpf_ktime_get_ns(), read, written, acknowledged != written };
	return 0;
}

// The bytes are in the socket's queue already if `queued` is 1.
INLINE int note_unix_arrival(u64 sock_at, u32 queued)
{
	struct connection connection;
	enum side side = side_of(sock_at, &connection);
	u64 key = arrival_key(sock_at, &connection);
	struct arrival *arrival = side == NO_CONNECTION ? NULL : arrival_at(key);
	if (!arrival)
		return 0;
	if (side == OUTBOUND)
		return arrival->key == key && arrival->awaited ? note_answer(arrival, sock_at) : 0;
	if (BPF_CORE_READ((struct sock___served *)sock_at, sk_receive_queue.qlen) == queued)
		*arrival = (struct arrival){ key, bpf_ktime_get_ns() };
	return 0;
}

INLINE int note_arrival(struct sock___served *sock)
{
	if (sock->__sk_common.skc_family == AF_UNIX)
		return note_unix_arrival(number_from(sock), 1);
	return speaks_tcp(sock) ? note_tcp_arrival(sock, OF_TCP(sock, snd_una)) : 0;
}

// Linux 6.3 brought it, for sockets of every family.
HOOK("tp_btf/sk_data_ready", requests_data_ready, u64 *ctx)
{
	return note_arrival((void *)ctx[0]);
}

HOOK("tp_btf/tcp_probe", requests_tcp_probe, u64 *ctx)
{
	struct tcp_sock___read *tcp = (void *)bpf_skc_to_tcp_sock((void *)ctx[0]);
	struct tcp_skb_cb *packet = (void *)number_from((void *)ctx[1]) + bpf_core_field_offset(struct sk_buff, cb);
	u32 end = BPF_CORE_READ(packet, end_seq);
	if (!tcp || end == BPF_CORE_READ(packet, seq) || (s32)(end - tcp->rcv_nxt) <= 0)
		return 0;
	return note_tcp_arrival((void *)ctx[0], BPF_CORE_READ(packet, ack_seq));
}

// Before that kernel, a unix socket's bytes are seen as their sender's call begins.
INLINE int note_unix_send(u32 fd)
{
	u64 sock = sock_of_file((void *)file_of_descriptor(bpf_get_current_task_btf(), fd));
	if (sock && bpf_core_type_exists(struct unix_sock) && BPF_CORE_READ((struct sock_common *)sock, skc_family) == AF_UNIX)
		note_unix_arrival((u64)BPF_CORE_READ((struct unix_sock *)sock, peer), 0);
	return 0;
}
