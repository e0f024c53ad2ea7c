// NCCL's network plugin ABI, as far as weft uses it. Objects are integer names
// that travel in NCCL's pointers; both are one machine word.
#ifndef WEFT_ABI_H
#define WEFT_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef int weft_result;
enum { WEFT_SUCCESS = 0, WEFT_INTERNAL_ERROR = 3, WEFT_INVALID_USAGE = 5 };

typedef uint64_t weft_name;
typedef void (*weft_logger)(int level, unsigned long subsystems, const char *file, int line, const char *format, ...);

enum { WEFT_MAX_GROUP = 8 };

// What every version's properties are filled from.
struct weft_properties {
	char *name, *pci_path;
	uint64_t guid;
	int pointers, speed, port, max_comms, max_recvs;
};

struct weft_properties_v8 {
	char *name, *pci_path;
	uint64_t guid;
	int pointers, registration_is_global, speed, port;
	float latency;
	int max_comms, max_recvs, device_type, device_version;
};

struct weft_net_v8 {
	const char *name;
	weft_result (*init)(weft_logger logger);
	weft_result (*devices)(int *count);
	weft_result (*get_properties)(int device, struct weft_properties_v8 *properties);
	weft_result (*listen)(int device, void *handle, weft_name *listener);
	weft_result (*connect)(int device, void *handle, weft_name *comm, void *offload);
	weft_result (*accept)(weft_name listener, weft_name *comm, void *offload);
	weft_result (*reg_mr)(weft_name comm, void *data, size_t size, int type, weft_name *buffer);
	weft_result (*reg_mr_dmabuf)(weft_name comm, void *data, size_t size, int type, uint64_t offset, int fd, weft_name *buffer);
	weft_result (*dereg_mr)(weft_name comm, weft_name buffer);
	weft_result (*isend)(weft_name comm, void *data, int size, int tag, weft_name buffer, weft_name *request);
	weft_result (*irecv)(weft_name comm, int count, void **data, int *sizes, int *tags, weft_name *buffers, weft_name *request);
	weft_result (*iflush)(weft_name comm, int count, void **data, int *sizes, weft_name *buffers, weft_name *request);
	weft_result (*test)(weft_name request, int *done, int *sizes);
	weft_result (*close_send)(weft_name comm);
	weft_result (*close_recv)(weft_name comm);
	weft_result (*close_listen)(weft_name listener);
	void *get_device_mr, *irecv_consumed;
};

// The process's life: guest.c.
void weft_attach(weft_logger logger);
int weft_in_forked_child(void);
weft_result weft_refuse_child(void);
void weft_log(int warning, const char *line);

#endif
