// The profiler's tables, and the shims that pass NCCL's events to the record. They never fail: the job matters more.
#include "profiler.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "_cgo_export.h"
#include "record.h"
#include "stopwatch.h"

// A handle is a number, so that it needs no memory and a stale one does no harm. NCCL keeps those
// of a graph's calls for as long as the graph lives.
enum handle_kind { GROUP = 1, CALL, CAPTURED_CALL, TIMED_LAUNCH, TASK, KERNEL, TRANSFER };

static _Atomic int own_pid;

static weft_name handle_of(enum handle_kind kind, uint64_t value) { return value ? (uint64_t)kind << WEFT_TASK_BITS | value : 0; }

static enum handle_kind kind_of(weft_name handle) { return handle >> WEFT_TASK_BITS; }

static uint64_t value_of(weft_name handle) { return handle & ((1ull << WEFT_TASK_BITS) - 1); }

static struct weft_origin origin_of(weft_name parent) { return (struct weft_origin){value_of(parent), kind_of(parent) == CAPTURED_CALL}; }

static struct weft_signature signature_of(const char *op, uint64_t count, const char *type, int peer) {
	struct weft_signature signature = {.count = count, .peer = peer};
	if (op) strncpy(signature.op, op, WEFT_WORD - 1);
	if (type) strncpy(signature.type, type, WEFT_WORD - 1);
	return signature;
}

static weft_name enter(struct weft_record *record, struct weft_signature signature, weft_name group, bool captured) {
	weft_record_enter(record, &signature, (struct weft_origin){value_of(group), captured});
	return handle_of(captured ? CAPTURED_CALL : CALL, value_of(group));
}

static struct weft_signature collective_of(const struct weft_event *e) {
	return signature_of(e->collective.op, e->collective.count, e->collective.type, e->collective.root);
}

static weft_name start_event(struct weft_record *record, uint64_t kind, const struct weft_event *e) {
	struct weft_signature signature;
	switch (kind) {
	case WEFT_EVENT_COLLECTIVE_API:
		signature = signature_of(e->collective_api.op, e->collective_api.count, e->collective_api.type, e->collective_api.root);
		return enter(record, signature, e->parent, e->collective_api.captured);
	case WEFT_EVENT_P2P_API:
		return enter(record, signature_of(e->p2p_api.op, e->p2p_api.count, e->p2p_api.type, WEFT_NO_PEER), e->parent, e->p2p_api.captured);
	case WEFT_EVENT_LAUNCH:
		return handle_of(TIMED_LAUNCH, weft_record_launch(record, e->launch.stream));
	case WEFT_EVENT_COLLECTIVE:
		signature = collective_of(e);
		return handle_of(TASK, weft_record_collective(record, &signature, origin_of(e->parent), e->collective.channels));
	case WEFT_EVENT_COPY_ENGINE:
		signature = collective_of(e);
		weft_record_copy(record, &signature, origin_of(e->parent));
		return 0;
	case WEFT_EVENT_P2P:
		signature = signature_of(e->p2p.op, e->p2p.count, e->p2p.type, e->p2p.peer);
		return handle_of(TASK, weft_record_p2p(record, &signature, origin_of(e->parent)));
	case WEFT_EVENT_TRANSFER: // with PXN, a proxy thread also sends for other processes, under their contexts
		return e->transfer.pid == own_pid ? handle_of(TRANSFER, weft_record_name(record)) : 0;
	case WEFT_EVENT_KERNEL:
		if (kind_of(e->parent) != TASK) return 0;
		weft_record_kernel_began(value_of(e->parent), e->kernel.gpu_time);
		return handle_of(KERNEL, value_of(e->parent));
	}
	return 0;
}

// A group may begin on a communicator that has no record, and go on to one that has.
static weft_name start_after(uint64_t group_kind, weft_name context, uint64_t kind, const struct weft_event *event) {
	if (weft_in_forked_child()) return 0;
	if (kind == group_kind) return handle_of(GROUP, weft_group_begin());
	struct weft_record *record = weft_record_find(context);
	return record ? start_event(record, kind, event) : 0;
}

static weft_result start_v4(weft_name context, weft_name *handle, const struct weft_event *event) {
	*handle = start_after(WEFT_EVENT_PLAN, context, event->kind_v4, event);
	struct weft_record *record = *handle && event->kind_v4 == WEFT_EVENT_COLLECTIVE ? weft_record_find(context) : NULL;
	if (record) {
		struct weft_signature signature = collective_of(event);
		weft_record_sequence(record, &signature, event->collective.sequence);
	}
	return WEFT_SUCCESS;
}

