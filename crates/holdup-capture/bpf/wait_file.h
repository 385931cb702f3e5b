// The file, pipe or socket that a thread waits on. It is described once, and records refer to it by
// an id. sched/files.rs is the other half.
#pragma once

#include "descriptor.h"

#define KNOWN_FILES 4096
#define SOCKFS_MAGIC 0x534f434b
#define ANON_INODE_MAGIC 0x09041934
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define IPPROTO_TCP 6
#define TCP_LISTEN 10
#define MAX_UNIX_PATH 108
#define MAX_OPENED_PATH 1024

RECORD(RECORD_WAIT_FILE, FIRST_SCHED_RECORD + 7, struct message_head)

// The tags of a description's items, besides the names of a path.
enum { ITEM_SOCKET, ITEM_OWN_PATH, ITEM_PEER_PATH, ITEM_OPENED_PATH };

struct socket_ends {
	u16 family, state;
	// The peer's is in network order.
	u16 own_port, peer_port;
	// It is a TCP socket whose port connect() did not choose.
	u32 is_accepted;
	u8 own[16], peer[16];
};
// It is sent only as an item. This puts its layout before the test that compares them.
RECORD(RECORD_SOCKET_ENDS, FIRST_SCHED_RECORD + 8, struct socket_ends)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct in6_addr {
	u8 unused;
};

struct sock_common {
	u32 skc_daddr, skc_rcv_saddr;
	u16 skc_dport, skc_num, skc_family;
	u8 skc_state;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct socket {
	void *sk;
};

struct inet_bind_bucket {
	signed char fastreuse;
};

struct inet_connection_sock {
	struct inet_bind_bucket *icsk_bind_hash;
};

struct sock {
	u16 sk_protocol;
};

struct sockaddr_un {
	char sun_path[MAX_UNIX_PATH];
};

struct unix_address {
	int len;
	struct sockaddr_un name[];
};

struct unix_sock {
	struct unix_address *addr;
	struct unix_sock *peer;
};

#pragma clang attribute pop

struct known_file {
	u64 file, sock, id;
};

// What user space has been told, each at the remainder of its file's id.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, KNOWN_FILES);
	__type(key, u32);
	__type(value, struct known_file);
} known_files SEC(".maps");

// A socket's id changes when it connects. Every kernel keeps its addresses, ports and state first.
INLINE u64 id_with_ends(u64 file, u64 sock)
{
	u64 ends[3];
	if (!sock)
		return file;
	if (settings.word_type) {
#pragma unroll
		for (int word = 0; word < 3; word++)
			ends[word] = *(volatile u64 *)cast_for_load(sock + 8 * word, settings.word_type);
	} else {
		bpf_probe_read_kernel(ends, sizeof(ends), (void *)sock);
	}
	return mix(mix(mix(file, ends[0]), ends[1]), ends[2] & 0xffffff);
}

INLINE void append_unix_path(struct message *message, u32 tag, struct unix_sock *sock)
{
	struct unix_address *address = BPF_CORE_READ(sock, addr);
	// The length counts the family's two bytes.
	u32 length = BPF_CORE_READ(address, len) - 2;
	if (address && length <= MAX_UNIX_PATH)
		append(message, tag, (u64)address + bpf_core_field_offset(address->name) + 2, length, KERNEL_BYTES);
}

INLINE bool is_tcp(struct socket_ends *ends, u64 sock_at)
{
	return (ends->family == AF_INET || ends->family == AF_INET6) &&
	       BPF_CORE_READ((struct sock *)sock_at, sk_protocol) == IPPROTO_TCP;
}

