#include "abi.h"

#include <dlfcn.h>
#include <stdio.h>

#include "log.h"

typedef void *ptr;
typedef struct { int traffic_class; } comm_config;

// CALL(slot, parameter types...)(arguments...) calls a slot of the table t.
#define CALL(slot, ...) ((int (*)(__VA_ARGS__))host_slot_value(t, slot))

host_library host_open(const char *path, int newest, int oldest) {
	host_library out = {.handle = dlopen(path, RTLD_NOW | RTLD_LOCAL)};
	if (!out.handle) {
		snprintf(out.failure, sizeof out.failure, "%s", dlerror());
		return out;
	}
	for (int abi = newest; abi >= oldest && !out.table.slots; abi--) {
		char symbol[32];
		snprintf(symbol, sizeof symbol, "ncclNetPlugin_v%d", abi);
		out.table = (host_table){(uintptr_t)dlsym(out.handle, symbol), abi};
	}
	return out;
}

uintptr_t host_slot_value(host_table t, int slot) { return ((const uintptr_t *)t.slots)[slot]; }

const char *host_string(uintptr_t address) { return (const char *)address; }

static int ignore_profile(ptr *event, int type, ptr handle, int64_t plugin, ptr data) {
	(void)event, (void)type, (void)handle, (void)plugin, (void)data;
	return 0;
}

host_object host_init(host_table t, uint64_t comm_id, int traffic_class) {
	comm_config config = {traffic_class};
	host_object out = {0};
	if (t.abi >= 11)
		out.result = CALL(SLOT_INIT, ptr, uint64_t, ptr, ptr, ptr)(&out.object, comm_id, &config, host_log, ignore_profile);
	else if (t.abi == 10)
		out.result = CALL(SLOT_INIT, ptr, ptr)(host_log, ignore_profile);
	else
		out.result = CALL(SLOT_INIT, ptr)(host_log);
	return out;
}

int host_finalize(host_table t, uintptr_t context) {
	return t.abi >= 11 ? CALL(SLOT_FINALIZE, ptr)((ptr)context) : 0;
}

host_int host_devices(host_table t) {
	host_int out = {.value = HOST_STALE_INT};
	out.result = CALL(SLOT_DEVICES, int *)(&out.value);
	return out;
}

int host_properties(host_table t, int device, unsigned char *properties) {
	return CALL(SLOT_GET_PROPERTIES, int, ptr)(device, properties);
}

host_object host_listen(host_table t, uintptr_t context, int device, uintptr_t handle) {
	host_object out = {0};
	if (t.abi >= 11)
		out.result = CALL(SLOT_LISTEN, ptr, int, ptr, ptr)((ptr)context, device, (ptr)handle, &out.object);
	else
		out.result = CALL(SLOT_LISTEN, int, ptr, ptr)(device, (ptr)handle, &out.object);
	return out;
}

host_object host_connect(host_table t, uintptr_t context, int device, int traffic_class, uintptr_t handle) {
	comm_config config = {traffic_class};
	ptr device_handle = NULL;
	host_object out = {0};
	if (t.abi >= 11)
		out.result = CALL(SLOT_CONNECT, ptr, int, ptr, ptr, ptr)((ptr)context, device, (ptr)handle, &out.object, &device_handle);
	else if (t.abi == 10)
		out.result = CALL(SLOT_CONNECT, int, ptr, ptr, ptr, ptr)(device, &config, (ptr)handle, &out.object, &device_handle);
	else if (t.abi >= 7)
		out.result = CALL(SLOT_CONNECT, int, ptr, ptr, ptr)(device, (ptr)handle, &out.object, &device_handle);
	else
		out.result = CALL(SLOT_CONNECT, int, ptr, ptr)(device, (ptr)handle, &out.object);
	return out;
}

host_object host_accept(host_table t, uintptr_t listen_comm) {
	ptr device_handle = NULL;
	host_object out = {0};
	if (t.abi >= 7)
		out.result = CALL(SLOT_ACCEPT, ptr, ptr, ptr)((ptr)listen_comm, &out.object, &device_handle);
	else
		out.result = CALL(SLOT_ACCEPT, ptr, ptr)((ptr)listen_comm, &out.object);
	return out;
}

int host_close(host_table t, int slot, uintptr_t comm) { return CALL(slot, ptr)((ptr)comm); }

