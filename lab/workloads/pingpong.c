// Pairs of threads pass a byte through pipes on one CPU, ten frames deep.
// pingpong ROUND_TRIPS [PAIRS [PATH_BITS]]   Each side cycles through 2^PATH_BITS distinct stacks.
// With AWAIT set, it starts when a line arrives on its standard input.
#include "plant.h"

#define DEPTH 10

struct side {
	int in, out, serves;
};

static long round_trips, path_bits;

FRAME static void exchange(struct side *side)
{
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
	for (int pair = 0; pair < pairs; pair++) {
		int there[2], back[2];
		CHECK(pipe(there) == 0 && pipe(back) == 0);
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
