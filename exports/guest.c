// What the library must do in C as a guest in another's process: call a
// varargs logger, handle exit, look after a forked child, and keep the
// host's signals off Go's threads.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "_cgo_export.h"
#include "abi.h"

enum { LEVEL_WARN = 2, LEVEL_INFO = 3, SUBSYSTEM_INIT = 0x1, SUBSYSTEM_NET = 0x10 };

static _Atomic(weft_logger) logger;
static int forked;

void weft_log(int warning, const char *line) {
	weft_logger log = logger;
	if (!log) return;
	// A warning shows only if it names every subsystem that the user asked for.
	log(warning ? LEVEL_WARN : LEVEL_INFO, warning ? ~0UL : SUBSYSTEM_INIT | SUBSYSTEM_NET, "weft", 0, "NET/weft %s", line);
}

int weft_in_forked_child(void) { return forked; }

// The child has none of Go's threads, and would hang at the first collection.
weft_result weft_refuse_child(void) {
	static atomic_flag logged = ATOMIC_FLAG_INIT;
	if (!atomic_flag_test_and_set(&logged))
		weft_log(1, "cannot be used in a forked child. Start the process with exec (in Python, the spawn method)");
	return WEFT_INVALID_USAGE;
}

weft_result weft_refuse_null(const char *call) {
	char line[80];
	snprintf(line, sizeof line, "%s was called with a NULL pointer", call);
	weft_log(1, line);
	return WEFT_INTERNAL_ERROR;
}

// sys.ForkSockets.
static const uint64_t *fork_inodes;
static _Atomic(const uint64_t *) fork_end;

void weft_close_in_children(const uint64_t *end, const uint64_t *inodes) {
	fork_inodes = inodes;
	fork_end = end;
}

static void on_fork_in_child(void) {
	forked = 1;
	struct stat status;
	for (uint64_t fd = 0; fork_end && fd < *fork_end; fd++)
		if (fork_inodes[fd] && fstat(fd, &status) == 0 && (status.st_ino ^ status.st_dev << 32) == fork_inodes[fd]) close(fd);
}

// Go's threads take their signal mask from the thread that starts the runtime,
// which a constructor between these two does. A signal that reached one would be
// lost to a sigwait of the host, or run its handler on a goroutine's small stack.
static sigset_t mask_of_host;

__attribute__((constructor(101))) static void before_runtime(void) {
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &mask_of_host);
}

__attribute__((constructor)) static void after_runtime(void) {
	pthread_sigmask(SIG_SETMASK, &mask_of_host, NULL);
	pthread_atfork(NULL, NULL, on_fork_in_child);
}

// NCCL loads the library for its first communicator. From 2.28.7 it calls init only
// for one that may use weft, and so perhaps after it has read its settings.
static char net_at_load[16];

__attribute__((constructor)) static void note_net(void) {
	const char *net = getenv("NCCL_NET");
	if (net) snprintf(net_at_load, sizeof net_at_load, "%s", net);
}

static void on_exit_of_host(void) {
	static atomic_flag done = ATOMIC_FLAG_INIT;
	if (!forked && !atomic_flag_test_and_set(&done)) weftExit();
}

static void watch_for_exit(void) { atexit(on_exit_of_host); }

// The network may start later, and must then register again to come before its back ends.
int weft_attach_profiler(weft_logger host_logger, struct weft_communicator *communicator) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	logger = host_logger;
	if (forked || weftStartProfiler(communicator) != WEFT_SUCCESS) return 0;
	pthread_once(&once, watch_for_exit);
	return 1;
}

weft_result weft_attach(weft_logger host_logger) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	logger = host_logger;
	if (forked) return weft_refuse_child();
	weftInit(net_at_load); // after a failure there is no device, which is the safe way to decline
	// Handlers run in reverse order, so this precedes those of the back ends.
	pthread_once(&once, watch_for_exit);
	return WEFT_SUCCESS;
}
