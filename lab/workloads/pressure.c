// Runs into the kernel's limits.
// pressure spin MS | touch MEGABYTES | write FILE MEGABYTES | fault FILE PAGES | scan FILE MEGABYTES | compact MS
#include "plant.h"
#include <fcntl.h>
#include <sys/mman.h>

#define MEGABYTE (1 << 20)

static char block[MEGABYTE];

FRAME static void touch_pages(volatile char *memory, long size, int writes)
{
	for (long at = 0; at < size; at += 4096)
		if (writes)
			memory[at] = 1;
		else
			(void)memory[at];
}

FRAME static void write_file(int file, long megabytes)
{
	while (megabytes--)
		CHECK(write(file, block, MEGABYTE) == MEGABYTE);
}

int main(int argc, char **argv)
{
	CHECK(argc > 2);
	long amount = atol(argv[argc - 1]);
	int file = argc > 3 ? open(argv[2], O_RDWR | O_CREAT, 0600) : -1;
	if (!strcmp(argv[1], "spin")) {
		burn_ms(amount);
	} else if (!strcmp(argv[1], "touch")) {
		touch_pages(mmap(NULL, amount * MEGABYTE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), amount * MEGABYTE, 1);
	} else if (!strcmp(argv[1], "write")) {
		write_file(file, amount);
	} else if (!strcmp(argv[1], "fault")) {
		CHECK(fsync(file) == 0 && posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0);
		char *memory = mmap(NULL, amount * 4096, PROT_READ, MAP_SHARED, file, 0);
		CHECK(memory != MAP_FAILED && madvise(memory, amount * 4096, MADV_RANDOM) == 0);
		touch_pages(memory, amount * 4096, 0);
	} else if (!strcmp(argv[1], "scan")) {
		// A hole fills the page cache without any I/O.
		CHECK(ftruncate(file, amount * MEGABYTE) == 0);
		for (long at = 0; at < amount * MEGABYTE; at += 4096)
			CHECK(pread(file, block, 1, at) == 1);
	} else {
		int control = open("/proc/sys/vm/compact_memory", O_WRONLY);
		for (uint64_t end = now_ns() + amount * 1000000; now_ns() < end;)
			CHECK(pwrite(control, "1", 1, 0) == 1);
	}
}
