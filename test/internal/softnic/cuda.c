// A real GPU, whose memory the NICs reach through CUDA's driver. Only the rank's own process can.
#include "fabric.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static struct {
	int (*get_attribute)(void *value, int attribute, const void *address);
	int (*retain_context)(void **context, int device);
	int (*set_context)(void *context);
	int (*make_stream)(void **stream, unsigned flags);
	int (*copy)(void *to, const void *from, size_t length, void *stream);
	int (*synchronize)(void *stream);
	void *context, *streams[MAX_NICS];
} cuda;

static void require(bool done, const char *what) {
	if (done) return;
	fprintf(stderr, "softnic: CUDA could not %s\n", what);
	abort();
}

static void load(void) {
	void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	if (!driver) return;
	cuda.get_attribute = dlsym(driver, "cuPointerGetAttribute");
	cuda.retain_context = dlsym(driver, "cuDevicePrimaryCtxRetain");
	cuda.set_context = dlsym(driver, "cuCtxSetCurrent");
	cuda.make_stream = dlsym(driver, "cuStreamCreate");
	cuda.copy = dlsym(driver, "cuMemcpyAsync");
	cuda.synchronize = dlsym(driver, "cuStreamSynchronize");
	require(!cuda.retain_context(&cuda.context, 0), "open the first GPU");
}

enum cuda_memory cuda_memory_at(const void *address) {
	enum { MEMORY_TYPE = 2 };
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load);
	enum cuda_memory type;
	return cuda.get_attribute && !cuda.get_attribute(&type, MEMORY_TYPE, address) ? type : NOT_CUDAS;
}

// cuda_prepare gives a NIC a stream, which waits for none of NCCL's kernels.
void cuda_prepare(const struct nic *n) {
	enum { NON_BLOCKING = 1 };
	void **stream = &cuda.streams[n - n->fabric->nics];
	require(*stream || (!cuda.set_context(cuda.context) && !cuda.make_stream(stream, NON_BLOCKING)), "make a stream");
}

void cuda_copy(const struct nic *n, void *to, const void *from, size_t length) {
	void *stream = cuda.streams[n - n->fabric->nics];
	require(!cuda.set_context(cuda.context) && !cuda.copy(to, from, length, stream) && !cuda.synchronize(stream), "copy");
}
