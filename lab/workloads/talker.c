// Two programs that are not position-independent talk through FIFOs from threads of their own.
// talker IN OUT
// build: talker_a -no-pie -DSPEAK=speak_a -DLISTEN=listen_a -DSPEAKS_FIRST=1
// build: talker_b -no-pie -DSPEAK=speak_b -DLISTEN=listen_b -DSPEAKS_FIRST=0
#include "plant.h"
#include <fcntl.h>

FRAME static void SPEAK(int out)
{
	sleep_ms(30);
	CHECK(write(out, "", 1) == 1);
}

FRAME static void LISTEN(int in)
{
	char byte;
	CHECK(read(in, &byte, 1) == 1);
}

FRAME static void *talk(void *arguments)
{
	char **paths = arguments;
	int in = open(paths[0], O_RDWR), out = open(paths[1], O_RDWR);
	for (int turn = 0; turn < 10; turn++)
		turn % 2 != SPEAKS_FIRST ? SPEAK(out) : LISTEN(in);
	// A FIFO forgets what is in it when its last user goes.
	sleep_ms(200);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	CHECK(argc == 3);
	await_start();
	CHECK(pthread_create(&thread, NULL, talk, argv + 1) == 0);
	pthread_join(thread, NULL);
}
