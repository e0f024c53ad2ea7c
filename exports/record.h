// One rank's record of its calls on one communicator. NCCL's threads write it without
// entering Go or allocating, and Go reads a copy.
#ifndef WEFT_RECORD_H
#define WEFT_RECORD_H

#include <stdbool.h>

#include "abi.h"

enum { WEFT_RECORD_BITS = 12, WEFT_KEPT_CALLS = 256, WEFT_KEPT_SAMPLES = 64, WEFT_WORD = 16, WEFT_NO_PEER = -1 };

enum weft_progress { WEFT_UNWATCHED, WEFT_QUEUED, WEFT_BEGUN, WEFT_ENDED };

// What ranks must agree on. It has no padding, and its texts are filled up with zeros.
struct weft_signature {
	char op[WEFT_WORD], type[WEFT_WORD];
	uint64_t count;
	int64_t peer;
};

// Times are nanoseconds: of weft_now, or of the GPU's clock.
struct weft_call {
	struct weft_signature signature;
	uint64_t number, order, time, gpu_begin, gpu_end;
	enum weft_progress progress;
	uint8_t channels, begun, ended;
};

struct weft_sample {
	uint64_t number, time, duration;
	bool rooted;
};

struct weft_peer {
	struct weft_call send, receive;
};

struct weft_communicator {
	uint64_t id;
	char name[128];
	int version, hosts, size, rank; // version is that of NCCL's table
	bool timed, kernel_events;      // by the stopwatch for a sample, or by NCCL for all calls
};

struct weft_history {
	struct weft_communicator communicator;
	uint64_t called, digest, finished, sampled, sampled_time;
	uint64_t open_transfers, last_transfer; // the time when one ended, or the first of those now open began
	bool has_entered, hides_entry, has_exchanges, incomplete;
	struct weft_call entered;
	struct weft_call calls[WEFT_KEPT_CALLS];       // by number
	struct weft_sample samples[WEFT_KEPT_SAMPLES]; // by the value that sampled had
};

struct weft_record;

// A record is used again but never freed, as an abort can close it under NCCL's other threads.
// Open returns NULL if there is no room.
struct weft_record *weft_record_open(const struct weft_communicator *communicator);
// A name is never given twice. Find returns NULL for any word that names no open record.
weft_name weft_record_name(const struct weft_record *record);
struct weft_record *weft_record_find(weft_name name);
void weft_record_close(struct weft_record *record);
// Read copies the history and the first count peers, which must be no more than the communicator has.
void weft_record_read(struct weft_record *record, struct weft_history *history, struct weft_peer *peers, int count);

// A group is the calls that a thread launches together. Its order names it.
uint64_t weft_group_begin(void);
void weft_group_end(uint64_t order);

// Where a call comes from.
struct weft_origin {
	uint64_t order;
	bool captured; // into a CUDA graph
};

// The steps of a call. A task names the call for its kernel events, in WEFT_TASK_BITS. Zero is no task.
enum { WEFT_TASK_BITS = 60 };
void weft_record_enter(struct weft_record *record, const struct weft_signature *signature, struct weft_origin origin);
uint64_t weft_record_launch(struct weft_record *record, void *stream);
void weft_record_launched(uint64_t task);
uint64_t weft_record_collective(struct weft_record *record, const struct weft_signature *signature, struct weft_origin origin, int channels);
// A collective of the copy engines, whose replays NCCL never shows.
uint64_t weft_record_copy(struct weft_record *record, const struct weft_signature *signature, struct weft_origin origin);
uint64_t weft_record_p2p(struct weft_record *record, const struct weft_signature *signature, struct weft_origin origin);
void weft_record_kernel_began(uint64_t task, uint64_t gpu_time);
void weft_record_kernel_ended(uint64_t task, uint64_t gpu_time);
void weft_record_transfer_began(struct weft_record *record);
void weft_record_transfer_ended(struct weft_record *record);
// v4 tells nothing of graphs, but NCCL's own count of each operation stands still in them.
void weft_record_sequence(struct weft_record *record, const struct weft_signature *signature, uint64_t sequence);

// What the process has done on all communicators.
struct weft_activity {
	uint64_t count, time;
};
struct weft_activity weft_last_call(void);

uint64_t weft_now(void);

#endif
