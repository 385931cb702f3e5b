// A server that writes a title over its arguments before each wait, as PostgreSQL does.
#include "plant.h"

static char *title;

FRAME static void work_as(const char *text, long ms)
{
	// The last title is longer than the arguments, and runs into the environment.
	strcpy(title, text);
	sleep_ms(ms);
	NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
	title = argv[0];
	size_t length = argv[argc - 1] + strlen(argv[argc - 1]) - title;
	char long_title[200];
	CHECK(length + 20 < sizeof(long_title));
	await_start();
	memset(title, 0, length);
	work_as("db: idle", 100);
	snprintf(long_title, sizeof(long_title), "db: %-*s.", (int)length, "idle in transaction");
	work_as(long_title, 300);
	work_as("db: done", 1);
}
