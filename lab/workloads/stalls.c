// Waits with a known root cause. The first argument picks one; `truth planted` is its time.
#include "loopback.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define ROUNDS 5

static int first[2], second[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define TIMED(key, work)                        \
	do {                                    \
		uint64_t began = now_ns();      \
		work;                           \
		truth(key, now_ns() - began);   \
	} while (0)

INLINE void take(int from)
{
	CHECK(read(from, &(char){ 0 }, 1) == 1);
}

INLINE void give(int to)
{
	CHECK(write(to, "x", 1) == 1);
}

struct start {
	const char *name;
	void (*work)(void);
};

static void *named(void *argument)
{
	struct start *start = argument;
	prctl(PR_SET_NAME, start->name);
	start->work();
	free(start);
	return NULL;
}

static pthread_t spawn(const char *name, void (*work)(void))
{
	pthread_t thread;
	struct start *start = malloc(sizeof(*start));
	*start = (struct start){ name, work };
	CHECK(pthread_create(&thread, NULL, named, start) == 0);
	return thread;
}

FRAME void nap(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		TIMED("planted", sleep_ms(80));
		give(first[1]);
	}
}

FRAME void relay(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		take(first[0]);
		give(second[1]);
	}
}

FRAME void doze(void)
{
	for (;;)
		sleep_ms(30);
}

FRAME void await_answers(void)
{
	for (int round = 0; round < ROUNDS; round++)
		take(second[0]);
}

FRAME void chain(const char *sleeper)
{
	spawn("bystander", doze);
	spawn("middle", relay);
	spawn(sleeper, nap);
	await_answers();
	NO_TAIL_CALL();
}

// A busy machine stretches the wall time, so the truth is the CPU time.
#define BURNER(name, key, ms)                                             \
	FRAME void name(void)                                             \
	{                                                                 \
		uint64_t began = clock_ns(CLOCK_THREAD_CPUTIME_ID);       \
		burn_ms(ms);                                              \
		truth(key, clock_ns(CLOCK_THREAD_CPUTIME_ID) - began);    \
	}

BURNER(rebuild_index, "planted", 300)
BURNER(slow_query, "planted", 60)

FRAME void hold_and_burn(void)
{
	pthread_mutex_lock(&lock);
	give(first[1]);
	// On one CPU, the main thread needs a turn to reach the lock.
	sleep_ms(20);
	rebuild_index();
	pthread_mutex_unlock(&lock);
}

FRAME void look_up(void)
{
	pthread_mutex_lock(&lock);
	pthread_mutex_unlock(&lock);
	NO_TAIL_CALL();
}

FRAME void first_turn(void)
{
	pthread_mutex_lock(&lock);
	give(first[1]);
	TIMED("first", sleep_ms(300));
	pthread_mutex_unlock(&lock);
}

// It queues before the main thread does, so the lock passes through it.
FRAME void second_turn(void)
{
	give(first[1]);
	pthread_mutex_lock(&lock);
	TIMED("second", sleep_ms(150));
	pthread_mutex_unlock(&lock);
}

FRAME void holders(void)
{
	spawn("first", first_turn);
	take(first[0]);
	spawn("second", second_turn);
	take(first[0]);
	sleep_ms(30);
	TIMED("planted", look_up());
}

FRAME void spin(void)
{
	for (;;)
		burn_ms(1000);
}

// The hog is another process. The victim yields to it, so that it waits far longer than it runs.
FRAME void hog(void)
{
	stay_on_one_cpu();
	pid_t child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		prctl(PR_SET_NAME, "hog");
		spin();
	}
	clockid_t hogs_clock;
	CHECK(clock_getcpuclockid(child, &hogs_clock) == 0);
	CHECK(nice(10) != -1);
	while (clock_ns(hogs_clock) < 400000000)
		sched_yield();
	truth("planted", clock_ns(hogs_clock));
	kill(child, SIGKILL);
}