static weft_result start_v5(weft_name context, weft_name *handle, const struct weft_event *event) {
	*handle = start_after(WEFT_EVENT_GROUP_API, context, event->kind, event);
	return WEFT_SUCCESS;
}

static struct weft_record *record_of_transfer(weft_name handle) { return kind_of(handle) == TRANSFER ? weft_record_find(value_of(handle)) : NULL; }

static weft_result stop(weft_name handle) {
	struct weft_record *record = record_of_transfer(handle);
	if (record) weft_record_transfer_ended(record);
	if (kind_of(handle) == GROUP) weft_group_end(value_of(handle));
	if (kind_of(handle) == TIMED_LAUNCH) weft_record_launched(value_of(handle));
	return WEFT_SUCCESS;
}

static weft_result note_state(weft_name handle, int state, const uint64_t *gpu_time) {
	// NCCL starts a transfer's event for CollNet too, and never stops it. Only the network's reach this state.
	struct weft_record *record = record_of_transfer(handle);
	if (record && state == WEFT_STATE_TRANSFER_BEGAN) weft_record_transfer_began(record);
	if (kind_of(handle) == KERNEL && state == WEFT_STATE_KERNEL_ENDED) weft_record_kernel_ended(value_of(handle), *gpu_time);
	return WEFT_SUCCESS;
}

static int mask_for(const struct weft_communicator *communicator) {
	int mask = WEFT_EVENT_COLLECTIVE | WEFT_EVENT_P2P | WEFT_EVENT_TRANSFER | (communicator->kernel_events ? WEFT_EVENT_KERNEL : 0);
	if (communicator->version == 4) return mask | WEFT_EVENT_PLAN;
	mask |= WEFT_EVENT_GROUP_API | WEFT_EVENT_COLLECTIVE_API | WEFT_EVENT_P2P_API | WEFT_EVENT_LAUNCH;
	return communicator->version == 5 ? mask : mask | WEFT_EVENT_COPY_ENGINE;
}

// The process has one mask. It is the same for every communicator, and never changes.
static weft_result init(int version, weft_name *context, uint64_t id, int *mask, const char *name, int hosts, int size, int rank,
                        weft_logger logger) {
	struct weft_communicator communicator = {.id = id, .version = version, .hosts = hosts, .size = size, .rank = rank};
	*context = WEFT_NO_CONTEXT;
	if (!weft_attach_profiler(logger, &communicator)) return WEFT_SUCCESS;
	own_pid = getpid();
	*mask = mask_for(&communicator);
	if (size < 2) return WEFT_SUCCESS;
	if (name) snprintf(communicator.name, sizeof communicator.name, "%s", name);
	if (communicator.timed) weft_stopwatch_find_driver();
	struct weft_record *record = weft_record_open(&communicator);
	if (!record) {
		weft_log(1, "has no room to record another communicator, so a report of a stuck job will leave it out");
		return WEFT_SUCCESS;
	}
	*context = weft_record_name(record);
	weftOpenCommunicator(record);
	return WEFT_SUCCESS;
}

static weft_result init_v4(weft_name *context, int *mask, const char *name, uint64_t id, int hosts, int size, int rank,
                           weft_logger logger) {
	return init(4, context, id, mask, name, hosts, size, rank, logger);
}

#define INIT(version)                                                                                              \
	static weft_result init_v##version(weft_name *context, uint64_t id, int *mask, const char *name, int hosts, \
	                                   int size, int rank, weft_logger logger) {                                \
		return init(version, context, id, mask, name, hosts, size, rank, logger);                               \
	}

INIT(5)
INIT(6)
INIT(7)

static weft_result finalize(weft_name context) {
	struct weft_record *record = weft_record_find(context);
	if (!record || weft_in_forked_child()) return WEFT_SUCCESS;
	weftCloseCommunicator(record);
	weft_record_close(record);
	return WEFT_SUCCESS;
}

const struct weft_profiler_v4 ncclProfiler_v4 = {"weft", init_v4, start_v4, stop, note_state, finalize};
const struct weft_profiler_v5 ncclProfiler_v5 = {"weft", init_v5, start_v5, stop, note_state, finalize};
const struct weft_profiler_v5 ncclProfiler_v6 = {"weft", init_v6, start_v5, stop, note_state, finalize};
const struct weft_profiler_v5 ncclProfiler_v7 = {"weft", init_v7, start_v5, stop, note_state, finalize};
