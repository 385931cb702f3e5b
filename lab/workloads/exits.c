// Functions that end in other ways than by a plain return. Each mode makes N rounds.
//
//   tails N     tail calls: to a library, to an ifunc, to a neighbour and through pointers
//   shapes N    a switch, a cold part, a loop at the entry, and mutual recursion by jumps
//   assembly N  data among code, and first instructions that the kernel would get wrong
//   jumps N     tail calls of landed() under each condition, and through each kind of operand
//   loops N     a call of escape() that is left by longjmp, a loop of none, and then one that returns
//   crash       dies inside fall()
// build: exits
// build: exits-fixed -no-pie -fno-pic -fcf-protection
// build: exits-stripped -rdynamic -s -fno-plt
#include "plant.h"
#include <setjmp.h>
#include <signal.h>

#define NAP_US 2000

static volatile long sink;
static volatile int spins;

// Only called directly, so the instruction behind that call can end it.
static FRAME int called_tail(void)
{
	return usleep(NAP_US);
}

// Called through a pointer, so its jump has to be followed into the library.
FRAME int pointed_tail(void)
{
	return usleep(NAP_US);
}

FRAME size_t ifunc_tail(const char *text)
{
	usleep(NAP_US);
	return strlen(text);
}

FRAME int neighbour(void)
{
	usleep(NAP_US);
	return sink;
}

FRAME int near_tail(void)
{
	return neighbour();
}

static FRAME int called_dispatch(int (*next)(void))
{
	return next();
}

// Neither its caller nor its callee can be known before it runs.
FRAME int pointed_dispatch(int (*next)(void))
{
	return next();
}

static void tails(void)
{
	int (*volatile pointed)(void) = pointed_tail, (*volatile near)(void) = near_tail;
	size_t (*volatile ifunc)(const char *) = ifunc_tail;
	int (*volatile dispatch)(int (*)(void)) = pointed_dispatch;
	sink = called_tail() + pointed() + ifunc("text") + near();
	sink = called_dispatch(neighbour) + dispatch(neighbour);
	// These pass the same exits from the same place on the stack, and must end nothing.
	sink = usleep(NAP_US) + neighbour();
}

FRAME long choose(long which)
{
	switch (which % 7) {
	case 0: return sink + 1;
	case 1: return sink * 3;
	case 2: return sink ^ 9;
	case 3: return sink - 7;
	case 4: return sink << 2;
	case 5: return sink / 5;
	}
	return 0;
}

FRAME __attribute__((cold)) void complain(void)
{
	usleep(NAP_US);
	NO_TAIL_CALL();
}

FRAME long rarely(long which)
{
	if (which % 2) {
		complain();
		sink = which;
	}
	usleep(NAP_US);
	return sink + which;
}

FRAME long is_odd(long n);

FRAME long is_even(long n)
{
	return n ? is_odd(n - 1) : 1;
}

FRAME long is_odd(long n)
{
	return n ? is_even(n - 1) : 0;
}

FRAME long landed(void)
{
	return 1;
}

#define ASSEMBLY(name, code) \
	__asm__(".text; .globl " #name "; .type " #name ", @function; " #name ": " code "; .size " #name ", . - " #name)

long count_down(long n), reads_own_code(void), skips_data(void), starts_locked(volatile int *counter);
#ifdef __aarch64__
#include "exits_arm64.h"
#else
long starts_with_avx(double number);
ASSEMBLY(count_down, "dec %rdi; jg count_down; mov %rdi, %rax; ret");
ASSEMBLY(reads_own_code, "movzbl 1f(%rip), %eax; ret; 1: .byte 0xc3");
ASSEMBLY(skips_data, "jmp 1f; hidden: .byte 0xc3; 1: xor %eax, %eax; ret");
ASSEMBLY(starts_locked, "lock incl (%rdi); ret");
// Its opcode ends as that of a conditional jump does.
ASSEMBLY(starts_with_avx, "vmovq %xmm0, %rax; ret");
extern const volatile unsigned char hidden;

static void assembly(void)
{
	int before = spins;
	starts_locked(&spins);
	CHECK(reads_own_code() == 0xc3 && skips_data() == 0 && hidden == 0xc3 && spins == before + 1);
	CHECK(!__builtin_cpu_supports("avx") || starts_with_avx(2) == 1l << 62);
}

#define CONDITIONS(X) X(o) X(no) X(b) X(ae) X(e) X(ne) X(be) X(a) X(s) X(ns) X(p) X(np) X(l) X(ge) X(le) X(g)
#define JUMPER(when)                   \
	long jumps_##when(long, long); \
	ASSEMBLY(jumps_##when, "cmp %rsi, %rdi; j" #when " landed; xor %eax, %eax; ret");
CONDITIONS(JUMPER)

long (*landings[3])(void) = { NULL, NULL, landed };
long through_index(void *table, long index), through_register(void *target), through_variable(void);
ASSEMBLY(through_index, "jmp *8(%rdi,%rsi,8)");
ASSEMBLY(through_register, "mov %rdi, %r11; jmp *%r11");
ASSEMBLY(through_variable, "jmp *landings+16(%rip)");

static void jumps(void)
{
	static const long values[] = { INT64_MIN, -1, 0, 1 };
#define NAME(when) jumps_##when,
	long (*const jumpers[])(long, long) = { CONDITIONS(NAME) };
	for (int i = 0; i < 16 * 16; i++)
		sink = jumpers[i / 16](values[i % 4], values[i / 4 % 4]);
	long (*volatile by_index)(void *, long) = through_index, (*volatile by_register)(void *) = through_register;
	long (*volatile by_variable)(void) = through_variable;
	CHECK(by_index(landings, 1) && by_register(landed) && by_variable());
}

// The loop is entered at its test. The large frame keeps a stale return address from being overwritten.
ASSEMBLY(repeat, "push %rbx; sub $4096, %rsp; mov %rdi, %rbx; jmp 2f; 1: call escape; dec %rbx;"
		 "2: test %rbx, %rbx; jg 1b; add $4096, %rsp; pop %rbx; ret");
#endif

static jmp_buf landing;

FRAME void escape(void)
{
	if (sink)
		longjmp(landing, 1);
}

void repeat(long count);

static FRAME void loops(void)
{
	sink = 1;
	if (!setjmp(landing))
		repeat(1);
	sink = 0;
	repeat(0);
	repeat(1);
	NO_TAIL_CALL();
}

FRAME void fall(void)
{
	struct rlimit no_core = { 0, 0 };
	setrlimit(RLIMIT_CORE, &no_core);
	raise(SIGSEGV);
	NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
	const char *mode = argv[1];
	long rounds = argc > 2 ? atol(argv[2]) : 1;
	await_start();
	uint64_t start = now_ns();
	for (long i = 0; i < rounds; i++)
		if (!strcmp(mode, "tails"))
			tails();
		else if (!strcmp(mode, "shapes"))
			CHECK((choose(i), rarely(i), count_down(5) == 0 && is_even(40)));
		else if (!strcmp(mode, "assembly"))
			assembly();
		else if (!strcmp(mode, "jumps"))
			jumps();
		else if (!strcmp(mode, "loops"))
			loops();
		else
			fall();
	truth("elapsed_ns", now_ns() - start);
	return 0;
}
