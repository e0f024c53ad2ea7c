// One of the two processes of the compat, protocols, topo and presets parts. test/gpu/run builds and drives it.
//
// Usage: compat_rank RANK FOLDER STEP...
//
// Each step makes a communicator, checks all-reduces on it, and ends it:
//   sum    destroys it
//   class  gives it a traffic class, and destroys it
//   swap   also checks a send and a receive, and destroys it
//   abort  aborts it with an all-reduce in flight
#include <cuda_runtime.h>
#include <nccl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "must.h"

constexpr size_t kMostElements = 1572869;

struct Rank {
  int number;
  cudaStream_t stream;
  int *in, *out;
  ncclComm_t comm;
};

static ncclUniqueId shareId(int rank, const std::string &path) {
  ncclUniqueId id;
  FILE *file;
  if (rank == 0) {
    std::string draft = path + ".draft";
    MUST(ncclGetUniqueId(&id));
    MUST(!(file = fopen(draft.c_str(), "w")) || fwrite(&id, sizeof id, 1, file) != 1 || fclose(file));
    MUST(rename(draft.c_str(), path.c_str()));
  } else {
    while (!(file = fopen(path.c_str(), "r"))) usleep(5000);
    MUST(fread(&id, sizeof id, 1, file) != 1 || fclose(file));
  }
  return id;
}

static int value(size_t i, int rank, int salt) { return int((i * 31 + salt) % 100003) * (rank + 1); }

// Checks the sum of both ranks' values or, after a swap, the peer's.
static void check(Rank &k, size_t count, int salt, bool swap) {
  std::vector<int> host(count);
  for (size_t i = 0; i < count; i++) host[i] = value(i, k.number, salt);
  MUST(cudaMemcpyAsync(k.in, host.data(), count * sizeof(int), cudaMemcpyHostToDevice, k.stream));
  int peer = 1 - k.number;
  if (swap) {
    MUST(ncclGroupStart());
    MUST(ncclSend(k.in, count, ncclInt32, peer, k.comm, k.stream));
    MUST(ncclRecv(k.out, count, ncclInt32, peer, k.comm, k.stream));
    MUST(ncclGroupEnd());
  } else {
    MUST(ncclAllReduce(k.in, k.out, count, ncclInt32, ncclSum, k.comm, k.stream));
  }
  MUST(cudaMemcpyAsync(host.data(), k.out, count * sizeof(int), cudaMemcpyDeviceToHost, k.stream));
  MUST(cudaStreamSynchronize(k.stream));
  for (size_t i = 0; i < count; i++) {
    if (host[i] == value(i, peer, salt) + (swap ? 0 : value(i, k.number, salt))) continue;
    fprintf(stderr, "WRONG DATA: element %zu of %zu is %d\n", i, count, host[i]);
    _exit(1);
  }
}

// Aborts early in one long all-reduce. Up to NCCL 2.25, each queued one would take a million polls to see the abort.
static void abortInFlight(Rank &k) {
  constexpr size_t kBytes = size_t{2} << 30;
  void *buffer;
  MUST(cudaMalloc(&buffer, kBytes));
  MUST(ncclAllReduce(buffer, buffer, kBytes / sizeof(int), ncclInt32, ncclSum, k.comm, k.stream));
  usleep(100000);
  MUST(cudaStreamQuery(k.stream) != cudaErrorNotReady);
  MUST(ncclCommAbort(k.comm));
  MUST(cudaStreamSynchronize(k.stream));
}

int main(int argc, char **argv) {
  if (argc < 4) {
    fprintf(stderr, "usage: compat_rank RANK FOLDER STEP...\n");
    return 2;
  }
  setvbuf(stdout, nullptr, _IOLBF, 0);
  Rank k{};
  k.number = atoi(argv[1]);
  MUST(cudaSetDevice(0));
  MUST(cudaStreamCreateWithFlags(&k.stream, cudaStreamNonBlocking));
  MUST(cudaMalloc(&k.in, kMostElements * sizeof(int)));
  MUST(cudaMalloc(&k.out, kMostElements * sizeof(int)));
  for (int i = 3; i < argc; i++) {
    std::string step = argv[i];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
#if NCCL_VERSION_CODE >= 22600
    if (step == "class") config.trafficClass = 96;
#endif
    ncclUniqueId id = shareId(k.number, std::string(argv[2]) + "/id" + std::to_string(i));
    MUST(ncclCommInitRankConfig(&k.comm, 2, id, k.number, &config));
    for (size_t count : {size_t{2}, size_t{16411}, kMostElements}) check(k, count, i, false);
    if (step == "swap") check(k, kMostElements, i, true);
    if (step == "abort") {
      abortInFlight(k);
    } else {
      MUST(ncclCommDestroy(k.comm));
    }
    printf("%s: step is done\n", argv[i]);
  }
  return 0;
}