host_object host_reg_mr(host_table t, uintptr_t comm, uintptr_t data, size_t size, int type) {
	host_object out = {0};
	if (t.abi >= 8)
		out.result = CALL(SLOT_REG_MR, ptr, ptr, size_t, int, ptr)((ptr)comm, (ptr)data, size, type, &out.object);
	else
		out.result = CALL(SLOT_REG_MR, ptr, ptr, int, int, ptr)((ptr)comm, (ptr)data, (int)size, type, &out.object);
	return out;
}

host_object host_reg_mr_dma_buf(host_table t, uintptr_t comm, uintptr_t data, size_t size, int type, uint64_t offset, int fd) {
	host_object out = {0};
	out.result = CALL(SLOT_REG_MR_DMA_BUF, ptr, ptr, size_t, int, uint64_t, int, ptr)((ptr)comm, (ptr)data, size, type, offset, fd, &out.object);
	return out;
}

int host_dereg_mr(host_table t, uintptr_t comm, uintptr_t region) {
	return CALL(SLOT_DEREG_MR, ptr, ptr)((ptr)comm, (ptr)region);
}

host_object host_isend(host_table t, uintptr_t comm, host_buffer b) {
	host_object out = {.object = HOST_STALE_OBJECT};
	if (t.abi >= 10)
		out.result = CALL(SLOT_ISEND, ptr, ptr, size_t, int, ptr, ptr, ptr)((ptr)comm, (ptr)b.data, b.size, b.tag, (ptr)b.region, NULL, &out.object);
	else if (t.abi == 9)
		out.result = CALL(SLOT_ISEND, ptr, ptr, size_t, int, ptr, ptr)((ptr)comm, (ptr)b.data, b.size, b.tag, (ptr)b.region, &out.object);
	else
		out.result = CALL(SLOT_ISEND, ptr, ptr, int, int, ptr, ptr)((ptr)comm, (ptr)b.data, (int)b.size, b.tag, (ptr)b.region, &out.object);
	return out;
}

// The arrays of a receive live on the stack, as NCCL's do.
typedef struct {
	ptr data[HOST_MAX_GROUP], regions[HOST_MAX_GROUP];
	size_t wide_sizes[HOST_MAX_GROUP];
	int sizes[HOST_MAX_GROUP], tags[HOST_MAX_GROUP];
} group;

static void spread(group *g, int n, const host_buffer *buffers) {
	for (int i = 0; i < n; i++) {
		g->data[i] = (ptr)buffers[i].data;
		g->regions[i] = (ptr)buffers[i].region;
		g->wide_sizes[i] = buffers[i].size;
		g->sizes[i] = (int)buffers[i].size;
		g->tags[i] = buffers[i].tag;
	}
}

host_object host_irecv(host_table t, uintptr_t comm, int n, const host_buffer *buffers, uintptr_t request) {
	group g;
	spread(&g, n, buffers);
	ptr sizes = t.abi >= 9 ? (ptr)g.wide_sizes : (ptr)g.sizes;
	host_object out = {.object = request};
	if (t.abi >= 10)
		out.result = CALL(SLOT_IRECV, ptr, int, ptr, ptr, ptr, ptr, ptr, ptr)((ptr)comm, n, g.data, sizes, g.tags, g.regions, NULL, &out.object);
	else
		out.result = CALL(SLOT_IRECV, ptr, int, ptr, ptr, ptr, ptr, ptr)((ptr)comm, n, g.data, sizes, g.tags, g.regions, &out.object);
	return out;
}

host_object host_iflush(host_table t, uintptr_t comm, int n, const host_buffer *buffers) {
	group g;
	spread(&g, n, buffers);
	host_object out = {.object = HOST_STALE_OBJECT};
	out.result = CALL(SLOT_IFLUSH, ptr, int, ptr, ptr, ptr, ptr)((ptr)comm, n, g.data, g.sizes, g.regions, &out.object);
	return out;
}

host_status host_test(host_table t, uintptr_t request, int with_sizes) {
	host_status out = {.done = HOST_STALE_INT};
	for (int i = 0; i <= HOST_MAX_GROUP; i++) out.sizes[i] = HOST_STALE_INT;
	out.result = CALL(SLOT_TEST, ptr, int *, int *)((ptr)request, &out.done, with_sizes ? out.sizes : NULL);
	return out;
}
