// Times a two-rank all-reduce under two sets of settings, called sides, on a single GPU. by_turns.py builds and drives it.
// BY_TURNS_<side>_<rank> holds a rank's settings, one on a line.
//
// The difference is far smaller than that between two runs, so both sides are in this process and take turns every few
// milliseconds. As in two_ranks.cc, each rank has its own copy of libnccl. Where a thread happens to run matters
// more than the settings do, so each is bound to a core, and every round makes new communicators.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <nccl.h>
#include <sched.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "must.h"

constexpr int kTurns = 9;
// At first weft times more calls than it does in the long run.
constexpr int kWarmUpCalls = 1024;

struct Nccl {
  decltype(&ncclGetUniqueId) uniqueId;
  decltype(&ncclCommInitRank) initRank;
  decltype(&ncclAllReduce) allReduce;
  decltype(&ncclCommDestroy) destroy;
  ncclComm_t solo, comm;
};

static Nccl copies[2][2];  // by side and rank
static std::vector<size_t> sizes;
static ncclUniqueId id;
static std::barrier<> both{2};

// NCCL reads the settings at its first communicator, which stays open so that it keeps the plugins.
static Nccl load(const char *library, int side, int rank) {
  void *handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  MUST(!handle);
  Nccl k{(decltype(k.uniqueId))dlsym(handle, "ncclGetUniqueId"), (decltype(k.initRank))dlsym(handle, "ncclCommInitRank"),
         (decltype(k.allReduce))dlsym(handle, "ncclAllReduce"), (decltype(k.destroy))dlsym(handle, "ncclCommDestroy")};
  setenv("NCCL_HOSTID", rank ? "host1" : "host0", 1);
  const char *text = getenv(("BY_TURNS_" + std::to_string(side) + "_" + std::to_string(rank)).c_str());
  MUST(!text);
  std::istringstream settings(text);
  for (std::string line; std::getline(settings, line);) MUST(putenv(strdup(line.c_str())));
  MUST(k.uniqueId(&id));
  MUST(k.initRank(&k.solo, 1, id, 0));
  return k;
}

// Binds this thread, and so those that NCCL starts from it, to one of four cores that lie far apart.
static void bindTo(int quarter) {
  static const std::vector<int> cores = [] {
    cpu_set_t all;
    MUST(sched_getaffinity(0, sizeof all, &all));
    std::vector<int> found;
    for (int core = 0; core < CPU_SETSIZE; core++)
      if (CPU_ISSET(core, &all)) found.push_back(core);
    return found;
  }();
  cpu_set_t one{};
  CPU_SET(cores[quarter * (cores.size() - 1) / 3], &one);
  MUST(sched_setaffinity(0, sizeof one, &one));
}

static void runRank(int rank, int seconds) {
  static bool more = true;
  cudaStream_t stream;
  void *data;
  MUST(cudaSetDevice(0));
  MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  MUST(cudaMalloc(&data, std::ranges::max(sizes)));
  auto microsecondsEach = [&](Nccl &k, size_t bytes, int calls) {
    both.arrive_and_wait();
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; i++) MUST(k.allReduce(data, data, bytes / sizeof(int), ncclInt32, ncclSum, k.comm, stream));
    MUST(cudaStreamSynchronize(stream));
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
  };
  auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  for (int round = 0; more; round++) {
    const int order[] = {round % 2, 1 - round % 2};
    for (int side : order) {
      Nccl &k = copies[side][rank];
      both.arrive_and_wait();
      if (rank == 0) MUST(k.uniqueId(&id));
      both.arrive_and_wait();
      bindTo(2 * rank);
      MUST(k.initRank(&k.comm, 2, id, rank));
      bindTo(2 * rank + 1);
      microsecondsEach(k, 8, kWarmUpCalls);
    }
    for (size_t bytes : sizes) {
      int calls = std::clamp<size_t>((24 << 20) / bytes, 4, 256);
      std::vector<double> times[2];
      for (int turn = 0; turn < kTurns; turn++)
        for (int side : order) times[side].push_back(microsecondsEach(copies[side][rank], bytes, calls));
      for (auto &side : times) std::ranges::sort(side);
      if (rank == 0) printf("round %zu B %.3f us and %.3f us\n", bytes, times[0][kTurns / 2], times[1][kTurns / 2]);
    }
    if (rank == 0) more = std::chrono::steady_clock::now() < end;
    both.arrive_and_wait();
    for (int side : order) MUST(copies[side][rank].destroy(copies[side][rank].comm));
  }
}

int main(int argc, char **argv) {
  for (int i = 6; i < argc; i++) sizes.push_back(strtoull(argv[i], nullptr, 0));
  if (sizes.empty() || std::ranges::min(sizes) == 0) {
    fprintf(stderr, "usage: by_turns SECONDS LIBNCCL LIBNCCL LIBNCCL LIBNCCL BYTES...\n");
    return 2;
  }
  // Loading a kernel or connecting later would wait on the other rank's running kernel.
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("NCCL_RUNTIME_CONNECT", "0", 1);
  setlinebuf(stdout);
  for (int side : {0, 1})
    for (int rank : {0, 1}) copies[side][rank] = load(argv[2 + 2 * side + rank], side, rank);
  std::jthread other(runRank, 1, atoi(argv[1]));
  runRank(0, atoi(argv[1]));
}
