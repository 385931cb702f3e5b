// A thread on each CPU passes a byte to the next one, round and round, so their reads end in a known order.
// relay ROUNDS   The threads are called runner-0, runner-1 and so on. There are at least two.
#include "plant.h"

#define MAX_RUNNERS 16

static int pipes[MAX_RUNNERS][2], cpus[MAX_RUNNERS], runners, rounds;

FRAME static void take_baton(long runner)
{
	char baton;
	CHECK(read(pipes[runner][0], &baton, 1) == 1);
}

FRAME static void pass_baton(long runner)
{
	CHECK(write(pipes[runner][1], "", 1) == 1);
}

FRAME static void *run(void *argument)
{
	long runner = (long)argument;
	char name[16];
	snprintf(name, sizeof(name), "runner-%d", (unsigned char)runner);
	CHECK(pthread_setname_np(pthread_self(), name) == 0);
	cpu_set_t own;
	CPU_ZERO(&own);
	CPU_SET(cpus[runner], &own);
	CHECK(sched_setaffinity(0, sizeof(own), &own) == 0);
	for (int round = 0; round < rounds; round++) {
		take_baton(runner);
		pass_baton((runner + 1) % runners);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	rounds = atoi(argv[1]);
	cpu_set_t allowed;
	CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
	for (int cpu = 0; cpu < CPU_SETSIZE && runners < MAX_RUNNERS; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus[runners++] = cpu;
	if (runners == 1)
		cpus[runners++] = cpus[0];
	pthread_t threads[MAX_RUNNERS];
	for (int runner = 0; runner < runners; runner++)
		CHECK(pipe(pipes[runner]) == 0);
	for (long runner = 0; runner < runners; runner++)
		CHECK(pthread_create(&threads[runner], NULL, run, (void *)runner) == 0);
	pass_baton(0);
	for (int runner = 0; runner < runners; runner++)
		pthread_join(threads[runner], NULL);
	truth("runners", runners);
}
