// Sleeps in a function that has no frame, so that on arm64 only the link register leads to its caller.
// build: leaf -fno-omit-frame-pointer -momit-leaf-frame-pointer
// build: leaf_no_tables -fno-asynchronous-unwind-tables -fno-unwind-tables -g0
#include "plant.h"
#include <sys/syscall.h>

FRAME static void leaf(struct timespec *length)
{
#ifdef __aarch64__
	register long number __asm__("x8") = SYS_nanosleep, first __asm__("x0") = (long)length, second __asm__("x1") = 0;
	__asm__ volatile("svc #0" : "+r"(first) : "r"(number), "r"(second) : "memory");
#else
	long number = SYS_nanosleep;
	__asm__ volatile("syscall" : "+a"(number) : "D"(length), "S"(0l) : "rcx", "r11", "memory");
#endif
}

// Their frames are alike, so nothing on the stack below main's tells them apart.
#define CALLER(name)                                  \
	FRAME static void name(struct timespec *length) \
	{                                             \
		leaf(length);                         \
		NO_TAIL_CALL();                       \
	}
CALLER(left)
CALLER(right)

int main(void)
{
	struct timespec length = { 0, 5000000 };
	void (*volatile callers[])(struct timespec *) = { left, right, right };
	for (volatile int i = 0; i < 30; i++)
		callers[i % 3](&length);
	return 0;
}
