// Usage: host TURNS SIZE IN_FLIGHT PAUSE_US LIBRARY...
//
// Plays both ends of a comm on one thread, in turns, so that neither spends time
// waiting. Prints a line of nanoseconds for each library: each end's time for a
// message, the CPU time of all threads for one, and a test that finds nothing.
// They are medians, which leaves out turns that lost their core. The libraries
// alternate, so that all of them meet the same machine.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "tables.h"

enum { MOST_IN_FLIGHT = 8, TURNS_IN_A_ROW = 100, TESTS_IN_A_ROW = 2000 };

static int message_size, in_flight, pause_us;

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
	long *cpu, *testing;       // by row of turns
};

static long read_clock(clockid_t clock) {
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long lap(void) {
	static long last;
	long took = read_clock(CLOCK_MONOTONIC) - last;
	last += took;
	return took;
}

static void test(struct comm *c, weft_name *request) {
	int done, size;
	MUST(c->net->test(*request, &done, &size) == 0 && (!done || size == message_size));
	if (done) *request = 0;
}

static void await(struct comm *c, weft_name *requests) {
	for (int i = 0; i < in_flight; i++)
		while (requests[i]) test(c, &requests[i]);
}

static void connect_comm(struct comm *c, const char *path, long turns) {
	void *library = dlopen(path, RTLD_NOW);
	MUST(library && (c->net = dlsym(library, "ncclNetPlugin_v8")) && c->net->init(NULL) == 0);
	c->from = malloc(message_size), c->to = malloc(message_size);
	c->sending = calloc(turns, sizeof(long)), c->receiving = calloc(turns, sizeof(long));
	c->cpu = calloc(turns, sizeof(long)), c->testing = calloc(turns, sizeof(long));

	char handle[128];
	weft_name listener;
	int devices;
	MUST(c->net->devices(&devices) == 0 && c->net->listen(devices - 1, handle, &listener) == 0);
	while (!c->sender || !c->receiver) {
		MUST(c->sender || c->net->connect(0, handle, &c->sender, NULL) == 0);
		MUST(c->receiver || c->net->accept(listener, &c->receiver, NULL) == 0);
	}
	MUST(c->net->reg_mr(c->sender, c->from, message_size, 1, &c->out) == 0 && c->net->reg_mr(c->receiver, c->to, message_size, 1, &c->in) == 0);
}

static void take_turn(struct comm *c, long turn) {
	weft_name sends[MOST_IN_FLIGHT], receives[MOST_IN_FLIGHT];
	int size = message_size, tag = 0;
	if (pause_us) usleep(pause_us);
	lap();
	for (int i = 0; i < in_flight; i++) MUST(c->net->irecv(c->receiver, 1, &c->to, &size, &tag, &c->in, &receives[i]) == 0 && receives[i]);
	test(c, receives); // sends the grants
	c->receiving[turn] = lap();
	for (int i = 0; i < in_flight; i++) MUST(c->net->isend(c->sender, c->from, message_size, tag, c->out, &sends[i]) == 0 && sends[i]);
	test(c, sends); // takes them, and writes
	c->sending[turn] = lap();
	await(c, receives);
	c->receiving[turn] += lap();
	await(c, sends);
	c->sending[turn] += lap();
}

// time_empty_tests returns the time for a row of them.
static long time_empty_tests(struct comm *c) {
	weft_name send, receive;
	int size = message_size, tag = 0;
	MUST(c->net->irecv(c->receiver, 1, &c->to, &size, &tag, &c->in, &receive) == 0 && receive);
	test(c, &receive);
	lap();
	for (int i = 0; i < TESTS_IN_A_ROW; i++) test(c, &receive);
	long took = lap();
	MUST(c->net->isend(c->sender, c->from, message_size, tag, c->out, &send) == 0 && send);
	while (send || receive) {
		if (send) test(c, &send);
		if (receive) test(c, &receive);
	}
	return took;
}

static void take_row(struct comm *c, long row) {
	long start = read_clock(CLOCK_PROCESS_CPUTIME_ID);
	for (int i = 0; i < TURNS_IN_A_ROW; i++) take_turn(c, row * TURNS_IN_A_ROW + i);
	c->cpu[row] = read_clock(CLOCK_PROCESS_CPUTIME_ID) - start;
	c->testing[row] = time_empty_tests(c);
}

static int ascending(const void *a, const void *b) { return (*(long *)a > *(long *)b) - (*(long *)a < *(long *)b); }

static double median(long *times, long count) {
	qsort(times, count, sizeof *times, ascending);
	return times[count / 2];
}

int main(int argc, char **argv) {
	MUST(argc >= 6);
	long rows = atol(argv[1]) / TURNS_IN_A_ROW, turns = rows * TURNS_IN_A_ROW, libraries = argc - 5;
	message_size = atoi(argv[2]), in_flight = atoi(argv[3]), pause_us = atoi(argv[4]);
	MUST(rows > 0 && in_flight > 0 && in_flight <= MOST_IN_FLIGHT);
	struct comm *comms = calloc(libraries, sizeof *comms);
	for (int i = 0; i < libraries; i++) connect_comm(&comms[i], argv[5 + i], turns);
	for (long row = 0; row < rows; row++)
		for (int i = 0; i < libraries; i++) take_row(&comms[i], row);
	for (struct comm *c = comms; c < comms + libraries; c++)
		printf("%f %f %f %f\n", median(c->sending, turns) / in_flight, median(c->receiving, turns) / in_flight,
		       median(c->cpu, rows) / TURNS_IN_A_ROW / in_flight, median(c->testing, rows) / TESTS_IN_A_ROW);
	return 0;
}
