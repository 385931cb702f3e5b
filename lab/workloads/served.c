// A server with a cost that every request pays and a rare one, and a client of it in another process.
//
//   served loop|pool tcp|unix   Two connections. A rare request holds up the other's, which waits in the queue.
//   served calls tcp|unix       Each pair of system calls in turn. The reply ends only with its second part.
//   served pipelined tcp        The client sends again before the reply.
//   served crossing tcp         The client sends again after the write, but before it has all of the reply.
//   served mute tcp             The last request gets no reply.
//   served curt tcp|unix        The server closes the last request's connection in place of a reply.
//   served reset tcp            The client resets the last request's connection before a reply.
//   served spliced tcp          Every request is spliced from its socket, and the last gets no reply.
//   served ring tcp             The server also submits to an io_uring.
#include "plant.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>

#define ROUNDS 40
#define RARE_MS 400
#define WAYS 5
// More than the client's buffer holds, and less than the server's.
#define LONG_REPLY 32768

static const char *mode;
static int jobs[2];

static int is(const char *wanted)
{
	return !strcmp(mode, wanted);
}

FRAME void common_cost(void)
{
	sleep_ms(8);
	NO_TAIL_CALL();
}

FRAME void rare_cost(void)
{
	sleep_ms(RARE_MS);
	NO_TAIL_CALL();
}

FRAME void handle(int fd, char request)
{
	common_cost();
	if (request == 'R')
		rare_cost();
	static char reply[LONG_REPLY];
	if (request != 'M')
		CHECK(write(fd, reply, is("crossing") ? LONG_REPLY : 1) > 0);
}

static void *worker(void *unused)
{
	for (int job[2]; read(jobs[0], job, sizeof job) == sizeof job;)
		handle(job[0], job[1]);
	return NULL;
}

// A new ring's first entry is all zeros, which asks for nothing.
static void submit_nothing(void)
{
	struct io_uring_params layout = {};
	int ring = syscall(SYS_io_uring_setup, 1, &layout);
	char *queue = mmap(NULL, layout.sq_off.tail + 4, PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
	if (queue != MAP_FAILED)
		*(unsigned *)(queue + layout.sq_off.tail) = 1;
	syscall(SYS_io_uring_enter, ring, 1, 0, 0, NULL, 0);
}

static ssize_t take_request(int fd, char *request)
{
	if (!is("spliced"))
		return read(fd, request, 1);
	return splice(fd, NULL, jobs[1], NULL, 1, 0) == 1 ? read(jobs[0], request, 1) : 0;
}

static void serve_in_a_loop(int listener)
{
	int epoll = epoll_create1(0), open = 2;
	for (int i = 0; i < open; i++) {
		struct epoll_event event = { EPOLLIN, { .fd = accept(listener, NULL, NULL) } };
		CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, event.data.fd, &event) == 0);
	}
	pthread_t thread;
	CHECK(pipe(jobs) == 0 && (!is("pool") || pthread_create(&thread, NULL, worker, NULL) == 0));
	if (is("ring"))
		submit_nothing();
	for (struct epoll_event event; open && epoll_wait(epoll, &event, 1, -1) == 1;) {
		char request;
		if (take_request(event.data.fd, &request) != 1 || request == 'C')
			open -= close(event.data.fd) == 0;
		else if (is("pool"))
			CHECK(write(jobs[1], (int[]){ event.data.fd, request }, 2 * sizeof(int)) > 0);
		else
			handle(event.data.fd, request);
	}
}

static void serve_with_every_call(int listener)
{
	int fd = accept(listener, NULL, NULL), file = memfd_create("reply", 0), through[2];
	char byte;
	struct iovec part = { &byte, 1 };
	struct mmsghdr message = { { .msg_iov = &part, .msg_iovlen = 1 } };
	CHECK(write(file, "!", 1) == 1 && pipe(through) == 0);
	for (int round = 0; round < ROUNDS; round++) {
		int way = round % WAYS;
		CHECK((way == 0 ? readv(fd, &part, 1) : way == 1 ? recvmsg(fd, &message.msg_hdr, 0) :
		       way == 2 ? recvmmsg(fd, &message, 1, 0, NULL) : way == 3 ? recv(fd, &byte, 1, 0) :
				  splice(fd, NULL, through[1], NULL, 1, 0)) == 1);
		CHECK(write(fd, "!", 1) == 1);
		common_cost();
		CHECK((way == 0 ? writev(fd, &part, 1) : way == 1 ? sendmsg(fd, &message.msg_hdr, 0) :
		       way == 2 ? sendmmsg(fd, &message, 1, 0) : way == 3 ? sendfile(fd, file, &(off_t){ 0 }, 1) :
				  splice(through[0], NULL, fd, NULL, 1, 0)) == 1);
	}
}

