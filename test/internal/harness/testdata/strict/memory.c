// Registration, and fake GPU memory: a window that faults on any touch, whose
// bytes lie in the window after it.
#include "layer.h"

#include <fcntl.h>
#include <unistd.h>

static const uint64_t register_dmabuf = 1ULL << 40;

struct dmabuf_range {
	int fd;
	uint64_t offset;
	size_t length;
	char *base;
};

static struct region *regions;

bool is_gpu(const void *address) { return (uintptr_t)address - GPU_START < GPU_SIZE; }

void *reachable(const void *address) { return (char *)address + (is_gpu(address) ? GPU_SIZE : 0); }

// A key of a provider with virtual addresses holds its region's start, as tcp wants offsets.
static const uint64_t start_in_key = (1ULL << 47) - 1;

static uint64_t choose_key(uintptr_t start) {
	static uint64_t serial;
	serial++;
	return profile->mr_mode & FI_MR_VIRT_ADDR ? start | serial << 47 : (uint32_t)(serial * 0x9e3779b1);
}

uint64_t remote_offset(uint64_t address, uint64_t key) {
	uint64_t offset = profile->mr_mode & FI_MR_VIRT_ADDR ? address - (key & start_in_key) : address;
	DEMAND(offset < 1ULL << 40, "%#lx mistakes an address for an offset, or the reverse", address);
	return offset;
}

struct region *use_region(struct endpoint *endpoint, const void *buffer, size_t length, void *descriptor, uint64_t access) {
	if (!descriptor) {
		DEMAND(!(profile->mr_mode & FI_MR_LOCAL) && !is_gpu(buffer), "a buffer has no descriptor");
		return NULL;
	}
	struct region *region = regions;
	while (region && region != descriptor) region = region->next;
	DEMAND(region && region->domain == endpoint->domain && region->enabled, "a descriptor is of no live region of the domain");
	DEMAND(!region->bound_to || region->bound_to == endpoint, "a region is bound to another endpoint");
	DEMAND((uintptr_t)buffer >= region->start && (uintptr_t)buffer + length <= region->start + region->length, "a buffer exceeds its region");
	DEMAND(region->access & access, "a region lacks access %#lx", access);
	region->users++;
	return region;
}

void unuse_region(struct region *region) {
	if (region && --region->users == 0 && region->closed) free(region);
}

void move_regions(struct domain *domain, struct fid_domain *to) {
	for (struct region *r = regions; r; r = r->next)
		if (r->domain == domain)
			DEMAND(fi_close(&r->real->fid) == 0 && fi_mr_reg(to, reachable((void *)r->start), r->length, r->access, 0, r->key, 0, &r->real, NULL) == 0,
			       "the real library would not move a region");
}

// Where the table of regions has no lock, a change lasts long enough for another thread to meet it.
static void change_regions(struct domain *domain) {
	if (!profile->has_unlocked_regions) return;
	domain->region_changes++;
	usleep(100);
	domain->region_changes--;
}

void check_regions_at_rest(struct domain *domain) {
	DEMAND(domain->region_changes == 0, "the table of regions was read while another thread changed it");
}

static int close_region(struct fid *fid) {
	change_regions(((struct region *)fid)->domain);
	LOCKED;
	struct region *region = (struct region *)fid, **link = &regions;
	while (*link && *link != region) link = &(*link)->next;
	DEMAND(*link, "a region was closed twice");
	*link = region->next;
	if (region->bound_to) region->bound_to->bound_regions--;
	region->domain->children--;
	region->domain->has_orphans |= region->users > 0;
	shared->regions_open--;
	int result = fi_close(&region->real->fid);
	region->closed = true;
	if (region->users == 0) free(region);
	return result;
}

static int bind_region(struct fid *fid, struct fid *endpoint, uint64_t flags) {
	LOCKED;
	struct region *region = (struct region *)fid;
	DEMAND(!region->enabled && !region->bound_to && endpoint->fclass == FI_CLASS_EP, "a needless fi_mr_bind");
	region->bound_to = (struct endpoint *)endpoint;
	DEMAND(region->bound_to->enabled, "a region was bound to an endpoint that is not enabled");
	region->bound_to->bound_regions++;
	return 0;
}

static int enable_region(struct fid *fid, int command, void *argument) {
	LOCKED;
	struct region *region = (struct region *)fid;
	DEMAND(command == FI_ENABLE && region->bound_to, "a region was enabled before it was bound");
	region->enabled = true;
	region->posed.key = region->key;
	return 0;
}

// The test's one dma-buf holds the whole window.
static struct iovec range_of(const struct fi_mr_attr *attr, uint64_t flags) {
	if (!(flags & register_dmabuf)) return *attr->mr_iov;
	const struct dmabuf_range *dmabuf = (const void *)attr->mr_iov;
	DEMAND(api_version >= FI_VERSION(1, 20), "a dma-buf before API 1.20");
	DEMAND(fcntl(dmabuf->fd, F_GETFD) >= 0, "a dma-buf's descriptor is closed");
	DEMAND((uintptr_t)dmabuf->base == GPU_START, "a dma-buf's base is %p", dmabuf->base);
	shared->dmabuf_regions++;
	return (struct iovec){dmabuf->base + dmabuf->offset, dmabuf->length};
}

static void check_kind(struct domain *domain, const struct fi_mr_attr *attr, const void *start) {
	if (!is_gpu(start)) {
		DEMAND(attr->iface == FI_HMEM_SYSTEM, "host memory was registered as a GPU's");
		return;
	}
	bool cuda = !getenv("STRICT_ROCM");
	DEMAND(domain->caps & FI_HMEM, "GPU memory without FI_HMEM");
	DEMAND(attr->iface == (cuda ? FI_HMEM_CUDA : FI_HMEM_ROCR), "GPU memory was registered as kind %d", attr->iface);
	DEMAND(!cuda || attr->device.cuda == GPU_ORDINAL, "GPU memory was registered on GPU %d", attr->device.cuda);
	shared->gpu_regions++;
}

static int register_memory(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **registered) {
	static struct fi_ops base = {sizeof base, .close = close_region, .bind = bind_region, .control = enable_region};
	struct domain *domain = (struct domain *)fid;
	change_regions(domain);
	LOCKED;
	struct iovec range = range_of(attr, flags);
	DEMAND(attr->iov_count == 1 && range.iov_len > 0, "a region is empty, or in several parts");
	DEMAND(domain->caps & FI_RMA || !(attr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE)), "remote access without FI_RMA");
	check_kind(domain, attr, range.iov_base);
	uint64_t key = profile->mr_mode & FI_MR_PROV_KEY ? choose_key((uintptr_t)range.iov_base) : attr->requested_key;
	DEMAND(profile->key_size == 8 || key >> 8 * profile->key_size == 0, "key %#lx is too long", key);
	struct fid_mr *real;
	int result = fi_mr_reg(domain->real, reachable(range.iov_base), range.iov_len, attr->access, 0, key, 0, &real, NULL);
	if (result) return result;
	bool enabled = !(profile->mr_mode & FI_MR_ENDPOINT);
	struct region *region = malloc(sizeof *region);
	*region = (struct region){{{FI_CLASS_MR, NULL, &base}, region, enabled ? key : FI_KEY_NOTAVAIL}, real, domain,
				  .start = (uintptr_t)range.iov_base, range.iov_len, attr->access, key, enabled, .next = regions};
	regions = region;
	domain->children++;
	shared->regions_open++;
	*registered = &region->posed;
	return 0;
}

struct fi_ops_mr region_calls = {sizeof region_calls, .regattr = register_memory};
