#pragma once
#include <unistd.h>

#include <cstdio>

// _exit, because exit would wait for a running kernel.
#define MUST(call)                                       \
  do {                                                   \
    if (int rc = (call)) {                               \
      fprintf(stderr, "%s failed with %d\n", #call, rc); \
      fflush(stdout);                                    \
      _exit(1);                                          \
    }                                                    \
  } while (0)
