// Waits with a known length and a known waker: waits CASE
#include "loopback.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/prctl.h>

#define ROUNDS 5
#define ROUND_MS 100

static int channel[2];
static volatile int done;

static pthread_t start(void *(*function)(void *), const void *argument)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, function, (void *)argument) == 0);
	return thread;
}

static int is_loopback;

FRAME static void give_byte(void)
{
	CHECK(write(channel[1], "", 1) == 1);
}

FRAME static void *producer(void *unused)
{
	prctl(PR_SET_NAME, "producer");
	for (int round = 0; round < ROUNDS; round++) {
		sleep_ms(ROUND_MS);
		if (is_loopback)
			send_directly(give_byte);
		else
			give_byte();
	}
	return NULL;
}

FRAME static void take_byte(void)
{
	char byte;
	uint64_t before = now_ns();
	CHECK(read(channel[0], &byte, 1) == 1);
	truth("waited_ns", now_ns() - before);
}

FRAME static void consume(void)
{
	pthread_t thread = start(producer, NULL);
	for (int round = 0; round < ROUNDS; round++)
		take_byte();
	pthread_join(thread, NULL);
}

static void connect_over_loopback(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	channel[1] = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
	CHECK(getsockname(listener, (void *)&address, &size) == 0 && connect(channel[1], (void *)&address, size) == 0);
	channel[0] = accept(listener, NULL, NULL);
	is_loopback = 1;
}

FRAME static void nap(long ms)
{
	uint64_t before = now_ns();
	sleep_ms(ms);
	truth("slept_ns", now_ns() - before);
}

FRAME static void until_done(void)
{
	while (!done)
		now_ns();
}

FRAME static void *spin(void *unused)
{
	prctl(PR_SET_NAME, "spinner");
	uint64_t before = off_cpu_ns();
	until_done();
	truth("off_cpu_ns", off_cpu_ns() - before);
	return NULL;
}

FRAME static void *named_nap(void *name)
{
	prctl(PR_SET_NAME, name);
	nap(20);
	return NULL;
}

FRAME static void *hop_between_cpus(void *unused)
{
	prctl(PR_SET_NAME, "hopper");
	for (int round = 0; round < ROUNDS; round++)
		nap(ROUND_MS);
	done = 1;
	return NULL;
}

FRAME static void sync_file(const char *path)
{
	static char block[1 << 16];
	int file = open(path, O_WRONLY | O_CREAT, 0600);
	for (int round = 0; round < 20; round++)
		CHECK(write(file, block, sizeof block) == sizeof block && fsync(file) == 0);
	// An emulated disk can finish a small request before the thread has gone to sleep.
	static char large[1 << 23] __attribute__((aligned(4096)));
	CHECK(pwrite(file, large, sizeof large, 0) == sizeof large && fsync(file) == 0);
	file = open(path, O_RDONLY | O_DIRECT);
	for (int round = 0; round < 20; round++)
		CHECK(pread(file, large, sizeof large, 0) == sizeof large);
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	await_start();
	if (!strcmp(argv[1], "pipe")) {
		CHECK(pipe(channel) == 0);
		consume();
	} else if (!strcmp(argv[1], "loopback")) {
		connect_over_loopback();
		consume();
	} else if (!strcmp(argv[1], "spinners")) {
		stay_on_one_cpu();
		pthread_t threads[] = { start(spin, NULL), start(spin, NULL) };
		for (int round = 0; round < 5 * ROUNDS; round++)
			nap(ROUND_MS / 5);
		done = 1;
		pthread_join(threads[0], NULL);
		pthread_join(threads[1], NULL);
	} else if (!strcmp(argv[1], "migrate")) {
		pthread_t thread = start(hop_between_cpus, NULL);
		for (int turn = 0; !done; turn++) {
			cpu_set_t cpus = {};
			CPU_SET(turn % 2, &cpus);
			pthread_setaffinity_np(thread, sizeof cpus, &cpus);
			sleep_ms(ROUND_MS * 7 / 10);
		}
		pthread_join(thread, NULL);
	} else if (!strcmp(argv[1], "bustle")) {
		uint64_t before = now_ns();
		for (int i = 0; i < 1500; i++)
			sleep_ms(1);
		truth("elapsed_ns", now_ns() - before);
	} else if (!strcmp(argv[1], "names")) {
		const char *names[] = { "a\x95z", "two\nlines", "semi;colon", "\x1b[31mred", "</script>", "x-1 [002]", "y-", "# hash 1" };
		for (int i = 0; i < sizeof names / sizeof *names; i++)
			pthread_join(start(named_nap, names[i]), NULL);
	} else if (!strcmp(argv[1], "short-lived")) {
		for (int i = 0; i < 1000; i++) {
			static char names[1000][16];
			static pthread_t threads[50];
			snprintf(names[i], sizeof names[i], "brief-%d", i);
			if (i >= 50)
				pthread_join(threads[i % 50], NULL);
			threads[i % 50] = start(named_nap, names[i]);
		}
		sleep_ms(500);
	} else {
		CHECK(!strcmp(argv[1], "fsync") && argc > 2);
		sync_file(argv[2]);
	}
	NO_TAIL_CALL();
}
