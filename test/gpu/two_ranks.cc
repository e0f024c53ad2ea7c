// Times a two-rank all-reduce through NCCL's network path on a single GPU.
// test/gpu/run builds and drives it.
//
// Two processes on one GPU take turns on it, which hides the network behind a
// floor of milliseconds. So both ranks live in this process. Each has its own
// copy of libnccl with its own NCCL_HOSTID, so NCCL takes them for two hosts.
//
// TWO_RANKS_PLUGIN_0 and TWO_RANKS_PLUGIN_1, when set, give each rank its own
// NCCL_NET_PLUGIN, so that the ranks share no plugin state. TWO_RANKS_HCA_0 and
// TWO_RANKS_HCA_1 do the same for NCCL_IB_HCA.
//
// TWO_RANKS_CORES binds each rank to that many cores of its own, as a launcher would.
// TWO_RANKS_UNCHECKED is for limit.c, whose sums are wrong.
//
// With TWO_RANKS_CUT_SECONDS it times nothing, and for that long checks all-reduces
// while it cuts the data connections within NCCL_WEFT_PORT_RANGE.
//
// Under softhost it also prints what the NICs did for an all-reduce. With TWO_RANKS_FAULTS
// it times nothing, and checks all-reduces of each size after each of so many faults of a NIC.
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <nccl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "cutter.h"
#include "must.h"
#include "nics.h"

constexpr int kTimedBatches = 5;
constexpr int kChainLength = 8;
constexpr unsigned kShutdownSeconds = 8;

struct Rank {
  decltype(&ncclGetUniqueId) uniqueId;
  decltype(&ncclCommInitRank) initRank;
  decltype(&ncclAllReduce) allReduce;
  decltype(&ncclCommDestroy) destroy;
  ncclComm_t solo, comm;
  cudaStream_t stream;
  int *in, *out, *host;
  double launchCpuSeconds;
};

struct Job {
  Rank ranks[2];
  std::barrier<> both{2};
  bool onlyChecks = false;
  Nics nics;
  std::atomic<long> checkedChains{0};
  std::atomic<bool> cutsAreOver{false};
  bool lastChain = false;
};

struct Figures {
  double microseconds;
  double cpuSecondsPerGB;
  double doorbells, completions, gpuOperations;
};

// Binds this thread, and so the threads that NCCL and the plugin start from it.
static void bindToCoresOf(int r) {
  const char *text = getenv("TWO_RANKS_CORES");
  if (!text) return;
  static const cpu_set_t all = [] {
    cpu_set_t set;
    MUST(sched_getaffinity(0, sizeof set, &set));
    return set;
  }();
  int each = atoi(text);
  if (each < 1 || 2 * each > CPU_COUNT(&all)) {
    fprintf(stderr, "TWO_RANKS_CORES is '%s', and there are %d cores for two ranks\n", text, CPU_COUNT(&all));
    _exit(1);
  }
  cpu_set_t own;
  CPU_ZERO(&own);
  for (int core = 0, skip = r * (CPU_COUNT(&all) / 2); CPU_COUNT(&own) < each; core++)
    if (CPU_ISSET(core, &all) && skip-- <= 0) CPU_SET(core, &own);
  MUST(sched_setaffinity(0, sizeof own, &own));
}

// NCCL reads the host id and the plugin name once, at its first communicator.
static Rank load(const char *path, int r) {
  bindToCoresOf(r);
  void *lib = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!lib) {
    fprintf(stderr, "%s\n", dlerror());
    _exit(1);
  }
  Rank k{};
  k.uniqueId = (decltype(k.uniqueId))dlsym(lib, "ncclGetUniqueId");
  k.initRank = (decltype(k.initRank))dlsym(lib, "ncclCommInitRank");
  k.allReduce = (decltype(k.allReduce))dlsym(lib, "ncclAllReduce");
  k.destroy = (decltype(k.destroy))dlsym(lib, "ncclCommDestroy");
  MUST(!k.uniqueId || !k.initRank || !k.allReduce || !k.destroy);
  std::string n = std::to_string(r);
  setenv("NCCL_HOSTID", ("host" + n).c_str(), 1);
  if (const char *p = getenv(("TWO_RANKS_PLUGIN_" + n).c_str())) setenv("NCCL_NET_PLUGIN", p, 1);
  if (const char *p = getenv(("TWO_RANKS_HCA_" + n).c_str())) setenv("NCCL_IB_HCA", p, 1);
  ncclUniqueId id;
  MUST(k.uniqueId(&id));
  MUST(k.initRank(&k.solo, 1, id, 0));
  return k;
}

