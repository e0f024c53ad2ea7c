// What the shims and Go share. Objects are integer names that travel in NCCL's
// pointers; both are one machine word.
#ifndef WEFT_ABI_H
#define WEFT_ABI_H

#include <stddef.h>
#include <stdint.h>

typedef int weft_result;
enum { WEFT_SUCCESS = 0, WEFT_INTERNAL_ERROR = 3, WEFT_INVALID_USAGE = 5 };

typedef uint64_t weft_name;
typedef void (*weft_logger)(int level, unsigned long subsystems, const char *file, int line, const char *format, ...);

enum { WEFT_MAX_GROUP = 8, WEFT_NO_CONTEXT = 0, WEFT_NO_TRAFFIC_CLASS = -1 };

// What every version's properties are filled from.
struct weft_properties {
	char *name, *pci_path;
	uint64_t guid;
	int pointers, speed, port, latency, max_comms, max_recvs, rail, plane;
};

// The process's life: guest.c.
weft_result weft_attach(weft_logger logger);
struct weft_communicator;
int weft_attach_profiler(weft_logger logger, struct weft_communicator *communicator);
int weft_in_forked_child(void);
weft_result weft_refuse_child(void);
void weft_close_in_children(const uint64_t *end, const uint64_t *inodes);
weft_result weft_refuse_null(const char *call);
void weft_log(int warning, const char *line);

// alias.c.
void weft_load_alias(void);

#endif
