// Hangs in a chosen way, or only seems to. It prints a line as its threads head for where they will stay.
// build: hangs
// build: hangs-static -static
#include "plant.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define IDLE_THREADS 20

static pthread_mutex_t first, second, third, quiet;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER, once = PTHREAD_COND_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_barrier_t together;
static char plenty[1 << 24];
static const char *variant = "";

static int is(const char *name)
{
	return !strcmp(variant, name);
}

static pthread_t start(const char *name, void *(*run)(void *), void *argument)
{
	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 64 << 10);
	CHECK(pthread_create(&thread, &small, run, argument) == 0);
	pthread_setname_np(thread, name);
	return thread;
}

// Returns in the child, which ends with its parent, and gives 0 there.
static pid_t fork_as(const char *name)
{
	pid_t child = fork();
	if (child == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		prctl(PR_SET_NAME, name);
	}
	return child;
}

static void ready(void)
{
	CHECK(write(1, "\n", 1) == 1);
}

FRAME static void doze(void)
{
	for (;;)
		sleep(3600);
}

FRAME static void take(pthread_mutex_t *mutex)
{
	struct timespec later = { time(NULL) + 3600 };
	CHECK((is("timed") && mutex == &first ? pthread_mutex_timedlock(mutex, &later) : pthread_mutex_lock(mutex)) == 0);
}

static void make(pthread_mutex_t *mutex, int is_shared)
{
	pthread_mutexattr_t kind;
	pthread_mutexattr_init(&kind);
	pthread_mutexattr_setpshared(&kind, is_shared);
	// With "mixed", each of the three is of another type.
	if (is("mixed"))
		pthread_mutexattr_settype(&kind, mutex == &first ? PTHREAD_MUTEX_RECURSIVE : mutex == &second ? PTHREAD_MUTEX_ERRORCHECK : PTHREAD_MUTEX_ADAPTIVE_NP);
	if (is("robust"))
		pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
	// The kernel refuses to close a cycle that is all PI.
	if (is("inherit") && mutex != &third)
		pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
	if (is("ceiling")) {
		pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_PROTECT);
		pthread_mutexattr_setprioceiling(&kind, 2);
	}
	CHECK(pthread_mutex_init(mutex, &kind) == 0);
}

FRAME static void *await_work(void *unused)
{
	pthread_mutex_lock(&quiet);
	for (;;)
		pthread_cond_wait(&never, &quiet);
	return NULL;
}

FRAME static void *cross(void *pair)
{
	pthread_mutex_t **mutexes = pair;
	take(mutexes[0]);
	pthread_barrier_wait(&together);
	take(mutexes[1]);
	return NULL;
}

FRAME static void *queue_up(void *unused)
{
	take(&first);
	return NULL;
}

FRAME static void cycle(int idle, int queued)
{
	static pthread_mutex_t *pairs[3][2] = { { &first, &second }, { &second, &third }, { &third, &first } };
	if (is("ceiling"))
		CHECK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }) == 0);
	make(&first, 0), make(&second, 0), make(&third, 0);
	while (idle--)
		start("idle", await_work, NULL);
	pthread_barrier_init(&together, NULL, 4);
	pthread_t alpha = start("alpha", cross, pairs[0]);
	start("beta", cross, pairs[1]);
	start("gamma", cross, pairs[2]);
	pthread_barrier_wait(&together);
	while (queued--)
		start("queued", queue_up, NULL);
	ready();
	pthread_join(alpha, NULL);
}

// Takes a lock, and then does what the variant says.
FRAME static void *hold(void *unused)
{
	if (is("writer") || is("reader"))
		is("writer") ? pthread_rwlock_wrlock(&table) : pthread_rwlock_rdlock(&table);
	else
		take(&first);
	pthread_barrier_wait(&together);
	while (is("spins"))
		NO_TAIL_CALL();
	if (!is("exits"))
		doze();
	return NULL;
}

FRAME static void *read_table(void *unused)
{
	pthread_rwlock_rdlock(&table);
	return NULL;
}

FRAME static void *write_table(void *unused)
{
	pthread_rwlock_wrlock(&table);
	return NULL;
}

FRAME static void held(void)
{
	pthread_barrier_init(&together, NULL, 2);
	pthread_t holder = start("holder", hold, NULL);
	pthread_barrier_wait(&together);
	if (is("exits"))
		pthread_join(holder, NULL);
	pid_t child = is("forks") ? fork_as("child") : 0;
	if (child)
		waitpid(child, NULL, 0);
	if (is("writer")) {
		start("other", read_table, NULL);
		start("other", write_table, NULL);
	}
	ready();
	is("writer") || is("reader") ? write_table(NULL) : queue_up(NULL);
}

// It is signalled, and then cannot get its mutex back.
FRAME static void *signal_and_keep(void *unused)
{
	take(&first);
	pthread_cond_signal(&once);
	ready();
	doze();
	return NULL;
}