static uint64_t ask(int fd, char request)
{
	uint64_t now = now_ns();
	CHECK(write(fd, &request, 1) == 1);
	return now;
}

static void hear(int fd)
{
	CHECK(read(fd, &(char){ 0 }, 1) == 1);
}

static void cross_replies(int fd)
{
	static char reply[LONG_REPLY];
	ask(fd, 'c');
	for (int round = 0; round < ROUNDS / 4; round++) {
		hear(fd);
		sleep_ms(2);
		if (round + 1 < ROUNDS / 4)
			ask(fd, 'c');
		CHECK(recv(fd, reply, LONG_REPLY - 1, MSG_WAITALL) == LONG_REPLY - 1);
	}
}

static void be_a_client(struct sockaddr *address, socklen_t size)
{
	int fds[2];
	for (int i = 0; i < (is("calls") ? 1 : 2); i++) {
		fds[i] = socket(address->sa_family, SOCK_STREAM, 0);
		setsockopt(fds[i], SOL_SOCKET, SO_RCVBUF, &(int){ LONG_REPLY / 8 }, sizeof(int));
		CHECK(connect(fds[i], address, size) == 0);
		setsockopt(fds[i], IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	}
	if (is("crossing"))
		return cross_replies(fds[0]);
	for (int round = 0; round < ROUNDS; round++) {
		int is_rare = round == ROUNDS / 2 && (is("loop") || is("pool"));
		uint64_t asked = ask(fds[0], is_rare ? 'R' : 'c');
		if (is_rare) {
			sleep_ms(RARE_MS / 4);
			uint64_t queued = ask(fds[1], 'c');
			hear(fds[0]);
			truth("rare", now_ns() - asked);
			hear(fds[1]);
			truth("queued", now_ns() - queued);
			continue;
		}
		if (is("pipelined"))
			ask(fds[0], 'c');
		hear(fds[0]);
		if (is("pipelined") || is("calls"))
			hear(fds[0]);
	}
	truth("requests", ROUNDS + (is("loop") || is("pool")));
	if (is("curt")) {
		ask(fds[1], 'C');
		CHECK(read(fds[1], &(char){ 0 }, 1) == 0);
	}
	if (is("reset")) {
		ask(fds[1], 'M');
		sleep_ms(RARE_MS / 4);
		CHECK(setsockopt(fds[1], SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger)) == 0);
	}
	if (is("mute") || is("spliced")) {
		// holdup needs a moment to attach its hook on splices.
		sleep_ms(is("spliced") ? 1000 : 0);
		ask(fds[1], 'M');
		CHECK(write(1, "\n", 1) == 1);
		hear(fds[1]);
	}
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	mode = argv[1];
	struct sockaddr_in tcp = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_un local = { AF_UNIX };
	int is_unix = !strcmp(argv[2], "unix");
	socklen_t size = is_unix ? 3 + sprintf(local.sun_path + 1, "served-%d", getpid()) : sizeof tcp;
	struct sockaddr *address = is_unix ? (struct sockaddr *)&local : (struct sockaddr *)&tcp;
	int listener = socket(address->sa_family, SOCK_STREAM, 0);
	setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	setsockopt(listener, SOL_SOCKET, SO_SNDBUF, &(int){ 4 * LONG_REPLY }, sizeof(int));
	CHECK(bind(listener, address, size) == 0 && listen(listener, 8) == 0 && getsockname(listener, address, &size) == 0);
	truth("port", ntohs(tcp.sin_port));
	if (fork() == 0) {
		be_a_client(address, size);
		return 0;
	}
	if (is("calls"))
		serve_with_every_call(listener);
	else
		serve_in_a_loop(listener);
	int status;
	CHECK(wait(&status) > 0 && status == 0);
}
