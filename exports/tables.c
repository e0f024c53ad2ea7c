// The tables that NCCL reads right after dlopen, and the shims behind them. A
// shim bears the first version that has its signature.
#include "tables.h"

#include "_cgo_export.h"
#include "watch.h"

// Neither a forked child nor a NULL that Go would follow gets into Go.
#define ENTER(call) (weft_in_forked_child() ? weft_refuse_child() : (call))
#define ENTER_IF(pointers, name, call) ENTER((pointers) ? (call) : weft_refuse_null(name))

static int traffic_class_of(struct weft_config *config) { return config ? config->traffic_class : WEFT_NO_TRAFFIC_CLASS; }

static weft_result init_v6(weft_logger logger) { return weft_attach(logger); }

static weft_result init_v10(weft_logger logger, void *profiler) { return weft_attach(logger); }

static weft_result init_v11(weft_name *context, uint64_t id, struct weft_config *config, weft_logger logger, void *profiler) {
	if (context) *context = WEFT_NO_CONTEXT;
	weft_result result = weft_attach(logger);
	return result != WEFT_SUCCESS ? result : ENTER_IF(context, "init", weftOpenContext(traffic_class_of(config), context));
}

static weft_result finalize_v12(weft_name context) { return ENTER(weftFinalize(context)); }

// The releases that take v11, 2.28 and 2.29, may next forget this library's name.
static weft_result finalize_v11(weft_name context) {
	int count = 0;
	if (ENTER(weftDevices(&count)) == WEFT_SUCCESS && count > 0) weft_load_alias();
	return finalize_v12(context);
}

static weft_result devices(int *count) { return ENTER_IF(count, "devices", weftDevices(count)); }

// Fields that are not named become zero.
#define GET_PROPERTIES(version, ...)                                                                             \
	static weft_result get_properties_##version(int device, struct weft_properties_##version *properties) {      \
		struct weft_properties p;                                                                                \
		weft_result result = ENTER_IF(properties, "getProperties", weftProperties(device, &p));                  \
		if (result == WEFT_SUCCESS)                                                                              \
			*properties = (struct weft_properties_##version){                                                    \
				.name = p.name, .pci_path = p.pci_path, .guid = p.guid, .pointers = p.pointers, .speed = p.speed, \
				.port = p.port, .latency = p.latency, .max_comms = p.max_comms, .max_recvs = p.max_recvs,        \
				__VA_ARGS__};                                                                                    \
		return result;                                                                                           \
	}
#define FROM_V9 .member_count = 1, .members = {device}, .max_p2p_bytes = 1 << 30, .max_collective_bytes = 1 << 30

GET_PROPERTIES(v6)
GET_PROPERTIES(v7)
GET_PROPERTIES(v8)
GET_PROPERTIES(v9, FROM_V9)
GET_PROPERTIES(v11, FROM_V9, .max_multi_request = 1)
GET_PROPERTIES(v12, FROM_V9, .max_multi_request = 1, .rail = p.rail, .plane = p.plane)

static weft_result listen_v11(weft_name context, int device, void *handle, weft_name *listener) {
	return ENTER_IF(handle && listener, "listen", weftListen(context, device, handle, listener));
}

static weft_result listen_v6(int device, void *handle, weft_name *listener) { return listen_v11(WEFT_NO_CONTEXT, device, handle, listener); }

static weft_result connect_v11(weft_name context, int device, void *handle, weft_name *comm, void *offload) {
	return ENTER_IF(handle && comm, "connect", weftConnect(context, WEFT_NO_TRAFFIC_CLASS, device, handle, comm));
}

static weft_result connect_v10(int device, struct weft_config *config, void *handle, weft_name *comm, void *offload) {
	return ENTER_IF(handle && comm, "connect", weftConnect(WEFT_NO_CONTEXT, traffic_class_of(config), device, handle, comm));
}

static weft_result connect_v7(int device, void *handle, weft_name *comm, void *offload) { return connect_v10(device, NULL, handle, comm, NULL); }

static weft_result connect_v6(int device, void *handle, weft_name *comm) { return connect_v7(device, handle, comm, NULL); }

static weft_result accept_v6(weft_name listener, weft_name *comm) { return ENTER_IF(comm, "accept", weftAccept(listener, comm)); }

static weft_result accept_v7(weft_name listener, weft_name *comm, void *offload) { return accept_v6(listener, comm); }

static weft_result reg_mr_v8(weft_name comm, void *data, size_t size, int type, weft_name *buffer) {
	return ENTER_IF(buffer, "regMr", weftRegister(comm, data, size, type, 0, -1, buffer));
}

static weft_result reg_mr_v6(weft_name comm, void *data, int size, int type, weft_name *buffer) { return reg_mr_v8(comm, data, size, type, buffer); }

static weft_result reg_mr_dmabuf(weft_name comm, void *data, size_t size, int type, uint64_t offset, int fd, weft_name *buffer) {
	// RCCL marks a buffer of several segments so; it then tries another way.
	if (fd < 0) return WEFT_INVALID_USAGE;
	return ENTER_IF(buffer, "regMrDmaBuf", weftRegister(comm, data, size, type, offset, fd, buffer));
}