FRAME static void condition(void)
{
	take(&first);
	is("signalled") ? (void)start("holder", signal_and_keep, NULL) : ready();
	for (;;)
		pthread_cond_wait(&once, &first);
}

// Memory that looks like a glibc mutex which the waiter holds, and is none.
FRAME static void lookalike(void)
{
	static _Alignas(8) int words[8] = { 2, 0, 0, 1 };
	words[2] = gettid();
	ready();
	syscall(SYS_futex, words, FUTEX_WAIT_PRIVATE, 2, NULL);
}

FRAME static void shared_mutexes(void)
{
	pthread_mutex_t *both = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int taken[2];
	make(&both[0], 1), make(&both[1], 1);
	CHECK(pipe(taken) == 0);
	take(&both[0]);
	if (!fork_as("child")) {
		take(&both[1]);
		CHECK(write(taken[1], "", 1) == 1);
		take(&both[0]);
	}
	CHECK(read(taken[0], plenty, 1) == 1);
	ready();
	take(&both[1]);
}

FRAME static void flood(int fd)
{
	for (;;)
		CHECK(write(fd, plenty, sizeof plenty) > 0);
}

FRAME static void unread_child(void)
{
	int ends[2];
	CHECK((is("socket") ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) == 0);
	pid_t child = fork_as("child");
	if (!child) {
		if (!is("careless"))
			close(ends[0]);
		flood(ends[1]);
	}
	close(ends[1]);
	if (is("threaded"))
		start("idle", await_work, NULL);
	ready();
	waitpid(child, NULL, 0);
	NO_TAIL_CALL();
}

FRAME static void lock_file(const char *path, int index)
{
	int fd = open(path, O_RDWR | O_CREAT, 0600);
	struct flock all = { .l_type = F_WRLCK };
	// The kernel refuses to close a cycle that is all of classic fcntl locks.
	if (is("open-file") || (is("mixed") && index))
		CHECK(fcntl(fd, is("mixed") ? F_SETLKW : F_OFD_SETLKW, &all) == 0);
	else
		CHECK(flock(fd, LOCK_EX) == 0);
}

FRAME static void crossed_files(char **paths)
{
	int there[2], back[2];
	CHECK(pipe(there) == 0 && pipe(back) == 0);
	int is_parent = fork_as("child") != 0;
	lock_file(paths[is_parent], is_parent);
	CHECK(write((is_parent ? there : back)[1], "", 1) == 1 && read((is_parent ? back : there)[0], plenty, 1) == 1);
	if (is_parent && is("alarm"))
		alarm(3600);
	if (is_parent)
		ready();
	lock_file(paths[!is_parent], !is_parent);
	NO_TAIL_CALL();
}

FRAME static void serve(int listener)
{
	if (!is("unaccepted"))
		CHECK(accept(listener, NULL, NULL) >= 0);
	doze();
	NO_TAIL_CALL();
}

FRAME static void ask(int connection)
{
	ready();
	if (is("flood"))
		flood(connection);
	CHECK(write(connection, "?", 1) == 1 && read(connection, plenty, 1) == 1);
}

FRAME static void client(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t length = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!bind(listener, (void *)&address, length) && !listen(listener, 1) && !getsockname(listener, (void *)&address, &length));
	if (!fork_as("server"))
		serve(listener);
	close(listener);
	int connection = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(connect(connection, (void *)&address, length) == 0);
	ask(connection);
}

// Takes two locks in the right order, as fast as it can, and sometimes sleeps with them.
FRAME static void *contend(void *rounds)
{
	for (long round = 0; !rounds || round < (long)rounds; round++) {
		take(round % 2 ? &first : &second);
		take(&third);
		round % 16 ? (void)sched_yield() : sleep_us(200);
		pthread_mutex_unlock(&third);
		pthread_mutex_unlock(round % 2 ? &first : &second);
	}
	return NULL;
}

FRAME static void healthy(void)
{
	for (int thread = 0; thread < 12; thread++)
		start("contender", contend, NULL);
	ready();
	// Owners come and go, too.
	for (;;)
		pthread_join(start("brief", contend, (void *)3), NULL);
}

int main(int count, char **words)
{
	CHECK(count >= 2);
	const char *mode = words[1];
	variant = count > 2 ? words[2] : "";
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (!strcmp(mode, "cycle"))
		is("crowd") ? cycle(2500, 2500) : cycle(IDLE_THREADS, 0);
	else if (!strcmp(mode, "held"))
		held();
	else if (!strcmp(mode, "condition"))
		condition();
	else if (!strcmp(mode, "lookalike"))
		lookalike();
	else if (!strcmp(mode, "shared"))
		shared_mutexes();
	else if (!strcmp(mode, "unread"))
		unread_child();
	else if (!strcmp(mode, "files") && count == 5)
		crossed_files(words + 3);
	else if (!strcmp(mode, "client"))
		client();
	else if (!strcmp(mode, "healthy"))
		healthy();
	return 2;
}
