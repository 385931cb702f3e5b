// A second thread sleeps for 100 ms and then calls exec, which ends the main thread and takes its id.
// It becomes `sleep 0.3`, or the command in the arguments.
#include "plant.h"

FRAME void rest(void)
{
	usleep(100000);
	NO_TAIL_CALL();
}

FRAME void *replace_program(void *command)
{
	await_start();
	rest();
	CHECK(execvp(*(char **)command, command) == 0);
	return NULL;
}

int main(int argc, char **argv)
{
	static char *nap[] = { "sleep", "0.3", NULL };
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, replace_program, argc > 1 ? argv + 1 : nap) == 0);
	pause();
}
