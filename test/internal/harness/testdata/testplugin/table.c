// The table and the properties, in the layout of one ABI version.
#include <stdlib.h>

#include "plugin.h"

// Arguments that exist from some version on.
#if ABI >= 7
#define V7(...) __VA_ARGS__
#else
#define V7(...)
#endif
#if ABI >= 8
#define V8(...) __VA_ARGS__
typedef size_t region_size;
#else
#define V8(...)
typedef int region_size;
#endif
#if ABI >= 9
#define V9(...) __VA_ARGS__
typedef size_t message_size;
#else
#define V9(...)
typedef int message_size;
#endif
#if ABI >= 10
#define V10(...) __VA_ARGS__
#else
#define V10(...)
#endif
#if ABI >= 11
#define V11(...) __VA_ARGS__
#else
#define V11(...)
#endif
#if ABI >= 12
#define V12(...) __VA_ARGS__
#else
#define V12(...)
#endif
#if ABI == 10
#define ONLY_V10(...) __VA_ARGS__
#else
#define ONLY_V10(...)
#endif

struct properties {
	const char *name, *pci_path;
	uint64_t guid;
	int pointers;
	V8(int global_regions;)
	V9(int force_flush;)
	int speed, port;
	float latency;
	int max_comms, max_receives;
	V7(int device_type, device_version;)
	V9(int member_count, members[ABI >= 12 ? 8 : 4]; size_t max_p2p_bytes, max_collective_bytes;)
	V11(int max_multi_request;)
	V12(int16_t rail, plane;)
};
_Static_assert(sizeof(struct properties) == (ABI == 6 ? 48 : ABI == 7 ? 56 : ABI == 8 ? 64 : ABI <= 10 ? 104 : ABI == 11 ? 112 : 128), "layout");

void (*logger)(int, unsigned long, const char *, int, const char *, ...);
static int inits;

static int init(V11(void **context, uint64_t id, const int *config,) void *log V10(, void *profiler)) {
	if (inits++ && BROKEN(REFUSES_SECOND_INIT)) return INTERNAL_ERROR;
	logger = log;
	int traffic_class = -1;
	V11(*context = &inits; traffic_class = *config;)
	logger(3, 0x11, __FILE__, __LINE__, "NET/test v%d, traffic class %d", ABI, traffic_class);
	return SUCCESS;
}

static int devices(int *count) {
	*count = 2;
	return SUCCESS;
}

static int get_properties(int device, struct properties *out) {
	int port = BROKEN(LEAVES_PROPERTY) ? out->port : 1;
	*out = (struct properties){
		.name = device ? "test1" : "test0", .guid = 7 + device, .pointers = 1, .port = port, .latency = 1.5,
		.speed = BROKEN(CHANGES_PROPERTY) ? 10000 * inits : 10000, .max_comms = 65536, .max_receives = GROUP,
		V8(.global_regions = BROKEN(CUTS_AND_SAYS_SO),)
		V9(.member_count = 1, .members = {device}, .max_p2p_bytes = 1 << 30, .max_collective_bytes = 1 << 29,)
		V11(.max_multi_request = 1,)
		V12(.rail = -1, .plane = -1,)
	};
	return SUCCESS;
}

static int listen_on(V11(void *context,) int device, void *handle, void **comm) {
	if (!inits V11(|| context != &inits)) return INTERNAL_ERROR;
	return net_listen(handle, comm);
}

static int connect_to(V11(void *context,) int device, ONLY_V10(const int *config,) void *handle, void **comm V7(, void **offload)) {
	return net_connect(handle, comm);
}

static int accept_on(void *listen_comm, void **comm V7(, void **offload)) { return net_accept(listen_comm, comm); }

static int reg_mr(void *comm, void *data, region_size size, int type, void **region) { return net_register(comm, data, region); }

static int isend(void *comm, void *data, message_size size, int tag, void *region, V10(void *profile,) void **request) {
	return net_send(comm, data, size, tag, region, request);
}

static int irecv(void *comm, int count, void **data, message_size *sizes, int *tags, void **regions, V10(void **profiles,) void **request) {
	size_t wide[GROUP];
	for (int i = 0; i < count; i++) wide[i] = sizes[i];
	return net_receive(comm, count, data, wide, tags, regions, request);
}

static int iflush(void *comm, int count, void **data, int *sizes, void **regions, void **request) {
	*request = NULL;
	return SUCCESS;
}

V11(static int finalize(void *context) { return context == &inits ? SUCCESS : INTERNAL_ERROR; })

#define PASTE(a, b) a##b
#define TABLE(abi) PASTE(ncclNetPlugin_v, abi)

__attribute__((visibility("default"))) const void *TABLE(ABI)[] = {
	"test", init, devices, get_properties, listen_on, connect_to, accept_on, reg_mr, NULL, net_deregister,
	isend, irecv, BROKEN(LACKS_SLOT) ? NULL : iflush, net_test, net_close, net_close, net_close_listen,
	V7(NULL, NULL,) V9(NULL,) V11(finalize, NULL,)
};
