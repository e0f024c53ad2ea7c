// A stand-in for CUDA's driver and for HIP. FAKE_GPU names the state of the
// process. It aborts on a call that would create a context or start the
// runtime, its memory faults when touched, and it traces calls to FAKE_GPU_TRACE.
// If FAKE_GPU_MEMORY has an address, it hands that out.
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { not_initialized = 3, out_of_memory = 2, invalid_context = 201, not_supported = 801 };
enum { devices = 4, active_device = 2 };

static int primary;
static __thread void *pushed;
static __thread int capture_mode;
static size_t allocated;

static int is(const char *state) { return strstr(getenv("FAKE_GPU"), state) != NULL; }

static int trace(const char *call) {
  FILE *file = fopen(getenv("FAKE_GPU_TRACE"), "a");
  fprintf(file, "%s ", call);
  return fclose(file);
}

static int allocate(void **memory, size_t size) {
  if (is("full")) return out_of_memory;
  const char *given = getenv("FAKE_GPU_MEMORY");
  allocated = size;
  *memory = given ? (void *)strtoull(given, NULL, 0) : mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return trace("alloc");
}

static int release(void *memory) { return munmap(memory, allocated) || trace("free"); }

static int export(int *fd) {
  if (is("unexportable")) return not_supported;
  *fd = memfd_create("dma-buf", 0);
  return 0;
}

static int exchange(int *mode) {
  int old = capture_mode;
  capture_mode = *mode;
  *mode = old;
  return trace(capture_mode ? "relax" : "restore");
}

static void *current(void) { return is("current") ? &primary : pushed; }

int cuCtxGetCurrent(void **context) {
  *context = current();
  return is("unstarted") ? not_initialized : 0;
}
int cuDeviceGetCount(int *count) { *count = devices; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = 0;
  *active = is("elsewhere") && device == active_device;
  return 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
  if (!is("elsewhere") || device != active_device) abort();
  *context = &primary;
  return trace("retain");
}
int cuDevicePrimaryCtxRelease_v2(int device) { return device != active_device || trace("release"); }
int cuCtxPushCurrent_v2(void *context) { pushed = context; return trace("push"); }
int cuCtxPopCurrent_v2(void **context) {
  if (!(*context = pushed)) return invalid_context;
  pushed = NULL;
  return trace("pop");
}
int cuThreadExchangeStreamCaptureMode(int *mode) { return exchange(mode); }
int cuMemAlloc_v2(void **memory, size_t size) { return current() ? allocate(memory, size) : invalid_context; }
int cuMemFree_v2(void *memory) { return current() ? release(memory) : invalid_context; }
int cuMemGetHandleForAddressRange(int *fd, void *memory, size_t size, int type, unsigned long long flags) {
  return !memory || size != allocated || type != 1 || flags || export(fd);
}

int hsa_system_get_info(int attribute, uint16_t *value) {
  *value = 1;
  return attribute || is("unstarted");
}
int hipThreadExchangeStreamCaptureMode(int *mode) {
  if (is("unstarted")) abort();
  return exchange(mode);
}
int hipExtMallocWithFlags(void **memory, size_t size, unsigned flags) {
  if (is("unstarted")) abort();
  return flags == 1 || (flags == 3 && !is("old")) ? allocate(memory, size) : not_supported;
}
int hipPointerGetAttribute(int *ordinal, int attribute, void *memory) {
  if (is("unstarted")) abort();
  *ordinal = active_device;
  return attribute != 9 || !memory;
}
int hipGetDevice(int *device) { *device = 0; return 0; }
int hipSetDevice(int device) { return trace(device == active_device ? "enter" : "leave"); }
int hipFree(void *memory) { return release(memory); }
int hsa_amd_portable_export_dmabuf(const void *memory, size_t size, int *fd, uint64_t *offset) {
  *offset = 4096;
  return !memory || size != allocated || export(fd);
}
