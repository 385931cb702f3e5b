// An event loop that takes orders on its standard input, and answers each with an empty line.
//
//   sleep MS   It sleeps in plant_sleep.
//   ask MS     It waits for a helper thread, which sleeps in plant_behind.
//   flush MS   It sleeps in flush_log, the cost that every host has.
//   storm MS   It and the helper pass a byte to and fro for that long.
//
// An empty line ends it.
#include "plant.h"

#include <sys/epoll.h>
#include <sys/prctl.h>

static int question[2], answer[2];

#define SLEEPER(name)                          \
	FRAME static void name(long ms)        \
	{                                      \
		uint64_t start = now_ns();     \
		sleep_ms(ms);                  \
		truth(#name, now_ns() - start); \
	}
SLEEPER(plant_sleep)
SLEEPER(plant_behind)
SLEEPER(flush_log)

FRAME static void *helper(void *unused)
{
	prctl(PR_SET_NAME, "helper");
	for (long ms; read(question[0], &ms, sizeof ms) == sizeof ms;) {
		if (ms)
			plant_behind(ms);
		CHECK(write(answer[1], "", 1) == 1);
	}
	return unused;
}

FRAME static void ask(long ms)
{
	char byte;
	CHECK(write(question[1], &ms, sizeof ms) == sizeof ms && read(answer[0], &byte, 1) == 1);
}

FRAME static void handle(const char *order, long ms)
{
	if (!strcmp(order, "sleep"))
		plant_sleep(ms);
	else if (!strcmp(order, "flush"))
		flush_log(ms);
	else if (!strcmp(order, "ask"))
		ask(ms);
	else
		for (uint64_t end = now_ns() + ms * 1000000; now_ns() < end;)
			ask(0);
	NO_TAIL_CALL();
}

int main(void)
{
	pthread_t thread;
	int poller = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN };
	// On one CPU a storm makes as many switches on a quiet machine as on a busy one.
	stay_on_one_cpu();
	CHECK(!pipe(question) && !pipe(answer) && !epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event));
	CHECK(!pthread_create(&thread, NULL, helper, NULL));
	for (;;) {
		char line[64] = "", order[16];
		long ms;
		CHECK(write(1, "\n", 1) == 1);
		while (epoll_wait(poller, &event, 1, 50) < 1)
			;
		if (read(0, line, sizeof line - 1) < 1 || sscanf(line, "%15s %ld", order, &ms) != 2)
			return 0;
		handle(order, ms);
	}
}
