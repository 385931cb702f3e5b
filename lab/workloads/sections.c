// Plants kernel sections through the guests' module: sections [-w] ORDER COUNT [ORDER COUNT]...
//
// It idles first, because a timer can be lost while a CPU sleeps. With -w, a real-time thread on the
// same CPU wakes every 2 ms, so that each section holds it up.
#include "plant.h"

#include <fcntl.h>

static void *wake_often(void *unused)
{
	struct sched_param priority = { .sched_priority = 80 };
	CHECK(pthread_setschedparam(pthread_self(), SCHED_FIFO, &priority) == 0);
	pthread_setname_np(pthread_self(), "urgent");
	for (;;)
		sleep_ms(2);
	return unused;
}

// The module's own measure of the section that it has just planted.
static uint64_t planted_ns(int module)
{
	char report[512] = { 0 };
	CHECK(pread(module, report, sizeof report - 1, 0) > 0);
	uint64_t sum = 0;
	for (char *line = strtok(report, "\n"); line; line = strtok(NULL, "\n"))
		sum += strtoull(strrchr(line, ' '), NULL, 10);
	return sum;
}

int main(int argc, char **argv)
{
	int module = open("/proc/holdup_plant", O_RDWR), next = 1;
	CHECK(module >= 0 && argc > 2);
	stay_on_one_cpu();
	sleep_ms(600);
	if (!strcmp(argv[next], "-w")) {
		pthread_t thread;
		CHECK(pthread_create(&thread, NULL, wake_often, NULL) == 0);
		next++;
	}
	uint64_t longest = 0;
	for (; next + 1 < argc; next += 2) {
		for (int left = atoi(argv[next + 1]); left > 0; left--) {
			sleep_ms(20);
			CHECK(write(module, argv[next], strlen(argv[next])) > 0);
			uint64_t length = planted_ns(module);
			longest = length > longest ? length : longest;
		}
	}
	truth("longest", longest);
	return 0;
}
