// Many stacks at once that look new and are not.
// bursts threads COUNT   Starts threads that each sleep once, at the same place, and stay.
// bursts crowd COUNT     The same, before it says that it is ready. They sleep until it ends.
// bursts jit COUNT       Sleeps under a 20 KB frame, with a call to mprotect before each sleep.
// Its frames have no fixed size, so unwinding them reads frame pointers, which differ from thread to thread.
#include "plant.h"

#include <alloca.h>
#include <sys/mman.h>

static pthread_barrier_t started, ended;

FRAME static void nap(long microseconds, int room)
{
	volatile char *unknown = alloca(room);
	unknown[0] = 0;
	sleep_us(microseconds);
	NO_TAIL_CALL();
}

FRAME static void *visit(void *unused)
{
	volatile char *unknown = alloca((long)unused + 64);
	unknown[0] = 0;
	nap(1000, 32);
	pthread_barrier_wait(&started);
	pthread_barrier_wait(&ended);
	return NULL;
}

FRAME static void compile(int rounds)
{
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	while (rounds--) {
		code[0] = rounds;
		CHECK(mprotect(code, 4096, PROT_READ | PROT_EXEC) == 0);
		nap(1, 20000);
		CHECK(mprotect(code, 4096, PROT_READ | PROT_WRITE) == 0);
	}
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	int count = atoi(argv[2]);
	if (!strcmp(argv[1], "jit")) {
		compile(count);
		return 0;
	}
	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 64 << 10);
	pthread_barrier_init(&started, NULL, count + 1);
	pthread_barrier_init(&ended, NULL, count + 1);
	while (count--)
		CHECK(pthread_create(&thread, &small, visit, NULL) == 0);
	pthread_barrier_wait(&started);
	if (!strcmp(argv[1], "crowd"))
		await_start();
}
