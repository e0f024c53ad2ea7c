// A stand-in for the events of CUDA's driver. A stream here carries one launch.
#include <stdlib.h>

#include "../stream.h"

enum { INVALID_HANDLE = 400, NOT_READY = 600, CAPTURE_RELAXED = 2 };

struct event {
	struct stream *stream;
	int after_launch;
};

static __thread int capture_mode;

int cuThreadExchangeStreamCaptureMode(int *mode) {
	int before = capture_mode;
	capture_mode = *mode;
	*mode = before;
	return 0;
}

int cuEventCreate(struct event **event, unsigned flags) { return !(*event = calloc(1, sizeof **event)); }

int cuEventDestroy_v2(struct event *event) {
	free(event);
	return 0;
}

int cuEventRecord(struct event *event, struct stream *stream) {
	if (stream->capturing || capture_mode) abort(); // it would become part of the graph; the mode was not put back
	*event = (struct event){stream, stream->launched};
	return 0;
}

int cuEventElapsedTime(float *milliseconds, struct event *begin, struct event *end) {
	if (capture_mode != CAPTURE_RELAXED) abort(); // it would spoil another thread's capture
	if (!begin->stream || begin->stream != end->stream || begin->after_launch || !end->after_launch) return INVALID_HANDLE;
	*milliseconds = end->stream->milliseconds;
	return end->stream->done ? 0 : NOT_READY;
}
