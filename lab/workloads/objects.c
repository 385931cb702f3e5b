// One thread for each thing that can be waited on, named after it. All are released at the end.
// objects FOLDER   With AWAIT set, it says when all are asleep, and releases them when a line arrives.
#include "plant.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <glob.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

pthread_mutex_t index_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_ready = PTHREAD_COND_INITIALIZER;
static struct {
	char padding[128];
	pthread_mutex_t mutex;
} cache;
static pthread_mutex_t work_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t *shared_mutex;
static int released;

// Each has a reading end and a writing end.
static int plain[2], fifo[2], tcp[2], local[2], polled[2], epolled[2], selected[2], alone[2], quiet[2], child_pipe[2];
static int listener;
static pthread_t piper;
static pid_t child;

static void take(int fd)
{
	char byte;
	CHECK(read(fd, &byte, 1) == 1);
}

static void give(int fd)
{
	CHECK(write(fd, "", 1) == 1);
}

static void make_fifo(const char *path, int ends[2])
{
	CHECK(mkfifo(path, 0600) == 0 && (ends[0] = open(path, O_RDWR)) >= 0);
	ends[1] = ends[0];
}

// Returns the listener.
static int connect_to(struct sockaddr *address, socklen_t length, int ends[2])
{
	int server = socket(address->sa_family, SOCK_STREAM, 0);
	CHECK(bind(server, address, length) == 0 && listen(server, 4) == 0 && getsockname(server, address, &length) == 0);
	ends[0] = socket(address->sa_family, SOCK_STREAM, 0);
	CHECK(connect(ends[0], address, length) == 0 && (ends[1] = accept(server, NULL, NULL)) >= 0);
	return server;
}

static void lock_and_unlock(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	pthread_mutex_unlock(mutex);
}

FRAME static void *wait_for(void *name)
{
	prctl(PR_SET_NAME, name);
	if (!strcmp(name, "pipe")) {
		take(plain[0]);
	} else if (!strcmp(name, "fifo")) {
		take(fifo[0]);
	} else if (!strcmp(name, "open")) {
		CHECK(open("unopened", O_RDONLY) >= 0);
	} else if (!strcmp(name, "flock")) {
		CHECK(flock(open("locked", O_RDONLY), LOCK_EX) == 0);
	} else if (!strcmp(name, "tcp")) {
		take(tcp[0]);
	} else if (!strcmp(name, "accept")) {
		CHECK(accept(listener, NULL, NULL) >= 0);
	} else if (!strcmp(name, "unix")) {
		take(local[0]);
	} else if (!strcmp(name, "poll")) {
		struct pollfd fds[11];
		for (int i = 0; i < 11; i++)
			fds[i] = (struct pollfd){ i == 9 ? polled[0] : quiet[0], POLLIN };
		CHECK(poll(fds, 11, -1) == 1);
		take(polled[0]);
	} else if (!strcmp(name, "poll_one")) {
		CHECK(poll(&(struct pollfd){ alone[0], POLLIN }, 1, -1) == 1);
	} else if (!strcmp(name, "select")) {
		fd_set set;
		FD_ZERO(&set);
		FD_SET(quiet[0], &set);
		FD_SET(selected[0], &set);
		CHECK(select(64, &set, NULL, NULL, NULL) == 1);
		take(selected[0]);
	} else if (!strcmp(name, "epoll")) {
		int epoll = epoll_create1(0);
		struct epoll_event event = { EPOLLIN };
		CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, quiet[0], &event) == 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, epolled[0], &event) == 0);
		CHECK(epoll_wait(epoll, &event, 1, -1) == 1);
	} else if (!strcmp(name, "mutex")) {
		lock_and_unlock(&index_mutex);
	} else if (!strcmp(name, "member")) {
		lock_and_unlock(&cache.mutex);
	} else if (!strcmp(name, "shared")) {
		lock_and_unlock(shared_mutex);
	} else if (!strcmp(name, "condition")) {
		pthread_mutex_lock(&work_mutex);
		while (!released)
			pthread_cond_wait(&work_ready, &work_mutex);
		pthread_mutex_unlock(&work_mutex);
	} else if (!strcmp(name, "join")) {
		// The other thread is started later, so it is also found later.
		pthread_create(&piper, NULL, wait_for, "pipe");
		pthread_join(piper, NULL);
	} else if (!strcmp(name, "child")) {
		CHECK(wait(NULL) == child);
	}
	return NULL;
}

