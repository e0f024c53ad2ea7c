// A transport that costs nothing, to show what NCCL itself allows. It works only
// in two_ranks.cc, where both ranks share a process, and only for timing: it leaves
// the Simple protocol's payload where it is, so the sums are wrong.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "../../exports/tables.h"

// LL's payload is copied all the same, as the GPU waits for the flags in it.
enum { LL_SLOT = 64 << 10, SLOTS = 64, SPEED_OF_UNKNOWN_LINK = 10000 };

struct request {
	void *buffer;
	int size;
	atomic_int done;
};

// One link is the listener and both comms. It is never freed.
struct link {
	struct request receives[SLOTS], sends[SLOTS];
	atomic_uint posted;
	unsigned sent;
};

static weft_result init(weft_logger logger) { return WEFT_SUCCESS; }

static weft_result devices(int *count) {
	*count = 1;
	return WEFT_SUCCESS;
}

static weft_result get_properties(int device, struct weft_properties_v8 *properties) {
	*properties = (struct weft_properties_v8){
		.name = "limit", .pointers = 1, .speed = SPEED_OF_UNKNOWN_LINK, .max_comms = 1 << 16, .max_recvs = 1,
	};
	return WEFT_SUCCESS;
}

static weft_result open_link(int device, void *handle, weft_name *listener) {
	*listener = (weft_name)calloc(1, sizeof(struct link));
	memcpy(handle, listener, sizeof *listener);
	return *listener ? WEFT_SUCCESS : WEFT_INTERNAL_ERROR;
}

static weft_result connect_link(int device, void *handle, weft_name *comm, void *offload) {
	memcpy(comm, handle, sizeof *comm);
	return WEFT_SUCCESS;
}

static weft_result accept_link(weft_name listener, weft_name *comm, void *offload) {
	*comm = listener;
	return WEFT_SUCCESS;
}

static weft_result reg_mr(weft_name comm, void *data, size_t size, int type, weft_name *buffer) {
	*buffer = comm;
	return WEFT_SUCCESS;
}

static weft_result dereg_mr(weft_name comm, weft_name buffer) { return WEFT_SUCCESS; }

static weft_result isend(weft_name comm, void *data, int size, int tag, weft_name buffer, weft_name *request) {
	struct link *link = (struct link *)comm;
	*request = 0;
	if (link->sent == link->posted) return WEFT_SUCCESS;
	struct request *receive = &link->receives[link->sent % SLOTS], *send = &link->sends[link->sent++ % SLOTS];
	if (size > receive->size) return WEFT_INVALID_USAGE;
	if (receive->size <= LL_SLOT) memcpy(receive->buffer, data, size);
	receive->size = send->size = size;
	receive->done = send->done = 1;
	*request = (weft_name)send;
	return WEFT_SUCCESS;
}

// NCCL has at most 32 requests open, so a slot is free by the time that it comes round.
static weft_result irecv(weft_name comm, int count, void **data, int *sizes, int *tags, weft_name *buffers, weft_name *request) {
	struct link *link = (struct link *)comm;
	struct request *receive = &link->receives[link->posted % SLOTS];
	receive->buffer = data[0], receive->size = sizes[0], receive->done = 0;
	link->posted++;
	*request = (weft_name)receive;
	return WEFT_SUCCESS;
}

static weft_result test(weft_name name, int *done, int *sizes) {
	struct request *request = (struct request *)name;
	if ((*done = request->done) && sizes) *sizes = request->size;
	return WEFT_SUCCESS;
}

static weft_result close_link(weft_name comm) { return WEFT_SUCCESS; }

const struct weft_net_v8 ncclNetPlugin_v8 = {
	.name = "limit", .init = init, .devices = devices, .get_properties = get_properties,
	.listen = open_link, .connect = connect_link, .accept = accept_link, .reg_mr = reg_mr, .dereg_mr = dereg_mr,
	.isend = isend, .irecv = irecv, .test = test, .close_send = close_link, .close_recv = close_link, .close_listen = close_link,
};
