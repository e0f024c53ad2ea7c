#include "watch.h"

#include "_cgo_export.h"

struct weft_watch *weft_watches[WEFT_WATCHED_COMMS];

#define LOAD(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)

static struct weft_watch *watch_of(weft_name comm) {
	struct weft_watch *watch = LOAD(&weft_watches[comm % WEFT_WATCHED_COMMS]);
	return watch && comm && LOAD(&watch->comm) == comm ? watch : NULL;
}

static struct weft_fast_calls *fast_path_of(const struct weft_watch *watch) { return watch ? (struct weft_fast_calls *)watch->fast : NULL; }

bool weft_post_fast(weft_name comm, bool sends, void *data, size_t size, int tag, weft_name buffer, weft_name *request) {
	struct weft_fast_calls *fast = fast_path_of(watch_of(comm));
	int number = fast ? fast->post(fast, sends, (uintptr_t)data, size, tag, buffer) : 0;
	if (number) *request = comm << WEFT_REQUEST_BITS | number;
	return number;
}

// is_unfinished is false if only Go can tell.
static bool is_unfinished(struct weft_watch *watch, weft_name request) {
	if (!watch || watch->answers_left == 0) return false;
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

weft_result weft_test(weft_name request, int *done, int *sizes) {
	weft_name comm = request >> WEFT_REQUEST_BITS;
	struct weft_watch *watch = watch_of(comm);
	struct weft_fast_calls *fast = fast_path_of(watch);
	enum weft_fast_answer answer = fast ? fast->test(fast, (uint16_t)request, sizes) : WEFT_FAST_DECLINED;
	if (answer == WEFT_FAST_DECLINED && !is_unfinished(watch, request)) return weftTest(request, done, sizes);
	*done = answer == WEFT_FAST_DONE;
	return answer == WEFT_FAST_POLL ? weftPoll(comm) : WEFT_SUCCESS;
}
