// What all calls into the kernel and the firmware share: they take time, and may be refused.
#include "library.h"

#include <time.h>

void sleep_for(int64_t nanoseconds) {
	struct timespec left = {nanoseconds / 1000000000, nanoseconds % 1000000000};
	while (nanoseconds && nanosleep(&left, &left)) continue;
}

// refusal returns the error that the test has asked for, or zero.
int refusal(struct nic *n, enum command command) {
	LOCKED;
	struct refusal *r = &n->refusals[command];
	if (!r->times) return 0;
	r->times--;
	return r->error;
}

// must_wait keeps the count of the calls that are held.
static bool must_wait(struct nic *n, enum command command, bool was_waiting) {
	LOCKED;
	n->held += n->holds[command] - was_waiting;
	return n->holds[command];
}

static void take_time(struct nic *n, enum command command) {
	enum { LOOK_EVERY = 200000 };
	for (bool waits = false; (waits = must_wait(n, command, waits));) sleep_for(LOOK_EVERY);
	sleep_for(n->knobs.command_time);
	LOCKED;
	n->calls[command]++;
	n->counters.commands++;
}

int run_command(struct ibv_context *context, enum command command) {
	take_time(nic_of(context), command);
	return context_of(context)->dead ? EIO : refusal(nic_of(context), command);
}

// run_destroy returns zero if the handle is to be freed.
int run_destroy(struct ibv_context *context, enum command command) {
	take_time(nic_of(context), command);
	if (!context_of(context)->dead) return refusal(nic_of(context), command);
	return getenv("RDMAV_ALLOW_DISASSOC_DESTROY") ? 0 : nic_of(context)->limits.reset_errno;
}