// Returns once this many of a process's threads are asleep.
static void await_sleepers(pid_t pid, size_t wanted)
{
	char pattern[64], line[128];
	snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/stat", pid);
	for (size_t asleep = 0; asleep < wanted; sleep_ms(10)) {
		glob_t found;
		CHECK(glob(pattern, 0, NULL, &found) == 0);
		asleep = 0;
		for (size_t i = 0; i < found.gl_pathc; i++) {
			FILE *file = fopen(found.gl_pathv[i], "r");
			asleep += fgets(line, sizeof(line), file) && strstr(line, ") S ");
			fclose(file);
		}
		globfree(&found);
	}
}

// Maps the mutex at another address than before.
static pthread_mutex_t *map_mutex(void)
{
	int file = open("mutex", O_RDWR | O_CREAT, 0600);
	CHECK(ftruncate(file, 4096) == 0);
	char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	CHECK(memory != MAP_FAILED);
	return (pthread_mutex_t *)(memory + 0x40);
}

int main(int argc, char **argv)
{
	static char *names[] = { "fifo",  "open",  "flock",  "tcp",    "accept",    "unix", "poll",  "poll_one",
				 "select", "epoll", "mutex", "member", "shared", "condition", "join", "child" };
	enum { COUNT = sizeof(names) / sizeof(*names) };
	CHECK(argc > 1 && chdir(argv[1]) == 0 && pipe(plain) == 0 && pipe(quiet) == 0 && pipe(child_pipe) == 0);
	make_fifo("fifo", fifo);
	make_fifo("polled", polled);
	make_fifo("alone", alone);
	make_fifo("selected", selected);
	make_fifo("epolled", epolled);
	int locked = open("locked", O_RDWR | O_CREAT, 0600);
	CHECK(mkfifo("unopened", 0600) == 0 && flock(locked, LOCK_EX) == 0);
	struct sockaddr_in inet = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	listener = connect_to((struct sockaddr *)&inet, sizeof(inet), tcp);
	connect_to((struct sockaddr *)&(struct sockaddr_un){ AF_UNIX, "server.sock" }, sizeof(struct sockaddr_un), local);

	pthread_mutexattr_t between_processes;
	pthread_mutexattr_init(&between_processes);
	pthread_mutexattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
	pthread_mutex_init(shared_mutex = map_mutex(), &between_processes);
	pthread_mutex_lock(shared_mutex);
	pthread_mutex_lock(&index_mutex);
	pthread_mutex_lock(&cache.mutex);
	if (!(child = fork())) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		prctl(PR_SET_NAME, "forked");
		lock_and_unlock(map_mutex());
		take(child_pipe[0]);
		_exit(0);
	}
	pthread_t threads[COUNT];
	for (int i = 0; i < COUNT; i++)
		CHECK(pthread_create(&threads[i], NULL, wait_for, names[i]) == 0);
	// The forked process, these threads, and the one that is joined.
	await_sleepers(getpid(), COUNT + 1);
	await_sleepers(child, 1);
	struct stat pipe_file;
	fstat(plain[0], &pipe_file);
	truth("pipe", pipe_file.st_ino);
	truth("port", ntohs(inet.sin_port));
	truth("child", child);
	await_start();
	sleep_ms(300);

	int *writers[] = { plain, fifo, tcp, local, polled, alone, selected, epolled, child_pipe };
	for (size_t i = 0; i < sizeof(writers) / sizeof(*writers); i++)
		give(writers[i][1]);
	CHECK(open("unopened", O_WRONLY) >= 0 && flock(locked, LOCK_UN) == 0);
	CHECK(connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&inet, sizeof(inet)) == 0);
	pthread_mutex_unlock(shared_mutex);
	pthread_mutex_unlock(&index_mutex);
	pthread_mutex_unlock(&cache.mutex);
	pthread_mutex_lock(&work_mutex);
	released = 1;
	pthread_mutex_unlock(&work_mutex);
	pthread_cond_signal(&work_ready);
	for (int i = 0; i < COUNT; i++)
		pthread_join(threads[i], NULL);
}
