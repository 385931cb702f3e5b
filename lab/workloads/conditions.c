// Waits on a condition variable, with a known thread behind the signal.
// conditions sliced    The main thread waits in slices of 100 ms for real_cause.
// conditions two       Another waiter is signalled first, by a thread that runs other_cause.
// conditions flusher   The main thread wakes every 50 ms to write, until real_cause is over.
#include "plant.h"
#include <fcntl.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ready = PTHREAD_COND_INITIALIZER;
static int signals;

static void give_signal(void)
{
	pthread_mutex_lock(&mutex);
	signals++;
	pthread_mutex_unlock(&mutex);
	pthread_cond_signal(&ready);
}

FRAME static void *real_cause(void *unused)
{
	sleep_ms(640);
	give_signal();
	return unused;
}

FRAME static void *other_cause(void *unused)
{
	sleep_ms(480);
	give_signal();
	return unused;
}

// A signal goes to whoever has waited longest.
static void *wait_once(void *unused)
{
	pthread_mutex_lock(&mutex);
	pthread_cond_wait(&ready, &mutex);
	pthread_mutex_unlock(&mutex);
	return unused;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	pthread_t thread;
	if (!strcmp(argv[1], "two")) {
		pthread_create(&thread, NULL, wait_once, NULL);
		sleep_ms(50);
		pthread_create(&thread, NULL, other_cause, NULL);
		pthread_create(&thread, NULL, real_cause, NULL);
		return wait_once(NULL) != NULL;
	}
	int flushes = !strcmp(argv[1], "flusher"), log = open("/dev/null", O_WRONLY);
	pthread_create(&thread, NULL, real_cause, NULL);
	pthread_mutex_lock(&mutex);
	while (!signals) {
		uint64_t until = clock_ns(CLOCK_REALTIME) + (flushes ? 50000000 : 100000000);
		pthread_cond_timedwait(&ready, &mutex, &(struct timespec){ until / 1000000000, until % 1000000000 });
		CHECK(!flushes || write(log, "", 1) == 1);
	}
}