static double cpuSeconds(int who) {
  rusage u;
  MUST(getrusage(who, &u));
  return u.ru_utime.tv_sec + u.ru_stime.tv_sec + (u.ru_utime.tv_usec + u.ru_stime.tv_usec) / 1e6;
}

static int value(size_t i, int r, int salt) { return int((i * 31 + salt) % 100003) * (r + 1); }

static void fillInput(Rank &k, int r, size_t bytes, int salt) {
  for (size_t i = 0; i < bytes / sizeof(int); i++) k.host[i] = value(i, r, salt);
  MUST(cudaMemcpyAsync(k.in, k.host, bytes, cudaMemcpyHostToDevice, k.stream));
}

static void checkSums(Rank &k, int r, size_t bytes, int salt, int doublings = 0) {
  MUST(cudaMemcpyAsync(k.host, k.out, bytes, cudaMemcpyDeviceToHost, k.stream));
  MUST(cudaStreamSynchronize(k.stream));
  for (size_t i = 0; i < bytes / sizeof(int); i++) {
    int want = (value(i, 0, salt) + value(i, 1, salt)) << doublings;
    if (k.host[i] == want) continue;
    fprintf(stderr, "WRONG DATA: rank %d, %zu bytes, element %zu is %d, not %d\n", r, bytes, i, k.host[i], want);
    _exit(1);
  }
}

// Returns the microseconds per all-reduce of one batch, which both ranks start together.
static double timeBatch(Job &job, Rank &k, size_t bytes, int iters) {
  MUST(cudaStreamSynchronize(k.stream));
  job.both.arrive_and_wait();
  auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < iters; i++)
    MUST(k.allReduce(k.in, k.out, bytes / sizeof(int), ncclInt32, ncclSum, k.comm, k.stream));
  MUST(cudaStreamSynchronize(k.stream));
  std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  return took.count() / iters;
}

// Returns the median batch, after checking every element. CPU time is that of both ranks,
// less the two threads here, which spin while they wait for the GPU whatever the transport.
static Figures measure(Job &job, int r, size_t bytes, int salt) {
  Rank &k = job.ranks[r];
  fillInput(k, r, bytes, salt);
  int iters = std::clamp<size_t>((256 << 20) / bytes, 4, 300);
  timeBatch(job, k, bytes, iters);  // warm-up

  job.both.arrive_and_wait();
  Nics::Counts before = r == 0 ? job.nics.count() : Nics::Counts{};
  double threadBefore = cpuSeconds(RUSAGE_THREAD), processBefore = cpuSeconds(RUSAGE_SELF);
  std::vector<double> us;
  for (int batch = 0; batch < kTimedBatches; batch++) us.push_back(timeBatch(job, k, bytes, iters));
  k.launchCpuSeconds = cpuSeconds(RUSAGE_THREAD) - threadBefore;
  job.both.arrive_and_wait();
  double cpu = cpuSeconds(RUSAGE_SELF) - processBefore;
  cpu -= job.ranks[0].launchCpuSeconds + job.ranks[1].launchCpuSeconds;
  Nics::Counts after = r == 0 ? job.nics.count() : Nics::Counts{};

  if (!getenv("TWO_RANKS_UNCHECKED")) checkSums(k, r, bytes, salt);
  job.both.arrive_and_wait();  // no figure is printed unless both ranks hold the right sums
  std::sort(us.begin(), us.end());
  double all = iters * kTimedBatches;
  return {us[us.size() / 2], std::max(cpu, 0.0) / (1e-9 * bytes * all), (after.doorbells - before.doorbells) / all,
          (after.completions - before.completions) / all, (after.gpuOperations - before.gpuOperations) / all};
}

// Each all-reduce of a chain sums the results of the last, so the end of it shows an error in any.
static void checkChains(Job &job, int r, const std::vector<size_t> &sizes) {
  Rank &k = job.ranks[r];
  for (int chain = 0; !job.lastChain; chain++) {
    size_t bytes = sizes[chain % sizes.size()];
    fillInput(k, r, bytes, chain + 1);
    MUST(cudaStreamSynchronize(k.stream));
    job.both.arrive_and_wait();
    for (int i = 0; i < kChainLength; i++)
      MUST(k.allReduce(i ? k.out : k.in, k.out, bytes / sizeof(int), ncclInt32, ncclSum, k.comm, k.stream));
    MUST(cudaStreamSynchronize(k.stream));
    checkSums(k, r, bytes, chain + 1, kChainLength - 1);
    if (r == 0) job.lastChain = job.cutsAreOver;
    job.both.arrive_and_wait();
    if (r == 0) job.checkedChains++;
  }
}

// Reports whether a chain that began after now has been checked in time.
static bool awaitFreshChain(Job &job) {
  auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  for (long wanted = job.checkedChains + 2; job.checkedChains < wanted; usleep(500))
    if (std::chrono::steady_clock::now() > deadline) return false;
  return true;
}

