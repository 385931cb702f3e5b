// SPDX-License-Identifier: MIT OR GPL-2.0
// Plants delays of a known length in known kernel functions, for holdup's guest tests.
//
// A line written to /proc/holdup_plant runs in the writer. Times are microseconds.
//
//   irqs US              plant_irqs_off() spins with interrupts off
//   irqs2 US             plant_irqs_off_elsewhere() does the same from a second site
//   handler US           plant_in_handler() spins in a timer interrupt, while the writer sleeps
//   preempt US           plant_preempt_off() spins with preemption off
//   spin US              plant_spin() spins with nothing turned off
//   sleep US             plant_sleep() sleeps
//   mutex US, rwsem US   plant_locked() takes a lock, or waits for it, and sleeps with it
//   calls N SPIN SLEEP   plant_outer() N times; each calls plant_spin(SPIN),
//                        plant_sleep(SLEEP) and three times plant_leaf()
//
// Reading the file gives "truth FUNCTION NS" lines: the time that the last write spent in each.
#include <linux/delay.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/proc_fs.h>
#include <linux/rwsem.h>
#include <linux/sched.h>
#include <linux/seq_file.h>
#include <linux/timekeeping.h>
#include <linux/uaccess.h>
#include <linux/version.h>

#define LONGEST_US (120 * USEC_PER_SEC)

static struct {
	u64 irqs_off, irqs_off_elsewhere, in_handler, preempt_off, spin, sleep, outer;
} spent;
static unsigned long leaves;

// This clock is not traceable, so a spin adds nothing to a function trace.
#define now() ktime_get_mono_fast_ns()

static __always_inline u64 burn(unsigned int us)
{
	u64 start = now(), length;

	do
		length = now() - start;
	while (length < (u64)us * NSEC_PER_USEC);
	return length;
}

static __always_inline void burn_with_irqs_off(unsigned int us, u64 *total)
{
	u64 length;

	local_irq_disable();
	length = burn(us);
	local_irq_enable();
	// A pending interrupt arrives one instruction late, which must still be in this function.
	asm volatile("nop; nop" ::: "memory");
	*total += length;
}

static noinline void plant_irqs_off(unsigned int us)
{
	burn_with_irqs_off(us, &spent.irqs_off);
}

static noinline void plant_irqs_off_elsewhere(unsigned int us)
{
	burn_with_irqs_off(us, &spent.irqs_off_elsewhere);
}

static struct hrtimer handler_timer;
static unsigned int handler_us;

static noinline enum hrtimer_restart plant_in_handler(struct hrtimer *timer)
{
	spent.in_handler += burn(handler_us);
	return HRTIMER_NORESTART;
}

static void run_handler(unsigned int us)
{
	handler_us = us;
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
	hrtimer_init(&handler_timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	handler_timer.function = plant_in_handler;
#else
	hrtimer_setup(&handler_timer, plant_in_handler, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
#endif
	hrtimer_start(&handler_timer, ms_to_ktime(5), HRTIMER_MODE_REL_HARD);
	while (hrtimer_active(&handler_timer))
		msleep(10);
}

static noinline void plant_preempt_off(unsigned int us)
{
	preempt_disable();
	spent.preempt_off += burn(us);
	preempt_enable();
}

static noinline void plant_spin(unsigned int us)
{
	spent.spin += burn(us);
}

static noinline void plant_sleep(unsigned int us)
{
	ktime_t length = us * NSEC_PER_USEC;
	u64 start = now();

	set_current_state(TASK_UNINTERRUPTIBLE);
	schedule_hrtimeout(&length, HRTIMER_MODE_REL);
	spent.sleep += now() - start;
}

static DEFINE_MUTEX(planted_mutex);
static DECLARE_RWSEM(planted_rwsem);

// A signal ends the sleep, so that a test need not wait for it.
static noinline void plant_locked(unsigned int us, bool is_mutex)
{
	is_mutex ? mutex_lock(&planted_mutex) : down_write(&planted_rwsem);
	msleep_interruptible(us / USEC_PER_MSEC);
	is_mutex ? mutex_unlock(&planted_mutex) : up_write(&planted_rwsem);
}

static noinline void plant_leaf(void)
{
	WRITE_ONCE(leaves, leaves + 1);
}

static noinline void plant_outer(unsigned int spin_us, unsigned int sleep_us)
{
	u64 start = now();

	plant_spin(spin_us);
	plant_sleep(sleep_us);
	plant_leaf();
	plant_leaf();
	plant_leaf();
	spent.outer += now() - start;
}

static ssize_t plant_write(struct file *file, const char __user *from, size_t size, loff_t *at)
{
	char line[64] = {}, verb[16];
	unsigned int first, spin_us = 0, sleep_us = 0;

	if (size >= sizeof(line) || copy_from_user(line, from, size))
		return -EINVAL;
	if (sscanf(line, "%15s %u %u %u", verb, &first, &spin_us, &sleep_us) < 2)
		return -EINVAL;
	if (first > LONGEST_US || spin_us > LONGEST_US || sleep_us > LONGEST_US)
		return -ERANGE;
	memset(&spent, 0, sizeof(spent));
	if (!strcmp(verb, "irqs"))
		plant_irqs_off(first);
	else if (!strcmp(verb, "irqs2"))
		plant_irqs_off_elsewhere(first);
	else if (!strcmp(verb, "handler"))
		run_handler(first);
	else if (!strcmp(verb, "preempt"))
		plant_preempt_off(first);
	else if (!strcmp(verb, "spin"))
		plant_spin(first);
	else if (!strcmp(verb, "sleep"))
		plant_sleep(first);
	else if (!strcmp(verb, "mutex") || !strcmp(verb, "rwsem"))
		plant_locked(first, verb[0] == 'm');
	else if (!strcmp(verb, "calls"))
		while (first--)
			plant_outer(spin_us, sleep_us);
	else
		return -EINVAL;
	return size;
}

static int truth_show(struct seq_file *out, void *unused)
{
	seq_printf(out, "truth plant_irqs_off %llu\n", spent.irqs_off);
	seq_printf(out, "truth plant_irqs_off_elsewhere %llu\n", spent.irqs_off_elsewhere);
	seq_printf(out, "truth plant_in_handler %llu\n", spent.in_handler);
	seq_printf(out, "truth plant_preempt_off %llu\n", spent.preempt_off);
	seq_printf(out, "truth plant_spin %llu\n", spent.spin);
	seq_printf(out, "truth plant_sleep %llu\n", spent.sleep);
	seq_printf(out, "truth plant_outer %llu\n", spent.outer);
	return 0;
}

static int truth_open(struct inode *inode, struct file *file)
{
	return single_open(file, truth_show, NULL);
}

static const struct proc_ops operations = {
	.proc_open = truth_open,
	.proc_read = seq_read,
	.proc_lseek = seq_lseek,
	.proc_release = single_release,
	.proc_write = plant_write,
};

static int __init load(void)
{
	return proc_create("holdup_plant", 0666, NULL, &operations) ? 0 : -ENOMEM;
}

static void __exit unload(void)
{
	remove_proc_entry("holdup_plant", NULL);
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("Planted delays for holdup's tests");
MODULE_LICENSE("Dual MIT/GPL");
