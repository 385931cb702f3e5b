// Pairs of threads pass a byte through pipes on one CPU, ten frames deep.
// pingpong ROUND_TRIPS [PAIRS [PATH_BITS]]   Each side cycles through 2^PATH_BITS distinct stacks.
// With AWAIT set, it starts when a line arrives on its standard input.
// The second product passes it over loopback TCP. In the third, each thread sleeps briefly instead.
// build: pingpong
// build: pingpong-tcp -DTCP
// build: pingpong-timer -DTIMER
#include "plant.h"

#include <arpa/inet.h>
#include <sys/prctl.h>

#define DEPTH 10

struct side {
	int in, out, serves;
};

static long round_trips, path_bits;

FRAME static void exchange(struct side *side)
{
#ifdef TIMER
	return sleep_us(50);
#endif
	char byte = 0;
	if (side->serves)
		CHECK(write(side->out, &byte, 1) == 1);
	CHECK(read(side->in, &byte, 1) == 1);
	if (!side->serves)
		CHECK(write(side->out, &byte, 1) == 1);
}

FRAME static void descend(struct side *side, int depth, long path)
{
	if (depth == 0) {
		exchange(side);
		NO_TAIL_CALL();
	} else if (path & 1) {
		descend(side, depth - 1, path >> 1);
		__asm__ volatile("nop");
	} else {
		descend(side, depth - 1, path >> 1);
		NO_TAIL_CALL();
	}
}

FRAME static void *play(void *side)
{
	for (long trip = 0; trip < round_trips; trip++)
		descend(side, path_bits > DEPTH - 3 ? path_bits : DEPTH - 3, trip & ((1 << path_bits) - 1));
	return NULL;
}

static void join_ends(int ends[2])
{
#ifdef TCP
	struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t length = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!bind(listener, (void *)&address, length) && !listen(listener, 1) && !getsockname(listener, (void *)&address, &length));
	CHECK(connect(ends[1] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, length) == 0);
	CHECK((ends[0] = accept(listener, NULL, NULL)) >= 0 && close(listener) == 0);
#else
	CHECK(pipe(ends) == 0);
#endif
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	int pairs = argc > 2 ? atoi(argv[2]) : 1;
	round_trips = atol(argv[1]) / pairs;
	path_bits = argc > 3 ? atoi(argv[3]) : 0;
	struct side sides[2 * pairs];
	pthread_t threads[2 * pairs];
	await_start();
	stay_on_one_cpu();
	prctl(PR_SET_TIMERSLACK, 1);
	for (int pair = 0; pair < pairs; pair++) {
		int there[2], back[2];
		join_ends(there);
#ifdef TCP
		back[0] = there[1], back[1] = there[0];
#else
		join_ends(back);
#endif
		sides[2 * pair] = (struct side){ back[0], there[1], 1 };
		sides[2 * pair + 1] = (struct side){ there[0], back[1], 0 };
	}
	uint64_t start = now_ns();
	for (int i = 0; i < 2 * pairs; i++)
		CHECK(pthread_create(&threads[i], NULL, play, &sides[i]) == 0);
	for (int i = 0; i < 2 * pairs; i++)
		pthread_join(threads[i], NULL);
	truth("elapsed_ns", now_ns() - start);
	truth("operations", 2 * round_trips * pairs);
	truth("switches", switches(RUSAGE_SELF));
}
