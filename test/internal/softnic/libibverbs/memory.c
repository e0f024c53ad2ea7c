// Registrations.
#include "library.h"

#include <sys/mman.h>
#include <unistd.h>

static struct gpu *gpu_at(uint64_t address) {
	if (fabric->real_gpu) return cuda_memory_at((void *)address) == CUDA_DEVICE ? fabric->real_gpu : NULL;
	uint64_t index = (address - (uintptr_t)fabric - GPU_WINDOW) / GPU_BYTES;
	return index < MAX_GPUS ? &fabric->gpus[index] : NULL;
}

static bool is_allocated(const struct gpu *g, uint64_t address, size_t length) {
	if (g->real) return gpu_at(address + length - 1) == g;
	return g->host == own_host && (int64_t)((address - (uintptr_t)fabric) % GPU_BYTES + length) <= g->allocated;
}

// pin faults the pages in, and fails where the kernel's pinning would.
static bool pin(uint64_t address, size_t length, unsigned access) {
	if (fabric->real_gpu && cuda_memory_at((void *)address) == CUDA_HOST) return true;
	uint64_t skew = address % getpagesize();
	return !madvise((void *)(address - skew), length + skew, access & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

static struct ibv_mr *add_region(struct ibv_pd *pd, uint64_t address, size_t length, uint64_t start, unsigned access, enum command method) {
	struct nic *n = nic_of(pd->context);
	struct gpu *g = gpu_at(address);
	int error = run_command(pd->context, method);
	if (!error && access & IBV_ACCESS_RELAXED_ORDERING) error = refusal(n, REGISTER_RELAXED);
	if (error) return fail_with(error);
	if (!length || (address - start) % getpagesize() || (access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE))) return fail_with(EINVAL);
	if (g ? !is_allocated(g, address, length) || (method == REGISTER_GPU && !n->has_peer_memory) : !pin(address, length, access)) return fail_with(EFAULT);

	LOCKED;
	int index = 0;
	while (index < fabric->region_count && fabric->regions[index].context) index++;
	if (index == MAX_REGIONS) return fail_with(ENOMEM);
	fabric->region_count += index == fabric->region_count;
	struct region *r = &fabric->regions[index];
	// Only eight bits tell a key from the earlier ones of its entry.
	uint32_t key = 1 << 24 | index << 8 | (uint8_t)(r->key + 1);
	char *memory = (char *)address - (g && !g->real ? GPU_WINDOW - GPU_CONTENTS : 0);
	if (g && g->real) cuda_prepare(n);
	*r = (struct region){context_of(pd->context), pd, key, access, start, length, memory, g, method == REGISTER_DMA_BUF};
	n->counters.registrations++;
	n->counters.gpu_registrations += g != NULL;
	domain_handle(pd)->users++;
	struct ibv_mr *mr = malloc(sizeof *mr);
	*mr = (struct ibv_mr){.context = pd->context, .pd = pd, .addr = (void *)start, .length = length, .handle = index, .lkey = key, .rkey = key};
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t start, unsigned access) {
	return add_region(pd, (uintptr_t)address, length, start, access, gpu_at((uintptr_t)address) ? REGISTER_GPU : REGISTER_HOST);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) {
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

// A dma-buf is a file that holds the address and the length of GPU memory.
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t start, int fd, int access) {
	struct {
		uint64_t address, length;
	} buffer;
	if (!nic_of(pd->context)->limits.has_dma_buf) return fail_with(EOPNOTSUPP);
	ssize_t size = pread(fd, &buffer, sizeof buffer, 0);
	if (size < 0 && errno == EBADF) return fail_with(refusal(nic_of(pd->context), REGISTER_DMA_BUF) ?: EBADF);
	if (size != sizeof buffer || !gpu_at(buffer.address) || offset + length > buffer.length) return fail_with(EINVAL);
	return add_region(pd, buffer.address + offset, length, start, access, REGISTER_DMA_BUF);
}

int ibv_dereg_mr(struct ibv_mr *mr) {
	int error = run_destroy(mr->context, DEREGISTER);
	if (error) return error;
	LOCKED;
	struct region *r = &fabric->regions[mr->handle];
	if (r->gpu) gpu_release(r->gpu, nic_of(mr->context), 0);
	r->context = NULL;
	nic_of(mr->context)->counters.deregistrations++;
	domain_handle(mr->pd)->users--;
	free(mr);
	return 0;
}
