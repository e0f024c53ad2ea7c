// The few calls of CUDA's driver and of HIP that weft needs. Cgo cannot call
// a function pointer, so each shape of call has a wrapper.
#pragma once
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

static inline int call_handle(void *f, void *handle) { return ((int (*)(void *))f)(handle); }
static inline int call_out_handle(void *f, void **out) { return ((int (*)(void **))f)(out); }
static inline int call_int(void *f, int value) { return ((int (*)(int))f)(value); }
static inline int call_out_int(void *f, int *out) { return ((int (*)(int *))f)(out); }

static inline int cu_device_get(void *f, int *device, int ordinal) {
  return ((int (*)(int *, int))f)(device, ordinal);
}

static inline int cu_primary_state(void *f, int device, int *active) {
  unsigned flags;
  return ((int (*)(int, unsigned *, int *))f)(device, &flags, active);
}

static inline int cu_primary_retain(void *f, void **context, int device) {
  return ((int (*)(void **, int))f)(context, device);
}

static inline int cu_alloc(void *f, void **memory, size_t size) {
  return ((int (*)(void **, size_t))f)(memory, size);
}

static inline int cu_export(void *f, int *fd, void *memory, size_t size) {
  const int dma_buf_fd = 1;
  return ((int (*)(void *, void *, size_t, int, unsigned long long))f)(fd, memory, size, dma_buf_fd, 0);
}

static inline int hsa_version(void *f) {
  const int version_major = 0;
  uint16_t major;
  return ((int (*)(int, void *))f)(version_major, &major);
}

static inline int hip_alloc(void *f, void **memory, size_t size, unsigned kind) {
  return ((int (*)(void **, size_t, unsigned))f)(memory, size, kind);
}

static inline int hip_owner(void *f, int *device, void *memory) {
  const int device_ordinal = 9;
  return ((int (*)(void *, int, void *))f)(device, device_ordinal, memory);
}

static inline int hsa_export(void *f, void *memory, size_t size, int *fd, uint64_t *offset) {
  return ((int (*)(const void *, size_t, int *, uint64_t *))f)(memory, size, fd, offset);
}
