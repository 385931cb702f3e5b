// Sleeps in places that a program's own unwind tables do not lead out of.
// build: foreign
// build: foreign_debug_frame -fno-asynchronous-unwind-tables -fno-unwind-tables
// build: foreign_no_tables -fno-asynchronous-unwind-tables -fno-unwind-tables -g0
#include "plant.h"
#include <sys/mman.h>
#include <ucontext.h>

FRAME static void inner(void)
{
	sleep_ms(30);
	NO_TAIL_CALL();
}

FRAME static void outer(void)
{
	inner();
	NO_TAIL_CALL();
}

FRAME static void in_coroutine(void)
{
	ucontext_t back, coroutine;
	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){ .ss_sp = malloc(1 << 16), .ss_size = 1 << 16 };
	coroutine.uc_link = &back;
	makecontext(&coroutine, outer, 0);
	swapcontext(&back, &coroutine);
}

FRAME static void through_memfd(void)
{
	static const char code[] = CALLS_SECOND_ARGUMENT;
	char path[64];
	int file = memfd_create("doublemapper", 0);
	CHECK(write(file, code, sizeof code) == sizeof code);
	void *page = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
	snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "wx");
	CHECK(map && fprintf(map, "%lx %zx Shop.Add\n", (long)page, sizeof code) > 0 && !fclose(map));
	truth("pid", getpid());
	((void (*)(long, void (*)(void)))page)(0, outer);
	NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
	if (argc == 1)
		outer();
	else if (!strcmp(argv[1], "coroutine"))
		in_coroutine();
	else
		through_memfd();
	return 0;
}
