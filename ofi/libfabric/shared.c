#include "shared.h"

#include <dlfcn.h>

// From API 1.20, this flag makes mr_iov point to a dmabuf_range.
static const uint64_t register_dmabuf = 1ULL << 40;

struct dmabuf_range {
	int fd;
	uint64_t offset;
	size_t length;
	void *base; // the address of the dma-buf's first byte, not of the range's
};

// Asks the CUDA driver, if the process has it, which GPU holds an address.
static int cuda_device_of(uint64_t address) {
	enum { DEVICE_ORDINAL = 9 };
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	if (!driver) return 0;
	int (*ask)(void *, int, uint64_t) = dlsym(driver, "cuPointerGetAttribute");
	int device = 0;
	if (ask && ask(&device, DEVICE_ORDINAL, address) != 0) device = 0;
	dlclose(driver);
	return device;
}

int weft_fi_register(struct fid_domain *domain, struct weft_registration what, struct fid_mr **mr) {
	union {
		struct fi_mr_attr attr;
		char room[sizeof(struct fi_mr_attr) + WEFT_GROWTH];
	} padded;
	memset(&padded, 0, sizeof padded);
	struct iovec range = {weft_context(what.address), what.length};
	struct dmabuf_range dmabuf = {what.dmabuf, what.dmabuf_offset, what.length, weft_context(what.address - what.dmabuf_offset)};
	padded.attr.mr_iov = what.dmabuf < 0 ? &range : (void *)&dmabuf;
	padded.attr.iov_count = 1;
	padded.attr.access = what.access;
	padded.attr.requested_key = what.key;
	padded.attr.iface = what.iface;
	if (what.iface == FI_HMEM_CUDA) padded.attr.device.cuda = cuda_device_of(what.address);
	return fi_mr_regattr(domain, &padded.attr, what.dmabuf < 0 ? 0 : register_dmabuf, mr);
}

// When a send fails, as to a peer that has gone, psm3 (to at least 2.6) writes through a local pointer that it
// has never set (psm3_mq_isend2). So the stack that it is about to use is filled with a harmless one.
__attribute__((noinline)) static void fill_stack(void) {
	enum { WORDS = 64 };
	static uint64_t unread[WORDS];
	__attribute__((unused)) uint64_t *volatile stack[WORDS];
	for (int i = 0; i < WORDS; i++) stack[i] = unread;
}

ssize_t weft_psm3_tsend(struct fid_ep *ep, const void *buffer, size_t length, uint64_t descriptor, fi_addr_t peer, uint64_t tag,
			uint64_t context) {
	fill_stack();
	// A tail call would put psm3's frame above the part that is filled.
	volatile ssize_t result = weft_fi_tsend(ep, buffer, length, descriptor, peer, tag, context);
	return result;
}
