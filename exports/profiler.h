// NCCL's profiler ABI from v4 to v7, as far as weft uses it. test/abi pins every offset.
#ifndef WEFT_PROFILER_H
#define WEFT_PROFILER_H

#include <stdbool.h>

#include "abi.h"

// The kinds of event, which are also the bits of the mask that asks for them.
enum {
	WEFT_EVENT_PLAN = 1 << 0, // NCCL's "group": what one kernel will do
	WEFT_EVENT_COLLECTIVE = 1 << 1,
	WEFT_EVENT_P2P = 1 << 2,
	WEFT_EVENT_TRANSFER = 1 << 3, // NCCL's "proxy op": one channel's traffic with one peer, in one call
	WEFT_EVENT_KERNEL = 1 << 6,   // one channel's part in a call
	// From v5.
	WEFT_EVENT_GROUP_API = 1 << 8,
	WEFT_EVENT_COLLECTIVE_API = 1 << 9,
	WEFT_EVENT_P2P_API = 1 << 10,
	WEFT_EVENT_LAUNCH = 1 << 11,
	// From v6.
	WEFT_EVENT_COPY_ENGINE = 1 << 12,
};

enum { WEFT_STATE_TRANSFER_BEGAN = 19, WEFT_STATE_KERNEL_ENDED = 22 };

// Each version only adds fields behind these.
struct weft_event {
	union {
		uint8_t kind_v4;
		uint64_t kind;
	};
	weft_name parent;
	int rank;
	union {
		struct {
			const char *op;
			size_t count;
			const char *type;
			int root;
			void *stream;
			bool captured;
		} collective_api;
		struct {
			const char *op;
			size_t count;
			const char *type;
			void *stream;
			bool captured;
		} p2p_api;
		struct {
			void *stream;
		} launch;
		// A copy engine's collective is the same up to type.
		struct {
			uint64_t sequence;
			const char *op;
			const void *from, *to;
			size_t count;
			int root;
			const char *type;
			uint8_t channels;
		} collective;
		struct {
			const char *op;
			const void *buffer;
			const char *type;
			size_t count;
			int peer;
		} p2p;
		struct {
			int pid;
		} transfer;
		struct {
			uint8_t channel;
			uint64_t gpu_time;
		} kernel;
	};
};

#define WEFT_PROFILER_CALLS                                                                     \
	weft_result (*start)(weft_name context, weft_name *handle, const struct weft_event *event); \
	weft_result (*stop)(weft_name handle);                                                      \
	weft_result (*note_state)(weft_name handle, int state, const uint64_t *gpu_time);           \
	weft_result (*finalize)(weft_name context);

struct weft_profiler_v4 {
	const char *name;
	weft_result (*init)(weft_name *context, int *mask, const char *name, uint64_t id, int hosts, int size, int rank, weft_logger logger);
	WEFT_PROFILER_CALLS
};

// Also v6 and v7.
struct weft_profiler_v5 {
	const char *name;
	weft_result (*init)(weft_name *context, uint64_t id, int *mask, const char *name, int hosts, int size, int rank, weft_logger logger);
	WEFT_PROFILER_CALLS
};

#endif