static void cutAgainAndAgain(Job &job, int seconds) {
  Cutter cutter{};
  const char *ports = getenv("NCCL_WEFT_PORT_RANGE");
  MUST(!ports || sscanf(ports, "%d-%d", &cutter.lowPort, &cutter.highPort) != 2);
  while (job.checkedChains == 0) usleep(1000);
  int cuts = 0, sockets = 0, recoveries = 0;
  auto end = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  while (std::chrono::steady_clock::now() < end) {
    usleep(cutter.random() % 40000);
    int count = cutter.cut();
    if (count == 0) continue;
    cuts++, sockets += count;
    MUST(!awaitFreshChain(job));
    recoveries++;
  }
  printf("%ld all-reduces are exact after %d cuts of %d sockets and %d recoveries\n", job.checkedChains * kChainLength,
         cuts, sockets, recoveries);
  fflush(stdout);
  job.cutsAreOver = true;
}

// A fault lasts until the next, so the job gets through it only by another NIC.
static void breakNics(Job &job, int faults, size_t sizeCount) {
  while (job.checkedChains == 0) usleep(1000);
  for (int fault = 0; fault <= faults; fault++) {
    if (fault > 0) printf("fault: %s", job.nics.breakOne().c_str());
    fflush(stdout);
    for (size_t size = 0; size < sizeCount; size++) MUST(!awaitFreshChain(job));
  }
  printf("%ld all-reduces are exact after %d faults\n", job.checkedChains * kChainLength, faults);
  fflush(stdout);
  job.cutsAreOver = true;
}

static void runRank(Job &job, int r, ncclUniqueId id, const std::vector<size_t> &sizes) {
  Rank &k = job.ranks[r];
  size_t most = *std::max_element(sizes.begin(), sizes.end());
  bindToCoresOf(r);
  MUST(cudaSetDevice(0));
  MUST(cudaStreamCreateWithFlags(&k.stream, cudaStreamNonBlocking));
  MUST(cudaMalloc(&k.in, most));
  MUST(cudaMalloc(&k.out, most));
  MUST(cudaMallocHost(&k.host, most));
  MUST(k.initRank(&k.comm, 2, id, r));
  if (job.onlyChecks) checkChains(job, r, sizes);
  for (size_t s = 0; s < sizes.size() && !job.onlyChecks; s++) {
    Figures f = measure(job, r, sizes[s], s + 1);
    if (r != 0) continue;
    printf("result %10zu B %12.2f us %7.2f GB/s %12.4f cpu-s/GB", sizes[s], f.microseconds,
           sizes[s] / f.microseconds / 1e3, f.cpuSecondsPerGB);
    if (job.nics) printf(" %.2f doorbells %.2f completions %.2f gpu-operations", f.doorbells, f.completions, f.gpuOperations);
    printf("\n");
    fflush(stdout);
  }
  // Closing and exiting are part of the check, and a hang in them must not hold the GPU.
  job.both.arrive_and_wait();
  alarm(kShutdownSeconds);
  MUST(k.destroy(k.comm));
}

int main(int argc, char **argv) {
  std::vector<size_t> sizes;
  for (int i = 3; i < argc; i++) sizes.push_back(strtoull(argv[i], nullptr, 0));
  auto unfit = [](size_t bytes) { return bytes == 0 || bytes % sizeof(int) != 0; };
  if (sizes.empty() || std::any_of(sizes.begin(), sizes.end(), unfit)) {
    fprintf(stderr, "usage: two_ranks LIBNCCL_A LIBNCCL_B BYTES...  (each a multiple of 4)\n");
    return 2;
  }
  // Loading a kernel or connecting later would wait on the other rank's running kernel.
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("NCCL_RUNTIME_CONNECT", "0", 1);
  setenv("NCCL_RAS_ENABLE", "0", 1);

  Job job{{load(argv[1], 0), load(argv[2], 1)}};
  ncclUniqueId id;
  MUST(job.ranks[0].uniqueId(&id));
  std::jthread cutting;
  if (const char *seconds = getenv("TWO_RANKS_CUT_SECONDS"))
    cutting = std::jthread(cutAgainAndAgain, std::ref(job), atoi(seconds));
  else if (const char *faults = getenv("TWO_RANKS_FAULTS"))
    cutting = std::jthread(breakNics, std::ref(job), atoi(faults), sizes.size());
  job.onlyChecks = cutting.joinable();
  std::thread other([&] { runRank(job, 1, id, sizes); });
  runRank(job, 0, id, sizes);
  other.join();
  for (Rank &k : job.ranks) MUST(k.destroy(k.solo));
  return 0;
}
