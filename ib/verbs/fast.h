// A fast path serves one comm's plain messages on one queue pair, as endpoint/transport/fast.go
// describes. The lock of its completion queue guards it. While it is stopped, Go owns all but its counts of requests.
#ifndef WEFT_FAST_H
#define WEFT_FAST_H

#include "binding.h"

enum { WEFT_FAST_DEPTH = 32, WEFT_FAST_UNACKED = 64, WEFT_FAST_BUFFERS = 32, WEFT_FAST_PARTS = 8, WEFT_CLOCK_SHIFT = 16 };

// The ID of each of its requests has this bit. Below are its count of requests, and then Posted, both as they are after that one.
#define WEFT_FAST_ID (UINT64_C(1) << 62)

// transport.FastState.
struct weft_fast_state {
	int32_t tag;
	uint32_t taken, granted, posted, done, acked, received, released;
	uint8_t name_shift;
	bool heard, was_running;
	uint64_t bytes;
	struct weft_fast_message {
		uint64_t offset;
		uint32_t seq, size;
		uint8_t buffer;
		bool open;
	} messages[WEFT_FAST_DEPTH];
	struct weft_fast_grant {
		uint64_t address;
		uint32_t key, size;
		uint8_t buffer;
	} grants[WEFT_FAST_DEPTH];
	uint32_t sizes[WEFT_FAST_UNACKED];
};

// The answers of a test, as in exports/watch.h.
enum weft_fast_answer { WEFT_FAST_DECLINED, WEFT_FAST_DONE, WEFT_FAST_NOT_YET, WEFT_FAST_POLL };

struct weft_fast {
	// These come first (sys.FastPath).
	int (*post)(struct weft_fast *self, bool sends, uint64_t data, uint64_t size, int tag, uint64_t buffer);
	enum weft_fast_answer (*test)(struct weft_fast *self, unsigned request, int *size);

	struct weft_queue *queue;
	struct ibv_qp *qp;
	uint32_t pair;
	struct weft_fast *same_bucket, *next_due;
	bool sends, running, due;
	int error; // of the call into the library that stopped it

	// Its requests on the send queue, which may hold depth of them. They outlast a stop.
	uint32_t entered, outstanding, unsignaled, depth;
	uint32_t confirmed; // goes on from state.done after a stop
	uint32_t timed;     // writes in flight for which the link's clock runs

	uint32_t inline_limit, adaptive_above, least_timed;
	int64_t clock_offset;
	// These are Go's, and pinned.
	uint32_t *polled;
	const uint32_t *scheduled, *asleep;
	struct weft_link_clock {
		uint64_t word, bytes;
	} *link;

	int part_count, buffer_count;
	struct weft_fast_part {
		struct weft_slots slots;
		uint64_t count;
	} parts[WEFT_FAST_PARTS];
	// The last stands for no buffer, and is zero.
	struct weft_fast_buffer {
		uint64_t name, address, size;
		uint32_t key;
	} buffers[WEFT_FAST_BUFFERS + 1];
	struct weft_fast_state state;
};

// The short form of an acknowledgement (internal/wire/run.go). Both are little-endian, as are the hosts.
enum { WEFT_KIND_RUN = 5 };
struct weft_run {
	uint8_t kind, first_buffer, done_count, grant_count;
	uint32_t received, released;
	int32_t tag;
	uint32_t first_done, first_grant;
	struct weft_run_grant {
		uint64_t address;
		uint32_t key, size;
	} grants[];
};

// As in internal/wire/piece.go and ib/immediate.go.
enum { WEFT_MAX_TRANSFER = 1 << 30, WEFT_MAX_PIECE = 8 << 20, WEFT_LINE = 128, WEFT_ONLY_PIECE = 1 << 15, WEFT_EMPTY_PIECE = 127 << 8 };
// As in ib/path.go and ib/signal.go.
enum { WEFT_MAX_INLINE = 128, WEFT_SHORT_WAIT = 256 << 10, WEFT_MAX_UNSIGNALED = 64 };

// Go calls these.
struct weft_fast *weft_fast_new(struct weft_queue *queue, struct ibv_qp *qp, bool sends);
bool weft_fast_start(struct weft_fast *f, int64_t now);
int weft_fast_stop(struct weft_fast *f);
void weft_fast_close(struct weft_fast *f);

// The rest want the queue locked.

// weft_fast_take reports whether a fast path has dealt with the completion. If not, Go must.
bool weft_fast_take(struct weft_queue *queue, struct ibv_wc *completion);
// weft_fast_post_due posts what the queue's fast paths have put off.
void weft_fast_post_due(struct weft_queue *queue);

void weft_fast_halt(struct weft_fast *f);
// weft_fast_submit posts count requests, whose IDs weft_fast_enter has made.
void weft_fast_submit(struct weft_fast *f, struct ibv_send_wr *chain, int count);
int64_t weft_fast_now(const struct weft_fast *f);

void weft_fast_write(struct weft_fast *f);
bool weft_fast_take_run(struct weft_fast *f, const struct weft_run *run, uint32_t length);
void weft_fast_confirm(struct weft_fast *f);
void weft_fast_grant(struct weft_fast *f);
bool weft_fast_take_piece(struct weft_fast *f, uint32_t immediate, uint32_t length);

static inline struct weft_fast_message *weft_fast_message(struct weft_fast *f, uint32_t seq) { return &f->state.messages[seq % WEFT_FAST_DEPTH]; }

static inline uint64_t weft_fast_enter(struct weft_fast *f) { return WEFT_FAST_ID | (uint64_t)(uint16_t)++f->entered << 32 | f->state.posted; }

#endif
