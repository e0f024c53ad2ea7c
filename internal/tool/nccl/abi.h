// Calls into a plugin's table, one wrapper per slot, each hiding the differences between ABI versions.
// Plugin objects cross into Go as integers: a plugin may use small ids, which Go must not take for pointers.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { HOST_MAX_GROUP = 8, HOST_POISON = 0xA5 };

// What an output holds when the plugin did not write it.
#define HOST_STALE_OBJECT ((uintptr_t)0xA5A5A5A5A5A5A5A5ull)
#define HOST_STALE_INT ((int)0xA5A5A5A5u)

enum host_slot {
	SLOT_NAME, SLOT_INIT, SLOT_DEVICES, SLOT_GET_PROPERTIES, SLOT_LISTEN, SLOT_CONNECT, SLOT_ACCEPT,
	SLOT_REG_MR, SLOT_REG_MR_DMA_BUF, SLOT_DEREG_MR, SLOT_ISEND, SLOT_IRECV, SLOT_IFLUSH, SLOT_TEST,
	SLOT_CLOSE_SEND, SLOT_CLOSE_RECV, SLOT_CLOSE_LISTEN, SLOT_GET_DEVICE_MR, SLOT_IRECV_CONSUMED,
	SLOT_MAKE_VDEVICE, SLOT_FINALIZE, SLOT_SET_NET_ATTR,
};

typedef struct { uintptr_t slots; int abi; } host_table;
typedef struct { int result; uintptr_t object; } host_object;
typedef struct { int result; int value; } host_int;
typedef struct { uintptr_t data; size_t size; uintptr_t region; int tag; } host_buffer;
typedef struct { int result; int done; int sizes[HOST_MAX_GROUP + 1]; } host_status;
typedef struct { void *handle; host_table table; char failure[1024]; } host_library;

host_library host_open(const char *path, int newest, int oldest);
uintptr_t host_slot_value(host_table t, int slot);
const char *host_string(uintptr_t address);

host_object host_init(host_table t, uint64_t comm_id, int traffic_class);
int host_finalize(host_table t, uintptr_t context);
host_int host_devices(host_table t);
int host_properties(host_table t, int device, unsigned char *properties);

host_object host_listen(host_table t, uintptr_t context, int device, uintptr_t handle);
host_object host_connect(host_table t, uintptr_t context, int device, int traffic_class, uintptr_t handle);
host_object host_accept(host_table t, uintptr_t listen_comm);
int host_close(host_table t, int slot, uintptr_t comm);

host_object host_reg_mr(host_table t, uintptr_t comm, uintptr_t data, size_t size, int type);
host_object host_reg_mr_dma_buf(host_table t, uintptr_t comm, uintptr_t data, size_t size, int type, uint64_t offset, int fd);
int host_dereg_mr(host_table t, uintptr_t comm, uintptr_t region);

host_object host_isend(host_table t, uintptr_t comm, host_buffer buffer);
host_object host_irecv(host_table t, uintptr_t comm, int n, const host_buffer *buffers, uintptr_t request);
host_object host_iflush(host_table t, uintptr_t comm, int n, const host_buffer *buffers);
host_status host_test(host_table t, uintptr_t request, int with_sizes);
