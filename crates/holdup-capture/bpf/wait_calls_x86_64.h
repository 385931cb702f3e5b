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
	// read, write; ioctl, pread64, pwrite64, readv, writev
	[0 ... 1] = ON_DESCRIPTOR, [16 ... 20] = ON_DESCRIPTOR,
	// connect, accept, sendto, recvfrom, sendmsg, recvmsg
	[42 ... 47] = ON_DESCRIPTOR,
	// fcntl, flock, fsync, fdatasync; ftruncate; readahead; getdents64; fadvise64
	[72 ... 75] = ON_DESCRIPTOR, [77] = ON_DESCRIPTOR, [187] = ON_DESCRIPTOR, [217] = ON_DESCRIPTOR, [221] = ON_DESCRIPTOR,
	// sync_file_range, fallocate, accept4; preadv, pwritev; recvmmsg
	[277] = ON_DESCRIPTOR, [285] = ON_DESCRIPTOR, [288] = ON_DESCRIPTOR, [295 ... 296] = ON_DESCRIPTOR, [299] = ON_DESCRIPTOR,
	// syncfs, sendmmsg; preadv2, pwritev2
	[306 ... 307] = ON_DESCRIPTOR, [327 ... 328] = ON_DESCRIPTOR,
	[202] = ON_FUTEX,
	// poll, ppoll; select, pselect6; epoll_wait, epoll_pwait, epoll_pwait2
	[7] = ON_POLL, [271] = ON_POLL, [23] = ON_SELECT, [270] = ON_SELECT, [232] = ON_EPOLL, [281] = ON_EPOLL, [441] = ON_EPOLL,
	// wait4, waitid, vfork
	[61] = ON_PID, [247] = ON_TYPED_ID, [58] = ON_NEW_CHILD,
	// open, creat; openat, openat2
	[2] = ON_FIRST_PATH, [85] = ON_FIRST_PATH, [257] = ON_SECOND_PATH, [437] = ON_SECOND_PATH,
};

INLINE enum waits_on waits_on(u64 call)
{
	barrier_var(call);
	return call < sizeof(waits_by_call) ? waits_by_call[call] : ON_NOTHING;
}

enum call_traffic { NO_TRAFFIC, READS, SENDS, CLOSES };

static const u8 traffic_by_call[448] = {
	// read, readv, accept, recvfrom, recvmsg, accept4, recvmmsg
	[0] = READS, [19] = READS, [43] = READS, [45] = READS, [47] = READS, [288] = READS, [299] = READS,
	// write, pwrite64, writev, sendfile, connect, sendto, sendmsg; fsync, fdatasync; pwritev, sendmmsg, pwritev2
	[1] = SENDS, [18] = SENDS, [20] = SENDS, [40] = SENDS, [42] = SENDS, [44] = SENDS, [46] = SENDS,
	[74 ... 75] = SENDS, [296] = SENDS, [307] = SENDS, [328] = SENDS,
	[3] = CLOSES,
};

INLINE enum call_traffic traffic_of(u64 call)
{
	barrier_var(call);
	return call < sizeof(traffic_by_call) ? traffic_by_call[call] : NO_TRAFFIC;
}

// read and readv are in the kernel's count of a thread's reads. The calls for sockets alone are not.
INLINE bool is_counted_as_read(u64 call)
{
	return call == 0 || call == 19;
}
