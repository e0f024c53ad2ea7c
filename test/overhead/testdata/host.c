// Plays both ends of a comm on one thread, in turns, so that neither spends time
// waiting. Prints each end's median nanoseconds per message, which leaves out
// turns that lost their core.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tables.h"

enum { SIZE = 128 << 10, IN_FLIGHT = 8 };

#define MUST(holds)                                         \
	do {                                                \
		if (!(holds)) {                             \
			fprintf(stderr, "not so: %s\n", #holds); \
			exit(1);                            \
		}                                           \
	} while (0)

static const struct weft_net_v8 *net;

static long lap(void) {
	static long last;
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	long took = now.tv_sec * 1000000000 + now.tv_nsec - last;
	last += took;
	return took;
}

static void test(weft_name *request) {
	int done, size;
	MUST(net->test(*request, &done, &size) == 0 && (!done || size == SIZE));
	if (done) *request = 0;
}

static void await(weft_name *requests) {
	for (int i = 0; i < IN_FLIGHT; i++)
		while (requests[i]) test(&requests[i]);
}

static int ascending(const void *a, const void *b) { return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b); }

static long per_message(long *turns, long count) {
	qsort(turns, count, sizeof *turns, ascending);
	return turns[count / 2] / IN_FLIGHT;
}

int main(int argc, char **argv) {
	MUST(argc == 3);
	long turns = atol(argv[2]), *sending = calloc(turns, sizeof(long)), *receiving = calloc(turns, sizeof(long));
	void *library = dlopen(argv[1], RTLD_NOW), *from = malloc(SIZE), *to = malloc(SIZE);
	MUST(library && (net = dlsym(library, "ncclNetPlugin_v8")) && net->init(NULL) == 0);

	char handle[128];
	weft_name listener, sender = 0, receiver = 0, out, in, sends[IN_FLIGHT], receives[IN_FLIGHT];
	MUST(net->listen(1, handle, &listener) == 0);
	while (!sender || !receiver) {
		MUST(sender || net->connect(0, handle, &sender, NULL) == 0);
		MUST(receiver || net->accept(listener, &receiver, NULL) == 0);
	}
	MUST(net->reg_mr(sender, from, SIZE, 1, &out) == 0 && net->reg_mr(receiver, to, SIZE, 1, &in) == 0);

	int size = SIZE, tag = 0;
	lap();
	for (long turn = 0; turn < turns; turn++) {
		for (int i = 0; i < IN_FLIGHT; i++) MUST(net->irecv(receiver, 1, &to, &size, &tag, &in, &receives[i]) == 0 && receives[i]);
		test(receives); // sends the grants
		receiving[turn] = lap();
		for (int i = 0; i < IN_FLIGHT; i++) MUST(net->isend(sender, from, SIZE, tag, out, &sends[i]) == 0 && sends[i]);
		test(sends); // takes them, and writes
		sending[turn] = lap();
		await(receives);
		receiving[turn] += lap();
		await(sends);
		sending[turn] += lap();
	}
	printf("%ld %ld\n", per_message(sending, turns), per_message(receiving, turns));
	return 0;
}