static weft_result dereg_mr(weft_name comm, weft_name buffer) { return ENTER(weftDeregister(buffer)); }

static weft_result isend_v9(weft_name comm, void *data, size_t size, int tag, weft_name buffer, weft_name *request) {
	return ENTER_IF(request, "isend",
	                weft_post_fast(comm, true, data, size, tag, buffer, request) ? WEFT_SUCCESS : weftSend(comm, data, size, tag, buffer, request));
}

static weft_result isend_v6(weft_name comm, void *data, int size, int tag, weft_name buffer, weft_name *request) {
	return isend_v9(comm, data, size, tag, buffer, request);
}

static weft_result isend_v10(weft_name comm, void *data, size_t size, int tag, weft_name buffer, void *profile, weft_name *request) {
	return isend_v9(comm, data, size, tag, buffer, request);
}

// widen passes a NULL on, to be refused.
static size_t *widen(int count, const int *sizes, size_t wide[WEFT_MAX_GROUP]) {
	if (!sizes) return NULL;
	for (int i = 0; i < count && i < WEFT_MAX_GROUP; i++) wide[i] = sizes[i];
	return wide;
}

static weft_result receive(weft_name comm, int count, void **data, size_t *sizes, int *tags, weft_name *buffers, weft_name *request) {
	if (count == 1 && weft_post_fast(comm, false, *data, *sizes, *tags, *buffers, request)) return WEFT_SUCCESS;
	return weftReceive(comm, count, data, sizes, tags, buffers, request);
}

static weft_result irecv_v9(weft_name comm, int count, void **data, size_t *sizes, int *tags, weft_name *buffers, weft_name *request) {
	return ENTER_IF(data && sizes && tags && buffers && request, "irecv", receive(comm, count, data, sizes, tags, buffers, request));
}

static weft_result irecv_v6(weft_name comm, int count, void **data, int *sizes, int *tags, weft_name *buffers, weft_name *request) {
	size_t wide[WEFT_MAX_GROUP];
	return irecv_v9(comm, count, data, widen(count, sizes, wide), tags, buffers, request);
}

static weft_result irecv_v10(weft_name comm, int count, void **data, size_t *sizes, int *tags, weft_name *buffers, void **profiles,
                             weft_name *request) {
	return irecv_v9(comm, count, data, sizes, tags, buffers, request);
}

static weft_result iflush(weft_name comm, int count, void **data, int *sizes, weft_name *buffers, weft_name *request) {
	size_t wide[WEFT_MAX_GROUP];
	return ENTER_IF(data && sizes && buffers && request, "iflush", weftFlush(comm, count, data, widen(count, sizes, wide), buffers, request));
}

static weft_result test(weft_name request, int *done, int *sizes) { return ENTER_IF(done, "test", weft_test(request, done, sizes)); }

static weft_result close_comm(weft_name comm) { return ENTER(weftCloseComm(comm)); }

static weft_result close_listen(weft_name listener) { return ENTER(weftCloseListener(listener)); }

// The slots that stay NULL are for device offload, hints, and fusing devices, which weft does itself.
#define SHIMS(INIT, PROPERTIES, LISTEN, CONNECT, ACCEPT, REG_MR, TRANSFER)                                          \
	.name = "weft", .init = init_##INIT, .devices = devices, .get_properties = get_properties_##PROPERTIES,         \
	.listen = listen_##LISTEN, .connect = connect_##CONNECT, .accept = accept_##ACCEPT, .reg_mr = reg_mr_##REG_MR,  \
	.reg_mr_dmabuf = reg_mr_dmabuf, .dereg_mr = dereg_mr, .isend = isend_##TRANSFER, .irecv = irecv_##TRANSFER,     \
	.iflush = iflush, .test = test, .close_send = close_comm, .close_recv = close_comm, .close_listen = close_listen

#pragma GCC diagnostic error "-Wincompatible-pointer-types"

const struct weft_net_v6 ncclNetPlugin_v6 = {SHIMS(v6, v6, v6, v6, v6, v6, v6)};
const struct weft_net_v7 ncclNetPlugin_v7 = {SHIMS(v6, v7, v6, v7, v7, v6, v6)};
const struct weft_net_v8 ncclNetPlugin_v8 = {SHIMS(v6, v8, v6, v7, v7, v8, v6)};
const struct weft_net_v9 ncclNetPlugin_v9 = {SHIMS(v6, v9, v6, v7, v7, v8, v9)};
const struct weft_net_v10 ncclNetPlugin_v10 = {SHIMS(v10, v9, v6, v10, v7, v8, v10)};
const struct weft_net_v11 ncclNetPlugin_v11 = {SHIMS(v11, v11, v11, v11, v7, v8, v10), .finalize = finalize_v11};
const struct weft_net_v12 ncclNetPlugin_v12 = {SHIMS(v11, v12, v11, v11, v7, v8, v10), .finalize = finalize_v12};
