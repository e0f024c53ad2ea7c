#include "watch.h"

struct weft_watch *weft_watches[WEFT_WATCHED_COMMS];

#define LOAD(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)

// weft_is_unfinished is false if only Go can tell.
bool weft_is_unfinished(weft_name request) {
	weft_name comm = request >> WEFT_REQUEST_BITS;
	struct weft_watch *watch = LOAD(&weft_watches[comm % WEFT_WATCHED_COMMS]);
	if (!watch || !comm || LOAD(&watch->comm) != comm || watch->answers_left == 0) return false;
	uint16_t number = request;
	const struct weft_watched_request *watched = &watch->requests[(number ^ number >> WEFT_FOLD) % WEFT_WATCHED_REQUESTS];
	if (watched->name != request || !LOAD(watched->pending) || LOAD(watch->changed)) return false;
	for (const struct weft_watched_lane *lane = watch->lanes; lane < watch->lanes + watch->lane_count; lane++) {
		struct weft_peek *peek = (struct weft_peek *)lane->peek;
		if (LOAD(lane->scheduled) || !LOAD(lane->polled) || peek->has_work(peek)) return false;
	}
	watch->answers_left--;
	return true;
}
