// The table that NCCL reads right after dlopen, and the shims behind it.
#include "_cgo_export.h"
#include "abi.h"

#define ENTER(call) (weft_in_forked_child() ? weft_refuse_child() : (call))

static weft_result init(weft_logger logger) {
	weft_attach(logger);
	return ENTER(WEFT_SUCCESS);
}

static weft_result devices(int *count) { return ENTER(weftDevices(count)); }

static weft_result get_properties_v8(int device, struct weft_properties_v8 *properties) {
	struct weft_properties p;
	weft_result result = ENTER(weftProperties(device, &p));
	if (result == WEFT_SUCCESS)
		*properties = (struct weft_properties_v8){
			.name = p.name, .pci_path = p.pci_path, .guid = p.guid, .pointers = p.pointers,
			.speed = p.speed, .port = p.port, .max_comms = p.max_comms, .max_recvs = p.max_recvs,
		};
	return result;
}

static weft_result listen_on(int device, void *handle, weft_name *listener) { return ENTER(weftListen(device, handle, listener)); }

static weft_result connect_to(int device, void *handle, weft_name *comm, void *offload) {
	return ENTER(weftConnect(device, handle, comm));
}

static weft_result accept_from(weft_name listener, weft_name *comm, void *offload) { return ENTER(weftAccept(listener, comm)); }

static weft_result reg_mr(weft_name comm, void *data, size_t size, int type, weft_name *buffer) {
	return ENTER(weftRegister(comm, data, size, type, 0, -1, buffer));
}

static weft_result reg_mr_dmabuf(weft_name comm, void *data, size_t size, int type, uint64_t offset, int fd, weft_name *buffer) {
	// RCCL marks a buffer of several segments so; it then tries another way.
	if (fd < 0) return WEFT_INVALID_USAGE;
	return ENTER(weftRegister(comm, data, size, type, offset, fd, buffer));
}

static weft_result dereg_mr(weft_name comm, weft_name buffer) { return ENTER(weftDeregister(buffer)); }

static weft_result isend(weft_name comm, void *data, int size, int tag, weft_name buffer, weft_name *request) {
	return ENTER(weftSend(comm, data, size, tag, buffer, request));
}

struct sizes {
	int64_t of[WEFT_MAX_GROUP];
};

static struct sizes widen(int count, const int *sizes) {
	struct sizes wide = {0};
	for (int i = 0; i < count && i < WEFT_MAX_GROUP; i++) wide.of[i] = sizes[i];
	return wide;
}

static weft_result irecv(weft_name comm, int count, void **data, int *sizes, int *tags, weft_name *buffers, weft_name *request) {
	struct sizes wide = widen(count, sizes);
	return ENTER(weftReceive(comm, count, data, wide.of, tags, buffers, request));
}

static weft_result iflush(weft_name comm, int count, void **data, int *sizes, weft_name *buffers, weft_name *request) {
	struct sizes wide = widen(count, sizes);
	return ENTER(weftFlush(comm, count, data, wide.of, buffers, request));
}

static weft_result test(weft_name request, int *done, int *sizes) { return ENTER(weftTest(request, done, sizes)); }

static weft_result close_comm(weft_name comm) { return ENTER(weftCloseComm(comm)); }

static weft_result close_listen(weft_name listener) { return ENTER(weftCloseListener(listener)); }

const struct weft_net_v8 ncclNetPlugin_v8 = {
	.name = "weft", .init = init, .devices = devices, .get_properties = get_properties_v8,
	.listen = listen_on, .connect = connect_to, .accept = accept_from,
	.reg_mr = reg_mr, .reg_mr_dmabuf = reg_mr_dmabuf, .dereg_mr = dereg_mr,
	.isend = isend, .irecv = irecv, .iflush = iflush, .test = test,
	.close_send = close_comm, .close_recv = close_comm, .close_listen = close_listen,
};
