// Calls with known counts and times, for the function profiler.
//
//   work N      work() N times; each calls burn() for 5 ms of CPU time and nap() for 15 ms
//   recurse N   descend() N deep, which naps at the bottom
//   jump N      N calls of leap() that longjmp out, then N of tiny() inside land()
//   tail N      N calls of hop(), which jumps to tiny()
//   threads N   N calls of tiny() in each of three threads and a child process
//   stuck       tiny() once, then hang() for ever
//   callers     nap() from quick() and from slow(), inside outer()
//   loop        work() until killed
//   hits N      tiny() N times
//   pushes N    pusher() N times
//   renamed     a function that the compiler clones, and one that it inlines
// A function that is exported is timed at its own exits, and most others behind their calls.
// build: calls
// build: calls-exported -rdynamic
#include "plant.h"
#include <setjmp.h>
#include <sys/wait.h>

static volatile long sink;
static jmp_buf landing;

FRAME void burn(void)
{
	burn_ms(5);
}

FRAME void nap(long ms)
{
	sleep_ms(ms);
	NO_TAIL_CALL();
}

FRAME void work(void)
{
	burn();
	nap(15);
	NO_TAIL_CALL();
}

FRAME void tiny(void)
{
	sink = sink + 1;
}

// Starts with a push, which the kernel emulates. Most other instructions it single-steps.
FRAME void pusher(void)
{
#ifdef __x86_64__
	__asm__ volatile("" ::: "rbx");
#endif
}

FRAME void descend(long depth)
{
	if (depth > 1)
		descend(depth - 1);
	else
		sleep_ms(50);
	NO_TAIL_CALL();
}

FRAME void leap(void)
{
	longjmp(landing, 1);
}

FRAME void land(long count)
{
	for (volatile long i = 0; i < count; i = i + 1)
		if (!setjmp(landing))
			leap();
	for (long i = 0; i < count; i++)
		tiny();
	NO_TAIL_CALL();
}

FRAME void hop(void)
{
	tiny();
}

FRAME void hang(void)
{
	for (;;)
		pause();
}

FRAME void quick(void)
{
	nap(1);
	NO_TAIL_CALL();
}

FRAME void slow(void)
{
	nap(200);
	NO_TAIL_CALL();
}

FRAME void outer(void)
{
	for (int i = 0; i < 5; i++)
		quick();
	slow();
	quick();
	NO_TAIL_CALL();
}

static __attribute__((noinline)) void cloned(long unused, long step)
{
	sink = sink + step;
}

INLINE void vanished(void)
{
	sink = sink * 3;
}

FRAME void host(long n)
{
	cloned(n, 2);
	vanished();
	cloned(n + 1, 2);
}

static void *call_tiny(void *count)
{
	for (long i = 0; i < (long)count; i++)
		tiny();
	return NULL;
}

static void spread(long count)
{
	pthread_t threads[2];
	pid_t child = fork();
	if (child == 0) {
		// Leaves a tracer time to notice this process.
		sleep_ms(300);
		call_tiny((void *)count);
		_exit(0);
	}
	for (int i = 0; i < 2; i++)
		CHECK(pthread_create(&threads[i], NULL, call_tiny, (void *)count) == 0);
	call_tiny((void *)count);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	waitpid(child, NULL, 0);
}

int main(int argc, char **argv)
{
	const char *mode = argv[1];
	long count = argc > 2 ? atol(argv[2]) : 1;
	await_start();
	uint64_t start = now_ns(), cpu = clock_ns(CLOCK_THREAD_CPUTIME_ID);

	if (!strcmp(mode, "work") || !strcmp(mode, "loop"))
		for (long i = 0; i < count || !strcmp(mode, "loop"); i++)
			work();
	else if (!strcmp(mode, "recurse"))
		descend(count);
	else if (!strcmp(mode, "jump"))
		land(count);
	else if (!strcmp(mode, "tail"))
		for (long i = 0; i < count; i++)
			hop();
	else if (!strcmp(mode, "threads"))
		spread(count);
	else if (!strcmp(mode, "stuck"))
		tiny(), hang();
	else if (!strcmp(mode, "callers"))
		outer();
	else if (!strcmp(mode, "hits"))
		call_tiny((void *)count);
	else if (!strcmp(mode, "pushes"))
		for (long i = 0; i < count; i++)
			pusher();
	else if (!strcmp(mode, "renamed"))
		host(count);
	else
		return 98;
	truth("cpu_ns", clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu);
	truth("elapsed_ns", now_ns() - start);
	truth("operations", count);
	return 0;
}
