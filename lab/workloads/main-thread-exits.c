// The main thread exits first, and a worker makes 30 calls of 100 ms. An argument changes the 30.
// With AWAIT set, the worker says that it is ready once the main thread has gone.
#include "plant.h"

static pthread_t main_thread;
static long calls = 30;

FRAME void rest(void)
{
	usleep(100000);
	NO_TAIL_CALL();
}

FRAME void *worker(void *unused)
{
	if (getenv("AWAIT"))
		CHECK(pthread_join(main_thread, NULL) == 0);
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
	main_thread = pthread_self();
	CHECK(pthread_create(&thread, NULL, worker, NULL) == 0);
	pthread_exit(NULL);
}
