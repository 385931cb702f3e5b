// Processes and threads that come and go for SECONDS, each sleeping once in a function of its own: churn SECONDS
#include "plant.h"
#include <sys/mman.h>
#include <sys/wait.h>

static uint64_t *sleeps;

// On a busy machine the timer can expire first, so the sleeps that really happened are counted.
FRAME static void *counted_sleep(void *unused)
{
	struct rusage before, after;
	getrusage(RUSAGE_THREAD, &before);
	sleep_ms(2);
	getrusage(RUSAGE_THREAD, &after);
	__sync_fetch_and_add(sleeps, after.ru_nvcsw > before.ru_nvcsw);
	return NULL;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	sleeps = mmap(NULL, sizeof *sleeps, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	for (uint64_t end = now_ns() + atol(argv[1]) * 1000000000; now_ns() < end;) {
		if (fork() == 0) {
			pthread_t threads[4];
			for (int i = 0; i < 4; i++)
				CHECK(pthread_create(&threads[i], NULL, counted_sleep, NULL) == 0);
			for (int i = 0; i < 4; i++)
				pthread_join(threads[i], NULL);
			execlp("true", "true", NULL);
			_exit(1);
		}
		wait(NULL);
		sleep_ms(10);
	}
	truth("sleeps", *sleeps);
}
