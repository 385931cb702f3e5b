// Never stops doing something new, so that a tracer's tables grow unless it bounds them.
//   novelty stacks PER_SECOND SECONDS DEPTH: each stack spells its number in calls of zero() and one()
//   novelty executables COUNT SECONDS FOLDER: runs copies of itself, each with a build id of its own
#include "plant.h"
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define RUNS_OF_EACH 4

static void sleep_until(uint64_t ns)
{
	struct timespec time = { ns / 1000000000, ns % 1000000000 };
	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static uint64_t number, due;
static void zero(uint64_t bits, int depth), one(uint64_t bits, int depth);

// The lowest bit is outermost. The failing call shows the number to whoever traces system calls.
// A macro, since an inlined function would be a frame too.
#define spell(bits, depth)                                               \
	do {                                                             \
		if (depth == 0) {                                        \
			lseek(-1, number, SEEK_SET);                     \
			sleep_until(due);                                \
		} else {                                                 \
			(bits & 1 ? one : zero)(bits >> 1, depth - 1);   \
		}                                                        \
		NO_TAIL_CALL();                                          \
	} while (0)

FRAME static void zero(uint64_t bits, int depth)
{
	spell(bits, depth);
}

FRAME static void one(uint64_t bits, int depth)
{
	spell(bits, depth);
}

static void new_stacks(uint64_t rate, uint64_t seconds, int depth)
{
	uint64_t start = now_ns();
	for (uint64_t next = 1; next <= rate * seconds; next++) {
		// An old stack comes between the new ones, for the tracer to remember.
		number = due = 0;
		spell(number, 1);
		number = next;
		due = start + next * 1000000000 / rate;
		spell(number, depth);
	}
	truth("stacks", rate * seconds);
}

FRAME static void in_a_copy(void)
{
	sleep_ms(2);
	NO_TAIL_CALL();
}

static void new_executables(uint32_t count, uint64_t seconds, const char *folder)
{
	static const char note[] = { 3, 0, 0, 0, 'G', 'N', 'U', 0 };
	struct stat file;
	int self = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	CHECK(fstat(self, &file) == 0);
	char path[4096], *image = malloc(file.st_size);
	CHECK(read(self, image, file.st_size) == file.st_size);
	char *build_id = memmem(image, file.st_size, note, sizeof note);
	CHECK(build_id);
	uint64_t start = now_ns(), step = seconds * 1000000000 / count / RUNS_OF_EACH;
	for (uint32_t copy = 0; copy < count; copy++) {
		memcpy(build_id + sizeof note, &copy, sizeof copy);
		snprintf(path, sizeof path, "%s/copy-%u", folder, copy);
		int out = open(path, O_WRONLY | O_CREAT | O_EXCL, 0755);
		CHECK(write(out, image, file.st_size) == file.st_size && close(out) == 0);
		for (int run = 1, status; run <= RUNS_OF_EACH; run++) {
			if (fork() == 0)
				_exit(execl(path, "copy", NULL));
			CHECK(wait(&status) > 0 && status == 0);
			sleep_until(start + (copy * RUNS_OF_EACH + run) * step);
		}
		CHECK(unlink(path) == 0);
	}
	truth("executables", count);
}

int main(int argc, char **argv)
{
	CHECK(argc == 1 || argc == 5);
	if (argc == 1)
		in_a_copy();
	else if (!strcmp(argv[1], "stacks"))
		new_stacks(atol(argv[2]), atol(argv[3]), atoi(argv[4]));
	else
		new_executables(atol(argv[2]), atol(argv[3]), argv[4]);
	NO_TAIL_CALL();
}
