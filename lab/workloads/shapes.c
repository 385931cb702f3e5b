// Sleeps at the bottom of stacks that are hard to unwind, or easy to confuse: shapes CASE [ARGUMENT]...
// The twin has the same code at the same addresses under another name.
// build: shapes -no-pie -DWHO=first_program
// build: shapes_twin -no-pie -DWHO=other_program
// build: shapes_static -static -DWHO=first_program -DNO_DLOPEN
// build: shapes_anonymous -Wl,--build-id=none -DWHO=first_program
#include "plant.h"
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/wait.h>

// Often enough for the later ones to be remembered, and long enough to sleep under emulation.
#define REPEATS 20
#define SHORT_US 3000

FRAME static void rest(long us)
{
	sleep_us(us);
	NO_TAIL_CALL();
}

FRAME static void deep(int frames, int bytes)
{
	volatile char *room = alloca(bytes);
	room[0] = 0;
	frames > 1 ? deep(frames - 1, bytes) : rest(SHORT_US);
	room[0] = 1;
}

FRAME static void fixed_size(int frames)
{
	volatile char room[400];
	room[0] = 0;
	frames > 1 ? fixed_size(frames - 1) : rest(SHORT_US);
	room[0] = room[0] + 1;
}

#define CALLER(name, body)               \
	FRAME static void name(long argument) \
	{                                \
		body;                    \
		NO_TAIL_CALL();          \
	}

CALLER(left, rest(argument))
CALLER(right, rest(argument))
CALLER(WHO, rest(argument))
// Equal in total size, so the stack pointer is the same, but with return addresses in other slots.
CALLER(small_inner, volatile char *room = alloca(argument); room[0] = 0; rest(SHORT_US))
CALLER(large_outer, volatile char *room = alloca(1024 - argument); room[0] = 0; small_inner(argument))
CALLER(raises, raise(argument))

FRAME static void handler(int signal)
{
	rest(SHORT_US);
	NO_TAIL_CALL();
}

FRAME static void fork_in_path(long path, int depth)
{
	if (depth == 0) {
		uint64_t before = switches(RUSAGE_THREAD);
		while (switches(RUSAGE_THREAD) == before)
			rest(40);
	} else if (path & 1) {
		fork_in_path(path >> 1, depth - 1);
		__asm__ volatile("nop");
	} else {
		fork_in_path(path >> 1, depth - 1);
		NO_TAIL_CALL();
	}
}

FRAME static void in_library(const char *path, int times)
{
#ifndef NO_DLOPEN
	void *library = dlopen(path, RTLD_NOW);
	CHECK(library);
	void (*plugin_sleep)(long) = dlsym(library, "plugin_sleep");
	truth(path, (uintptr_t)plugin_sleep);
	while (times--)
		plugin_sleep(SHORT_US);
	dlclose(library);
#endif
}

FRAME static void through_generated_code(long map_size, int map_comes_late)
{
	static const char code[] = CALLS_SECOND_ARGUMENT;
	char path[64];
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, sizeof code);
	CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
	if (map_comes_late) {
		((void (*)(long, void (*)(long)))page)(SHORT_US, rest);
		sleep_ms(700);
	}
	snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
	dprintf(open(path, O_WRONLY | O_CREAT | O_EXCL, 0644), "%lx %zx jitted method\n", (long)page, sizeof code);
	CHECK(!map_size || truncate(path, map_size) == 0);
	truth("pid", getpid());
	if (!map_comes_late)
		((void (*)(long, void (*)(long)))page)(SHORT_US, rest);
	NO_TAIL_CALL();
}

INLINE void inlined_helper(void)
{
	rest(SHORT_US);
	truth("line", __LINE__ - 1);
}

static void catch_signals(void)
{
	stack_t alternate = { .ss_sp = malloc(1 << 16), .ss_size = 1 << 16 };
	CHECK(sigaltstack(&alternate, NULL) == 0);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler }, NULL);
	sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK }, NULL);
}

#ifdef __x86_64__
// Flips the trap flag. The compiler's builtins for this leave the pushed word out of the unwind table.
#define TOGGLE_STEPPING() \
	__asm__ volatile("pushf; .cfi_adjust_cfa_offset 8; xorq $0x100, (%%rsp); popf; .cfi_adjust_cfa_offset -8" ::: "memory")

// Sleeps after each instruction of the C runtime's stubs, which have no unwind tables.
FRAME static void step_through_stubs(void)
{
	extern void _init(void), _fini(void), (*__init_array_start[])(void), (*__fini_array_start[])(void);
	sigaction(SIGTRAP, &(struct sigaction){ .sa_handler = handler }, NULL);
	TOGGLE_STEPPING();
	_init();
	__init_array_start[0]();
	__fini_array_start[0]();
	_fini();
	TOGGLE_STEPPING();
}
#endif

// Runs both programs in turn without address randomisation, optionally all under one pid.
static void run_twins(char **programs, int same_pid)
{
	CHECK(personality(ADDR_NO_RANDOMIZE) != -1);
	for (int turn = 0; turn < 4; turn++) {
		if (same_pid)
			CHECK(dprintf(open("/proc/sys/kernel/ns_last_pid", O_WRONLY), "99") > 0);
		pid_t child = fork();
		if (child == 0)
			execl(programs[turn % 2], "shapes", "who", NULL);
		truth("child", child);
		wait(NULL);
	}
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	const char *which = argv[1];
	await_start();
	catch_signals();
	if (!strcmp(which, "fixed")) {
		fixed_size(atoi(argv[2]));
	} else if (!strcmp(which, "deep")) {
		deep(atoi(argv[2]), atoi(argv[3]));
	} else if (!strcmp(which, "confusable")) {
		for (int i = 0; i < REPEATS; i++) {
			left(SHORT_US);
			right(SHORT_US);
			large_outer(16 << i % 4);
			raises(SIGUSR1);
			raises(SIGUSR2);
		}
	} else if (!strcmp(which, "paths")) {
		uint64_t before = off_cpu_ns();
		for (long path = 0; path < atol(argv[2]); path++)
			fork_in_path(path, 16);
		truth("off_cpu_ns", off_cpu_ns() - before);
	} else if (!strcmp(which, "libraries")) {
		for (int i = 3; i < argc; i++)
			in_library(argv[i], atoi(argv[2]));
	} else if (!strcmp(which, "jit")) {
		through_generated_code(argc > 2 ? atol(argv[2]) : 0, 0);
	} else if (!strcmp(which, "late-jit")) {
		through_generated_code(0, 1);
	} else if (!strcmp(which, "unload")) {
		// It lives on without the library while the command runs.
		in_library(argv[2], REPEATS);
		CHECK(system(argv[3]) == 0);
#ifdef __x86_64__
	} else if (!strcmp(which, "stubs")) {
		step_through_stubs();
#endif
	} else if (!strcmp(which, "inlined")) {
		inlined_helper();
	} else if (!strcmp(which, "twins") || !strcmp(which, "twins-one-pid")) {
		run_twins(argv + 2, which[5]);
	} else {
		// With more arguments, goes on to become the next program, at the same addresses.
		CHECK(!strcmp(which, "who"));
		for (int i = 0; i < REPEATS; i++)
			WHO(SHORT_US);
		if (argc > 2)
			execl(argv[2], "shapes", "who", NULL);
	}
	NO_TAIL_CALL();
}
