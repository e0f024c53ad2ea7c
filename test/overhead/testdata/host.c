// Usage: host TURNS LIBRARY...
//
// Plays both ends of a comm on one thread, in turns, so that neither spends time
// waiting. Prints a line for each library: each end's median nanoseconds per
// message, which leaves out turns that lost their core. The libraries alternate,
// so that all of them meet the same machine.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tables.h"

enum { SIZE = 128 << 10, IN_FLIGHT = 8, TURNS_IN_A_ROW = 100 };

#define MUST(holds)                                              \
	do {                                                     \
		if (!(holds)) {                                  \
			fprintf(stderr, "not so: %s\n", #holds); \
			exit(1);                                 \
		}                                                \
	} while (0)

struct comm {
	const struct weft_net_v8 *net;
	weft_name sender, receiver, out, in;
	void *from, *to;
	long *sending, *receiving; // nanoseconds, by turn
};

static long lap(void) {
	static long last;
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	long took = now.tv_sec * 1000000000 + now.tv_nsec - last;
	last += took;
	return took;
}

static void test(struct comm *c, weft_name *request) {
	int done, size;
	MUST(c->net->test(*request, &done, &size) == 0 && (!done || size == SIZE));
	if (done) *request = 0;
}

static void await(struct comm *c, weft_name *requests) {
	for (int i = 0; i < IN_FLIGHT; i++)
		while (requests[i]) test(c, &requests[i]);
}

static void connect_comm(struct comm *c, const char *path, long turns) {
	void *library = dlopen(path, RTLD_NOW);
	MUST(library && (c->net = dlsym(library, "ncclNetPlugin_v8")) && c->net->init(NULL) == 0);
	c->from = malloc(SIZE), c->to = malloc(SIZE);
	c->sending = calloc(turns, sizeof(long)), c->receiving = calloc(turns, sizeof(long));

	char handle[128];
	weft_name listener;
	MUST(c->net->listen(1, handle, &listener) == 0);
	while (!c->sender || !c->receiver) {
		MUST(c->sender || c->net->connect(0, handle, &c->sender, NULL) == 0);
		MUST(c->receiver || c->net->accept(listener, &c->receiver, NULL) == 0);
	}
	MUST(c->net->reg_mr(c->sender, c->from, SIZE, 1, &c->out) == 0 && c->net->reg_mr(c->receiver, c->to, SIZE, 1, &c->in) == 0);
}

static void take_turn(struct comm *c, long turn) {
	weft_name sends[IN_FLIGHT], receives[IN_FLIGHT];
	int size = SIZE, tag = 0;
	lap();
	for (int i = 0; i < IN_FLIGHT; i++) MUST(c->net->irecv(c->receiver, 1, &c->to, &size, &tag, &c->in, &receives[i]) == 0 && receives[i]);
	test(c, receives); // sends the grants
	c->receiving[turn] = lap();
	for (int i = 0; i < IN_FLIGHT; i++) MUST(c->net->isend(c->sender, c->from, SIZE, tag, c->out, &sends[i]) == 0 && sends[i]);
	test(c, sends); // takes them, and writes
	c->sending[turn] = lap();
	await(c, receives);
	c->receiving[turn] += lap();
	await(c, sends);
	c->sending[turn] += lap();
}

static int ascending(const void *a, const void *b) { return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b); }

static long per_message(long *turns, long count) {
	qsort(turns, count, sizeof *turns, ascending);
	return turns[count / 2] / IN_FLIGHT;
}

int main(int argc, char **argv) {
	MUST(argc >= 3);
	long turns = atol(argv[1]), libraries = argc - 2;
	struct comm *comms = calloc(libraries, sizeof *comms);
	for (int i = 0; i < libraries; i++) connect_comm(&comms[i], argv[2 + i], turns);
	for (long first = 0; first < turns; first += TURNS_IN_A_ROW)
		for (int i = 0; i < libraries; i++)
			for (long turn = first; turn < turns && turn < first + TURNS_IN_A_ROW; turn++) take_turn(&comms[i], turn);
	for (int i = 0; i < libraries; i++) printf("%ld %ld\n", per_message(comms[i].sending, turns), per_message(comms[i].receiving, turns));
	return 0;
}
