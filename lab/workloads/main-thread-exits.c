// The main thread exits first, and a worker makes 30 calls of 100 ms. An argument changes the 30.
// With AWAIT set, the worker says that it is ready once the main thread has gone. With a second
// argument it waits for that before its first call.
#include "plant.h"

static pthread_t main_thread;
static long calls = 30;
static int starts_alone;

static int main_thread_is_gone(void)
{
	char state = 0;
	FILE *stat = fopen("/proc/self/stat", "r");
	CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1 && fclose(stat) == 0);
	return state == 'Z';
}

FRAME void rest(void)
{
	usleep(100000);
	NO_TAIL_CALL();
}

FRAME void *worker(void *unused)
{
	if (getenv("AWAIT"))
		CHECK(pthread_join(main_thread, NULL) == 0);
	while (starts_alone && !main_thread_is_gone())
		usleep(20000);
	await_start();
	uint64_t start = now_ns();
	for (long i = 0; i < calls; i++)
		rest();
	truth("rest_ns", now_ns() - start);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	if (argc > 1)
		calls = atol(argv[1]);
	starts_alone = argc > 2;
	main_thread = pthread_self();
	CHECK(pthread_create(&thread, NULL, worker, NULL) == 0);
	pthread_exit(NULL);
}
