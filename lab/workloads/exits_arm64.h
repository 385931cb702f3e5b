// The assembly functions of exits.c, on arm64.
ASSEMBLY(count_down, "subs x0, x0, #1; b.gt count_down; ret");
ASSEMBLY(reads_own_code, "adr x0, 1f; ldrb w0, [x0]; ret; 1: .word 0xd65f03c0");
ASSEMBLY(skips_data, "b 1f; hidden: .word 0xd65f03c0; 1: mov x0, #0; ret");
ASSEMBLY(starts_locked, "1: ldxr w1, [x0]; add w1, w1, #1; stxr w2, w1, [x0]; cbnz w2, 1b; ret");
// The linker gives a local label a wrong slot in the global offset table.
extern const volatile unsigned char hidden __attribute__((visibility("hidden")));

static void assembly(void)
{
	int before = spins;
	starts_locked(&spins);
	CHECK(reads_own_code() == 0xc0 && skips_data() == 0 && hidden == 0xc0 && spins == before + 1);
}

// Each may jump to `landed`. They start with a landing pad, as they are called through pointers.
#define CONDITIONS(X) X(eq) X(ne) X(hs) X(lo) X(mi) X(pl) X(vs) X(vc) X(hi) X(ls) X(ge) X(lt) X(gt) X(le)
#define JUMPER(name, jump)             \
	long jumps_##name(long, long); \
	ASSEMBLY(jumps_##name, "hint #34; cmp x0, x1; " jump " landed; mov x0, #0; ret");
#define ON_FLAGS(when) JUMPER(when, "b." #when)
CONDITIONS(ON_FLAGS)
JUMPER(cbz, "cbz w0,")
JUMPER(tbnz, "tbnz x0, #63,")

long through_register(void *target);
ASSEMBLY(through_register, "hint #34; mov x16, x0; br x16");

static void jumps(void)
{
	static const long values[] = { INT64_MIN, -1, 0, 1 };
#define NAME(when) jumps_##when,
	long (*const jumpers[])(long, long) = { CONDITIONS(NAME) jumps_cbz, jumps_tbnz };
	for (int i = 0; i < 16 * 16; i++)
		sink = jumpers[i / 16](values[i % 4], values[i / 4 % 4]);
	long (*volatile by_register)(void *) = through_register;
	CHECK(by_register(landed));
}

ASSEMBLY(repeat, "stp x19, x30, [sp, #-16]!; mov x19, x0; b 2f; 1: bl escape; sub x19, x19, #1;"
		 "2: cmp x19, #0; b.gt 1b; ldp x19, x30, [sp], #16; ret");
