// A stand-in for CUDA's driver and for HIP, which lends the start of the fake GPU window.
#define _GNU_SOURCE
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

static int allocate(void **memory, size_t size) {
	*memory = (void *)GPU_START;
	return 0;
}

static int export(int *fd) { return (*fd = memfd_create("dma-buf", 0)) < 0; }

int cuCtxGetCurrent(void **context) { return !(*context = context); }
int cuMemAlloc_v2(void **memory, size_t size) { return allocate(memory, size); }
int cuMemFree_v2(void *memory) { return 0; }
int cuMemGetHandleForAddressRange(int *fd) { return export(fd); }

int cuPointerGetAttribute(int *ordinal, int attribute, uint64_t address) {
	*ordinal = GPU_ORDINAL;
	return attribute != 9 || address - GPU_START >= GPU_SIZE;
}
