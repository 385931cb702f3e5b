// Programs that unwind or switch their stacks inside a function. Each checks its own result.
//
//   throw     serve() 20 times, through relay(), which jumps to it; every fifth call throws
//   cancel    a thread is cancelled inside wait_forever(), and cleans up
//   fibers    100 fibers take turns, and each returns from io_wait() 3 times
//   migrate   a fiber enters io_wait() on one thread and returns from it on another
//   signal    a handler calls in_handler() on a signal stack that lies above interrupted()'s
// A function that is exported is timed at its own exits, and most others behind their calls.
// build: unwinding
// build: unwinding-exported -rdynamic
#include "plant.h"
#include <signal.h>
#include <stdexcept>
#include <ucontext.h>

enum { FIBERS = 100, TURNS = 3, STACK_SIZE = 64 << 10, NAP_US = 2000 };

static ucontext_t scheduler, fibers[FIBERS];
static int current, turns[FIBERS], cleaned, handled;

extern "C" {
FRAME void serve(int request)
{
	usleep(NAP_US);
	if (request % 5 == 4)
		throw std::runtime_error("a bad request");
}

FRAME void relay(int request)
{
	serve(request);
}

FRAME void wait_forever(void)
{
	while (!cleaned)
		pause();
}

FRAME void io_wait(void)
{
	swapcontext(&fibers[current], &scheduler);
	NO_TAIL_CALL();
}

FRAME void in_handler(void)
{
	usleep(NAP_US);
	handled++;
}

FRAME void interrupted(void)
{
	raise(SIGUSR1);
	NO_TAIL_CALL();
}
}

static void throwing(void)
{
	int caught = 0;
	for (int request = 0; request < 20; request++)
		try {
			relay(request);
		} catch (const std::exception &) {
			caught++;
		}
	CHECK(caught == 4);
	// The last call was left before this, and must not seem to last through it.
	sleep_ms(300);
}

static void in_thread(void *(*start)(void *), void *argument, bool is_cancelled = false)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, start, argument) == 0);
	CHECK(!is_cancelled || pthread_cancel(thread) == 0);
	CHECK(pthread_join(thread, NULL) == 0);
}

static void *cancelled(void *)
{
	// The unwinder is what runs this.
	struct Guard {
		~Guard() { cleaned++; }
	} guard;
	wait_forever();
	return NULL;
}

static void fiber(int own)
{
	for (;;) {
		io_wait();
		turns[own]++;
	}
}

static void *take_turn(void *)
{
	swapcontext(&scheduler, &fibers[current]);
	return NULL;
}

static void run_fibers(int count, bool migrates)
{
	for (int i = 0; i < count; i++) {
		getcontext(&fibers[i]);
		fibers[i].uc_stack = { malloc(STACK_SIZE), 0, STACK_SIZE };
		makecontext(&fibers[i], (void (*)(void))fiber, 1, i);
	}
	for (int turn = 0; turn <= TURNS; turn++) {
		for (current = 0; current < count; current++)
			if (migrates && turn % 2)
				in_thread(take_turn, NULL);
			else
				take_turn(NULL);
		usleep(NAP_US);
	}
	for (int i = 0; i < count; i++)
		CHECK(turns[i] == TURNS);
}

static void *signalled(void *memory)
{
	stack_t stack = { memory, 0, STACK_SIZE };
	struct sigaction action = {};
	action.sa_handler = [](int) { in_handler(); NO_TAIL_CALL(); };
	action.sa_flags = SA_ONSTACK;
	CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGUSR1, &action, NULL) == 0);
	interrupted();
	CHECK(handled == 1);
	return NULL;
}

int main(int, char **argv)
{
	char above_all_threads[STACK_SIZE];
	await_start();
	if (!strcmp(argv[1], "throw"))
		throwing();
	else if (!strcmp(argv[1], "cancel")) {
		in_thread(cancelled, NULL, true);
		CHECK(cleaned == 1);
	} else if (!strcmp(argv[1], "signal"))
		in_thread(signalled, above_all_threads);
	else if (!strcmp(argv[1], "migrate"))
		run_fibers(1, true);
	else
		run_fibers(FIBERS, false);
	return 0;
}
