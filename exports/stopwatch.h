// Times launches on the GPU, between two of CUDA's events.
//
// NCCL's kernel events cannot be taken for only some calls. NCCL counts a channel's work on both the host and the GPU,
// and work without kernel events can part the two counts. Later events then carry wrong times, or never
// come, and ncclCommDestroy waits for them for ever.
#ifndef WEFT_STOPWATCH_H
#define WEFT_STOPWATCH_H

#include "record.h"

// With one sample in 64 calls, this is as far as CUDA lets the host run ahead.
enum { WEFT_LAPS = 16 };

// Only the thread that launches a communicator's kernels uses its stopwatch. The zero value is ready.
struct weft_stopwatch {
	uint64_t started, taken;
	void *stream;
	bool broken;
	struct weft_lap {
		void *begin, *end;
		struct weft_sample sample;
	} laps[WEFT_LAPS];
};

// Looks for CUDA's driver among what is loaded. Without it nothing is timed.
void weft_stopwatch_find_driver(void);

bool weft_stopwatch_start(struct weft_stopwatch *watch, void *stream, struct weft_sample sample);
void weft_stopwatch_stop(struct weft_stopwatch *watch);
// Gives the oldest sample if the GPU is done with it. It never waits.
bool weft_stopwatch_take(struct weft_stopwatch *watch, struct weft_sample *sample);
void weft_stopwatch_reset(struct weft_stopwatch *watch);

#endif
