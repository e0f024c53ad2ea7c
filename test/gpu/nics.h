// Asks softhost about the software NICs that it runs this program on.
#pragma once
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

struct Nics {
  // Of all NICs together.
  struct Counts {
    long doorbells, completions, gpuOperations;
  };

  const char *descriptor = getenv("TWO_RANKS_NICS_FD");

  explicit operator bool() const { return descriptor; }

  Counts count() const {
    Counts c{};
    if (descriptor) sscanf(ask("count").c_str(), "%ld %ld %ld", &c.doorbells, &c.completions, &c.gpuOperations);
    return c;
  }

  // Repairs the last fault, breaks a NIC that is in use, and returns a line that says how.
  std::string breakOne() const { return ask("break"); }

 private:
  std::string ask(const std::string &request) const {
    char answer[256];
    int fd = atoi(descriptor);
    ssize_t length = write(fd, request.data(), request.size()) < 0 ? -1 : read(fd, answer, sizeof answer);
    if (length > 0) return std::string(answer, length);
    fprintf(stderr, "softhost did not answer '%s'\n", request.c_str());
    _exit(1);
  }
};
