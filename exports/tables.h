// NCCL's network plugin ABI from v6 to v12, as far as weft uses it. RCCL's is
// the same. test/abi pins every offset.
#ifndef WEFT_TABLES_H
#define WEFT_TABLES_H

#include "abi.h"

struct weft_config {
	int traffic_class;
};

struct weft_properties_v6 {
	char *name, *pci_path;
	uint64_t guid;
	int pointers, speed, port;
	float latency;
	int max_comms, max_recvs;
};

struct weft_properties_v7 {
	char *name, *pci_path;
	uint64_t guid;
	int pointers, speed, port;
	float latency;
	int max_comms, max_recvs, device_type, device_version;
};

struct weft_properties_v8 {
	char *name, *pci_path;
	uint64_t guid;
	int pointers, registration_is_global, speed, port;
	float latency;
	int max_comms, max_recvs, device_type, device_version;
};

#define WEFT_PROPERTIES_FROM_V9(most_members)                       \
	char *name, *pci_path;                                          \
	uint64_t guid;                                                  \
	int pointers, registration_is_global, force_flush, speed, port; \
	float latency;                                                  \
	int max_comms, max_recvs, device_type, device_version;          \
	int member_count, members[most_members];                        \
	size_t max_p2p_bytes, max_collective_bytes

// Also v10's.
struct weft_properties_v9 {
	WEFT_PROPERTIES_FROM_V9(4);
};

struct weft_properties_v11 {
	WEFT_PROPERTIES_FROM_V9(4);
	int max_multi_request;
};

struct weft_properties_v12 {
	WEFT_PROPERTIES_FROM_V9(8);
	int max_multi_request;
	int16_t rail, plane;
};

// Each signature bears the first version that has it.
typedef weft_result weft_init_v6(weft_logger logger);
typedef weft_result weft_init_v10(weft_logger logger, void *profiler);
typedef weft_result weft_init_v11(weft_name *context, uint64_t id, struct weft_config *config, weft_logger logger, void *profiler);
typedef weft_result weft_listen_v6(int device, void *handle, weft_name *listener);
typedef weft_result weft_listen_v11(weft_name context, int device, void *handle, weft_name *listener);
typedef weft_result weft_connect_v6(int device, void *handle, weft_name *comm);
typedef weft_result weft_connect_v7(int device, void *handle, weft_name *comm, void *offload);
typedef weft_result weft_connect_v10(int device, struct weft_config *config, void *handle, weft_name *comm, void *offload);
typedef weft_result weft_connect_v11(weft_name context, int device, void *handle, weft_name *comm, void *offload);
typedef weft_result weft_accept_v6(weft_name listener, weft_name *comm);
typedef weft_result weft_accept_v7(weft_name listener, weft_name *comm, void *offload);
typedef weft_result weft_reg_mr_v6(weft_name comm, void *data, int size, int type, weft_name *buffer);
typedef weft_result weft_reg_mr_v8(weft_name comm, void *data, size_t size, int type, weft_name *buffer);
typedef weft_result weft_isend_v6(weft_name comm, void *data, int size, int tag, weft_name buffer, weft_name *request);
typedef weft_result weft_isend_v9(weft_name comm, void *data, size_t size, int tag, weft_name buffer, weft_name *request);
typedef weft_result weft_isend_v10(weft_name comm, void *data, size_t size, int tag, weft_name buffer, void *profile, weft_name *request);
typedef weft_result weft_irecv_v6(weft_name comm, int count, void **data, int *sizes, int *tags, weft_name *buffers, weft_name *request);
typedef weft_result weft_irecv_v9(weft_name comm, int count, void **data, size_t *sizes, int *tags, weft_name *buffers, weft_name *request);
typedef weft_result weft_irecv_v10(weft_name comm, int count, void **data, size_t *sizes, int *tags, weft_name *buffers, void **profiles,
                                   weft_name *request);

// The slots that every table starts with. The arguments choose their signatures.
#define WEFT_SLOTS(INIT, PROPERTIES, LISTEN, CONNECT, ACCEPT, REG_MR, TRANSFER)                                                   \
	const char *name;                                                                                                             \
	weft_init_##INIT *init;                                                                                                       \
	weft_result (*devices)(int *count);                                                                                           \
	weft_result (*get_properties)(int device, struct weft_properties_##PROPERTIES *properties);                                   \
	weft_listen_##LISTEN *listen;                                                                                                 \
	weft_connect_##CONNECT *connect;                                                                                              \
	weft_accept_##ACCEPT *accept;                                                                                                 \
	weft_reg_mr_##REG_MR *reg_mr;                                                                                                 \
	weft_result (*reg_mr_dmabuf)(weft_name comm, void *data, size_t size, int type, uint64_t offset, int fd, weft_name *buffer);  \
	weft_result (*dereg_mr)(weft_name comm, weft_name buffer);                                                                    \
	weft_isend_##TRANSFER *isend;                                                                                                 \
	weft_irecv_##TRANSFER *irecv;                                                                                                 \
	weft_result (*iflush)(weft_name comm, int count, void **data, int *sizes, weft_name *buffers, weft_name *request);            \
	weft_result (*test)(weft_name request, int *done, int *sizes);                                                                \
	weft_result (*close_send)(weft_name comm);                                                                                    \
	weft_result (*close_recv)(weft_name comm);                                                                                    \
	weft_result (*close_listen)(weft_name listener)

struct weft_net_v6 {
	WEFT_SLOTS(v6, v6, v6, v6, v6, v6, v6);
};

struct weft_net_v7 {
	WEFT_SLOTS(v6, v7, v6, v7, v7, v6, v6);
	void *get_device_mr, *irecv_consumed;
};

struct weft_net_v8 {
	WEFT_SLOTS(v6, v8, v6, v7, v7, v8, v6);
	void *get_device_mr, *irecv_consumed;
};

struct weft_net_v9 {
	WEFT_SLOTS(v6, v9, v6, v7, v7, v8, v9);
	void *get_device_mr, *irecv_consumed, *make_device;
};

struct weft_net_v10 {
	WEFT_SLOTS(v10, v9, v6, v10, v7, v8, v10);
	void *get_device_mr, *irecv_consumed, *make_device;
};

struct weft_net_v11 {
	WEFT_SLOTS(v11, v11, v11, v11, v7, v8, v10);
	void *get_device_mr, *irecv_consumed, *make_device;
	weft_result (*finalize)(weft_name context);
	void *set_attributes;
};

struct weft_net_v12 {
	WEFT_SLOTS(v11, v12, v11, v11, v7, v8, v10);
	void *get_device_mr, *irecv_consumed, *make_device;
	weft_result (*finalize)(weft_name context);
	void *set_attributes;
};

#endif
