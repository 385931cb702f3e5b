// What workloads use to plant a known answer and to report the truth.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

// A function that stays a frame under its own name.
#define FRAME __attribute__((noipa))
// Put after a last call, so that it does not become a jump.
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")
#define INLINE static inline __attribute__((always_inline))

// Machine code that makes a frame record and calls its second argument.
#ifdef __aarch64__
#define CALLS_SECOND_ARGUMENT "\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\x20\x00\x3f\xd6\xfd\x7b\xc1\xa8\xc0\x03\x5f\xd6"
#else
#define CALLS_SECOND_ARGUMENT "\x55\x48\x89\xe5\xff\xd6\x5d\xc3"
#endif

#define CHECK(condition)            \
	do {                        \
		if (!(condition)) { \
			perror(#condition); \
			exit(99);   \
		}                   \
	} while (0)

INLINE uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

INLINE uint64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

INLINE void sleep_us(long us)
{
	struct timespec length = { us / 1000000, us % 1000000 * 1000 };
	nanosleep(&length, NULL);
}

INLINE void sleep_ms(long ms)
{
	sleep_us(ms * 1000);
}

// Uses this much CPU time, however busy the machine is.
INLINE void burn_ms(long ms)
{
	uint64_t end = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000;
	while (clock_ns(CLOCK_THREAD_CPUTIME_ID) < end)
		for (volatile int i = 0; i < 20000; i = i + 1)
			;
}

// Keeps this thread, and those that it starts, on the CPU that it is on.
INLINE void stay_on_one_cpu(void)
{
	cpu_set_t cpus;
	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
}

// Tests compare with what the workload measured itself, so a busy machine cannot fail them.
INLINE void truth(const char *key, uint64_t value)
{
	fprintf(stderr, "truth %s %llu\n", key, (unsigned long long)value);
}

// For tools that attach with -p. With AWAIT set, says that it is ready and waits for a line.
INLINE void await_start(void)
{
	char line;
	if (getenv("AWAIT"))
		CHECK(write(1, "\n", 1) == 1 && read(0, &line, 1) == 1);
}

INLINE uint64_t switches(int who)
{
	struct rusage usage;
	getrusage((__rusage_who_t)who, &usage);
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

// The time that this thread has not been on a CPU, from an arbitrary start.
INLINE uint64_t off_cpu_ns(void)
{
	return now_ns() - clock_ns(CLOCK_THREAD_CPUTIME_ID);
}