INLINE void read_socket_ends(struct socket_ends *ends, u64 sock_at)
{
	struct sock_common *sock = (void *)sock_at;
	*ends = (struct socket_ends){ BPF_CORE_READ(sock, skc_family), BPF_CORE_READ(sock, skc_state),
				      BPF_CORE_READ(sock, skc_num), BPF_CORE_READ(sock, skc_dport) };
	if (ends->family == AF_INET6 && bpf_core_field_exists(sock->skc_v6_daddr)) {
		bpf_core_read(ends->own, 16, &sock->skc_v6_rcv_saddr);
		bpf_core_read(ends->peer, 16, &sock->skc_v6_daddr);
	} else {
		bpf_core_read(ends->own, 4, &sock->skc_rcv_saddr);
		bpf_core_read(ends->peer, 4, &sock->skc_daddr);
	}
	if (is_tcp(ends, sock_at)) {
		// connect() marks the ports that it chooses with a negative number here.
		struct inet_bind_bucket *port = BPF_CORE_READ((struct inet_connection_sock *)sock_at, icsk_bind_hash);
		ends->is_accepted = port && BPF_CORE_READ(port, fastreuse) >= 0;
	}
}

GLOBAL int append_socket(struct message *message, u64 sock_at)
{
	struct socket_ends ends;
	read_socket_ends(&ends, sock_at);
	append(message, ITEM_SOCKET, number_from(&ends), sizeof(ends), KERNEL_BYTES);
	if (ends.family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
		append_unix_path(message, ITEM_OWN_PATH, (void *)sock_at);
		append_unix_path(message, ITEM_PEER_PATH, BPF_CORE_READ((struct unix_sock *)sock_at, peer));
	}
	return 0;
}

// Describes a file to user space, and gives its id or 0.
GLOBAL u64 introduce_file(u64 task_at, u64 file_at, struct known_file *known)
{
	struct file *file = (void *)file_at;
	struct shared *shared = shared_state();
	struct message *message = shared && known ? begin_message(RECORD_WAIT_FILE) : NULL;
	if (!message)
		return 0;
	append_path(message, task_at, file_at);
	message->head.arguments[2] = BPF_CORE_READ(file, f_inode, i_mode);
	if (message->head.arguments[0] == SOCKFS_MAGIC) {
		struct socket *socket = BPF_CORE_READ(file, private_data);
		known->sock = (u64)BPF_CORE_READ(socket, sk);
	}
	known->id = message->head.files[0] = id_with_ends(known->file, known->sock);
	message->head.files[1] = known->file;
	if (known->sock)
		append_socket(message, known->sock);
	return send_message(shared, message) ? 0 : known->id;
}

// The kernel reuses its objects, and gives a new one another name or another inode number.
INLINE u64 identity_of_file(struct file *file)
{
	struct dentry *dentry = PEEK(file, f_path.dentry);
	struct inode *inode = PEEK(dentry, d_inode);
	return mix(mix((u64)dentry, PEEK(dentry, d_name.hash_len)), PEEK(inode, i_ino));
}

// `task_at` is the thread whose root the path starts from, or 0 for the current one.
GLOBAL u64 id_of_file(u64 task_at, u64 file_at)
{
	if (!file_at)
		return 0;
	u64 file = identity_of_file((struct file *)file_at);
	u32 index = file % KNOWN_FILES;
	struct known_file *known = bpf_map_lookup_elem(&known_files, &index);
	if (!known)
		return 0;
	// Another CPU may be writing the entry. A mixture of two fails this check.
	u64 id = known->id;
	if (known->file == file && id == id_with_ends(file, known->sock))
		return id;
	struct known_file new = { file };
	id = introduce_file(task_at ?: bpf_get_current_task(), file_at, &new);
	if (id)
		*known = new;
	return id;
}

// For a call that has no file yet. `path` is in the current thread's memory, or else in the kernel's.
GLOBAL u64 id_of_opened_path(u64 path, int source)
{
	struct shared *shared = shared_state();
	struct message *message = shared ? begin_message(RECORD_WAIT_FILE) : NULL;
	if (!message)
		return 0;
	u64 id = message->head.files[0] = mix(bpf_ktime_get_ns(), path);
	if (append(message, ITEM_OPENED_PATH, path, MAX_OPENED_PATH, source)) {
		RELEASE(message);
		return 0;
	}
	return send_message(shared, message) ? 0 : id;
}