FRAME void commit(const char *path)
{
	static char block[1 << 16];
	int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
	uint64_t waited = 0;
	while (waited < 500000000) {
		CHECK(pwrite(file, block, sizeof(block), 0) == sizeof(block));
		uint64_t began = now_ns(), used = clock_ns(CLOCK_THREAD_CPUTIME_ID);
		CHECK(fsync(file) == 0);
		waited += now_ns() - began - (clock_ns(CLOCK_THREAD_CPUTIME_ID) - used);
	}
	truth("planted", waited);
}

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
}

static int listen_anywhere(int *port)
{
	struct sockaddr_in address = loopback(0);
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(bind(listener, (void *)&address, sizeof(address)) == 0 && listen(listener, 1) == 0);
	CHECK(getsockname(listener, (void *)&address, &(socklen_t){ sizeof(address) }) == 0);
	*port = ntohs(address.sin_port);
	return listener;
}

FRAME void serve(int listener)
{
	prctl(PR_SET_NAME, "server");
	int client = accept(listener, NULL, NULL);
	for (int round = 0; round < ROUNDS; round++) {
		take(client);
		slow_query();
		await_direct_delivery();
		give(client);
	}
}

FRAME void ask(int port)
{
	struct sockaddr_in address = loopback(port);
	int server = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(connect(server, (void *)&address, sizeof(address)) == 0);
	for (int round = 0; round < ROUNDS; round++) {
		await_direct_delivery();
		give(server);
		take(server);
	}
}

FRAME void flush_log(void)
{
	TIMED("planted", sleep_ms(200));
}

FRAME void handle_request(int number)
{
	if (number == 40)
		flush_log();
	else
		sleep_us(500);
	NO_TAIL_CALL();
}

FRAME void work(void)
{
	for (int number; read(first[0], &number, sizeof(number)) > 0;)
		handle_request(number);
}

// Four workers that are mostly idle, and one slow request among many.
FRAME void pool(int requests)
{
	for (int worker = 0; worker < 4; worker++)
		spawn("worker", work);
	for (int number = 0; number < requests; number++) {
		CHECK(write(first[1], &number, sizeof(number)) > 0);
		sleep_ms(10);
	}
}

FRAME void never_returns(void)
{
	pthread_mutex_lock(&lock);
	give(second[1]);
	take(first[0]);
}

int main(int count, char **words)
{
	const char *mode = words[1], *argument = count > 2 ? words[2] : NULL;
	int port;
	CHECK(count > 1 && pipe(first) == 0 && pipe(second) == 0);
	await_start();
	if (!strcmp(mode, "chain")) {
		chain(argument ?: "sleeper");
	} else if (!strcmp(mode, "mutex")) {
		spawn("holder", hold_and_burn);
		take(first[0]);
		look_up();
	} else if (!strcmp(mode, "holders")) {
		holders();
	} else if (!strcmp(mode, "hog")) {
		hog();
	} else if (!strcmp(mode, "fsync")) {
		commit(argument);
	} else if (!strcmp(mode, "loopback")) {
		int listener = listen_anywhere(&port);
		if (!fork()) {
			serve(listener);
			return 0;
		}
		ask(port);
	} else if (!strcmp(mode, "server")) {
		int listener = listen_anywhere(&port);
		dprintf(1, "%d\n", port);
		serve(listener);
		// It was there before the trace, so its mappings can be read only while it lives.
		pause();
	} else if (!strcmp(mode, "client")) {
		ask(atoi(argument));
	} else if (!strcmp(mode, "pool")) {
		pool(argument ? atoi(argument) : 80);
	} else {
		CHECK(!strcmp(mode, "hang"));
		spawn("holder", never_returns);
		take(second[0]);
		dprintf(1, "ready\n");
		look_up();
	}
	truth("own_cpu", clock_ns(CLOCK_THREAD_CPUTIME_ID));
	return 0;
}
