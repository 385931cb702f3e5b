// Three threads whose waits cross the edges of a trace. One waits throughout, one until a line
// arrives on the standard input, and one from then on. The main thread ends at the end of the input.
#include "plant.h"
#include <sys/prctl.h>

static int release[2];

FRAME static void *throughout(void *unused)
{
	prctl(PR_SET_NAME, "throughout");
	pause();
	return NULL;
}

FRAME static void *past_the_end(void *unused)
{
	prctl(PR_SET_NAME, "past_the_end");
	pause();
	return NULL;
}

FRAME static void *before_the_start(void *unused)
{
	char byte;
	prctl(PR_SET_NAME, "before_start");
	CHECK(read(release[0], &byte, 1) == 1);
	return NULL;
}

int main(void)
{
	pthread_t thread;
	char byte;
	CHECK(pipe(release) == 0);
	pthread_create(&thread, NULL, throughout, NULL);
	pthread_create(&thread, NULL, before_the_start, NULL);
	sleep_ms(100);
	await_start();
	sleep_ms(200);
	CHECK(write(release[1], "", 1) == 1);
	pthread_join(thread, NULL);
	pthread_create(&thread, NULL, past_the_end, NULL);
	sleep_ms(200);
	CHECK(write(1, "\n", 1) == 1);
	return read(0, &byte, 1);
}
