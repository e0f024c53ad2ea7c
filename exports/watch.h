// NCCL calls test all the time, and most calls find nothing. Entering Go would be
// most of their cost, so Go leaves a watch that lets C answer "not yet". C never
// gives another answer, and never gives this one many times in a row.
#ifndef WEFT_WATCH_H
#define WEFT_WATCH_H

#include <stdbool.h>

#include "abi.h"

enum { WEFT_REQUEST_BITS = 16, WEFT_WATCHED_COMMS = 1 << 14, WEFT_WATCHED_REQUESTS = 64, WEFT_WATCHED_LANES = 8 };

// A flush has the top bit of its number set. Folding that down keeps it apart from the receives.
enum { WEFT_FOLD = 10 };

// sys.Peek.
struct weft_peek {
	bool (*has_work)(struct weft_peek *self);
};

// endpoint.Watch, for one comm. The words are Go's, and pinned. Only the comm's calls,
// which never overlap, use what follows comm.
struct weft_watch {
	weft_name comm; // zero while there is none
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

bool weft_is_unfinished(weft_name request);

#endif
