// Which argument of a system call says what it waits on, and what it does to its descriptor.
#pragma once

#include "kernel.h"

enum waits_on {
	ON_NOTHING,
	// The first argument.
	ON_DESCRIPTOR,
	ON_FUTEX,
	ON_POLL,
	ON_SELECT,
	ON_EPOLL,
	ON_PID,
	// A kind of id, and then the id.
	ON_TYPED_ID,
	ON_NEW_CHILD,
	ON_FIRST_PATH,
	ON_SECOND_PATH,
};

// Calls with two descriptors, such as splice, are left out: either one may be holding them up.
// So is clone, which waits for its child only with one flag.
static const u8 waits_by_call[448] = {
	[__NR_read] = ON_DESCRIPTOR, [__NR_write] = ON_DESCRIPTOR, [__NR_ioctl] = ON_DESCRIPTOR,
	[__NR_pread64] = ON_DESCRIPTOR, [__NR_pwrite64] = ON_DESCRIPTOR, [__NR_readv] = ON_DESCRIPTOR,
	[__NR_writev] = ON_DESCRIPTOR, [__NR_connect] = ON_DESCRIPTOR, [__NR_accept] = ON_DESCRIPTOR,
	[__NR_sendto] = ON_DESCRIPTOR, [__NR_recvfrom] = ON_DESCRIPTOR, [__NR_sendmsg] = ON_DESCRIPTOR,
	[__NR_recvmsg] = ON_DESCRIPTOR, [__NR_fcntl] = ON_DESCRIPTOR, [__NR_flock] = ON_DESCRIPTOR,
	[__NR_fsync] = ON_DESCRIPTOR, [__NR_fdatasync] = ON_DESCRIPTOR, [__NR_ftruncate] = ON_DESCRIPTOR,
	[__NR_readahead] = ON_DESCRIPTOR, [__NR_getdents64] = ON_DESCRIPTOR, [__NR_fadvise64] = ON_DESCRIPTOR,
	[__NR_sync_file_range] = ON_DESCRIPTOR, [__NR_fallocate] = ON_DESCRIPTOR, [__NR_accept4] = ON_DESCRIPTOR,
	[__NR_preadv] = ON_DESCRIPTOR, [__NR_pwritev] = ON_DESCRIPTOR, [__NR_recvmmsg] = ON_DESCRIPTOR,
	[__NR_syncfs] = ON_DESCRIPTOR, [__NR_sendmmsg] = ON_DESCRIPTOR, [__NR_preadv2] = ON_DESCRIPTOR,
	[__NR_pwritev2] = ON_DESCRIPTOR,
	[__NR_futex] = ON_FUTEX,
	[__NR_ppoll] = ON_POLL, [__NR_pselect6] = ON_SELECT, [__NR_epoll_pwait] = ON_EPOLL, [__NR_epoll_pwait2] = ON_EPOLL,
	[__NR_wait4] = ON_PID, [__NR_waitid] = ON_TYPED_ID,
	[__NR_openat] = ON_SECOND_PATH, [__NR_openat2] = ON_SECOND_PATH,
// Newer processors lack the calls that others have replaced.
#ifdef __NR_poll
	[__NR_poll] = ON_POLL, [__NR_select] = ON_SELECT, [__NR_epoll_wait] = ON_EPOLL, [__NR_vfork] = ON_NEW_CHILD,
	[__NR_open] = ON_FIRST_PATH, [__NR_creat] = ON_FIRST_PATH,
#endif
};

INLINE enum waits_on waits_on(u64 call)
{
	barrier_var(call);
	return call < sizeof(waits_by_call) ? waits_by_call[call] : ON_NOTHING;
}

enum call_traffic { NO_TRAFFIC, READS, SENDS, CLOSES };

static const u8 traffic_by_call[448] = {
	[__NR_read] = READS, [__NR_readv] = READS, [__NR_accept] = READS, [__NR_recvfrom] = READS,
	[__NR_recvmsg] = READS, [__NR_accept4] = READS, [__NR_recvmmsg] = READS,
	[__NR_write] = SENDS, [__NR_pwrite64] = SENDS, [__NR_writev] = SENDS, [__NR_sendfile] = SENDS,
	[__NR_connect] = SENDS, [__NR_sendto] = SENDS, [__NR_sendmsg] = SENDS, [__NR_fsync] = SENDS,
	[__NR_fdatasync] = SENDS, [__NR_pwritev] = SENDS, [__NR_sendmmsg] = SENDS, [__NR_pwritev2] = SENDS,
	[__NR_close] = CLOSES,
};

INLINE enum call_traffic traffic_of(u64 call)
{
	barrier_var(call);
	return call < sizeof(traffic_by_call) ? traffic_by_call[call] : NO_TRAFFIC;
}

// read and readv are in the kernel's count of a thread's reads. The calls for sockets alone are not.
INLINE bool is_counted_as_read(u64 call)
{
	return call == __NR_read || call == __NR_readv;
}
