#include <setjmp.h>
#include <signal.h>

#include "host.h"

static const int handled[] = {SIGINT, SIGTERM, SIGUSR1, SIGABRT, SIGILL, SIGPIPE, SIGCHLD};
enum { HANDLED = sizeof handled / sizeof *handled };

static volatile sig_atomic_t last;
static sigjmp_buf after_fault;
static int *volatile nowhere;

static void note(int number) { last = number; }

static void escape(int number) { siglongjmp(after_fault, 1); }

static void expect_handlers(void) {
	for (int i = 0; i < HANDLED; i++) {
		OK(raise(handled[i]));
		EXPECT(last == handled[i]);
	}
	if (!sigsetjmp(after_fault, 1)) {
		*nowhere = 1;
		EXPECT(!"reached");
	}
}

void handlers(void) {
	for (int i = 0; i < HANDLED; i++) signal(handled[i], note);
	signal(SIGSEGV, escape);
	for (int life = 0; life < 3; life++) {
		load();
		talk();
		expect_handlers();
		unload();
		expect_handlers();
	}
}

// If a thread of the plugin took the signal, the process would end.
void wait_for_signal(void) {
	load();
	talk();
	sigset_t set, before;
	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	OK(sigprocmask(SIG_BLOCK, &set, &before));
	EXPECT(!sigismember(&before, SIGTERM));
	OK(kill(getpid(), SIGTERM));
	talk();
	EXPECT(sigwaitinfo(&set, NULL) == SIGTERM);
}

void terminate(void) {
	load();
	talk();
	raise(SIGTERM);
}

void crash(void) {
	load();
	talk();
	*nowhere = 1;
}
