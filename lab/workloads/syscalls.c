// System calls with known arguments, counts and fates: syscalls CASE [COUNT]
#include "plant.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/wait.h>

static int channel[2];

// With main's callers and getppid, ten frames.
FRAME static void descend(int depth)
{
	depth ? descend(depth - 1) : (void)getppid();
	NO_TAIL_CALL();
}

FRAME static void with_arguments(void)
{
	char data[16];
	int word = 1, file = open("/tmp/../dev/null", O_WRONLY | O_CREAT | O_CLOEXEC, 0640);
	CHECK(write(file, "secret\n", 7) == 7 && close(file) == 0);
	CHECK(open("/no/such\n\x1b", O_RDONLY) < 0);
	CHECK(pipe2(channel, O_NONBLOCK) == 0 && read(channel[0], data, sizeof data) < 0);
	munmap(mmap(NULL, 12288, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 12288);
	struct timespec both = { 0, 1234567 };
	clock_nanosleep(CLOCK_MONOTONIC, 0, &both, &both);
	syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 3);
	struct sockaddr_in inet = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	CHECK(bind(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), (void *)&inet, sizeof inet) == 0);
	struct sockaddr_un local = { AF_UNIX, "/no/such.sock" };
	CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&local, sizeof local) < 0);
	signal(SIGUSR1, SIG_IGN);
	kill(getpid(), SIGUSR1);
	if (fork() == 0)
		_exit(3);
	wait(&word);
}

FRAME static void *feed(void *unused)
{
	prctl(PR_SET_NAME, "feeder");
	for (int i = 0; i < 10; i++) {
		sleep_ms(20);
		getppid();
	}
	CHECK(write(channel[1], "", 1) == 1);
	return NULL;
}

static void ignore(int signal)
{
}

FRAME static void wait_for_feeder(int interrupted)
{
	pthread_t thread;
	char byte;
	CHECK(pipe(channel) == 0 && pthread_create(&thread, NULL, feed, NULL) == 0);
	if (interrupted) {
		sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore, .sa_flags = SA_RESTART }, NULL);
		setitimer(ITIMER_REAL, &(struct itimerval){ .it_value = { 0, 100000 } }, NULL);
	}
	uint64_t before = now_ns();
	CHECK(read(channel[0], &byte, 1) == 1);
	truth("waited_ns", now_ns() - before);
	pthread_join(thread, NULL);
}

FRAME static void touch_pages(int pages)
{
	volatile char *memory = mmap(NULL, pages * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	truth("address", (uintptr_t)memory);
	for (int page = 0; page < pages; page++)
		memory[page * 4096] = 1;
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	await_start();
	if (!strcmp(argv[1], "loop")) {
		long count = atol(argv[2]);
		uint64_t start = now_ns();
		for (long i = 0; i < count; i++)
			descend(4);
		truth("elapsed_ns", now_ns() - start);
		truth("operations", count);
	} else if (!strcmp(argv[1], "arguments")) {
		with_arguments();
	} else if (!strcmp(argv[1], "faults")) {
		touch_pages(10);
#ifdef __x86_64__
	} else if (!strcmp(argv[1], "32-bit")) {
		// 20 is getpid there, and writev here.
		long result;
		__asm__ volatile("int $0x80" : "=a"(result) : "a"(20) : "memory", "r8", "r9", "r10", "r11");
		truth("pid", result);
#endif
	} else {
		wait_for_feeder(!strcmp(argv[1], "restarted"));
	}
	NO_TAIL_CALL();
}
