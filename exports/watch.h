// Entering Go would be most of the cost of NCCL's data calls, so Go leaves a watch on a comm.
// It names the comm's fast path, which takes the calls that it can. For a request of Go's
// it lets C answer a test with "not yet", though never many times in a row.
#ifndef WEFT_WATCH_H
#define WEFT_WATCH_H

#include <stdbool.h>
#include <stddef.h>

#include "abi.h"

enum { WEFT_REQUEST_BITS = 16, WEFT_WATCHED_COMMS = 1 << 14, WEFT_WATCHED_REQUESTS = 64, WEFT_WATCHED_LANES = 8 };

// A flush has the top bit of its number set. Folding that down keeps it apart from the receives.
enum { WEFT_FOLD = 10 };

// sys.Peek.
struct weft_peek {
	bool (*has_work)(struct weft_peek *self);
};

enum weft_fast_answer { WEFT_FAST_DECLINED, WEFT_FAST_DONE, WEFT_FAST_NOT_YET, WEFT_FAST_POLL };

// sys.FastPath. What it declines is for Go.
struct weft_fast_calls {
	// post returns the number of a new request, or zero to decline.
	int (*post)(struct weft_fast_calls *self, bool sends, uint64_t data, uint64_t size, int tag, uint64_t buffer);
	// WEFT_FAST_POLL means "not yet", and that the comm's lane has work for Go.
	enum weft_fast_answer (*test)(struct weft_fast_calls *self, unsigned request, int *size);
};

// endpoint.Watch, for one comm. The words are Go's, and pinned. Only the comm's calls,
// which never overlap, use what follows comm.
struct weft_watch {
	weft_name comm; // zero while there is none
	uintptr_t fast; // the last that has run, or zero
	int answers_left, lane_count;
	const uint32_t *changed;
	struct weft_watched_lane {
		const uint32_t *scheduled, *polled;
		uintptr_t peek;
	} lanes[WEFT_WATCHED_LANES];
	struct weft_watched_request {
		weft_name name;
		const uint32_t *pending;
	} requests[WEFT_WATCHED_REQUESTS];
};

// By the comm's place. None is ever freed.
extern struct weft_watch *weft_watches[WEFT_WATCHED_COMMS];

// weft_post_fast reports whether the comm's fast path has taken the send or the receive.
bool weft_post_fast(weft_name comm, bool sends, void *data, size_t size, int tag, weft_name buffer, weft_name *request);
// weft_test enters Go only if it must.
weft_result weft_test(weft_name request, int *done, int *sizes);

#endif
