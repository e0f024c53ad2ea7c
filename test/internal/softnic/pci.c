// How a NIC reaches memory, and in what order its writes become visible.
#define _GNU_SOURCE
#include "fabric.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>

// memory_find checks a key, and adds the memory to those found. Nothing is checked of an empty part.
bool memory_find(struct pair *p, const struct ibv_sge *part, unsigned access, struct spans *found) {
	struct nic *n = p->object.context->nic;
	struct region *r = &n->fabric->regions[(part->lkey >> 8) % MAX_REGIONS];
	if (!part->length) return true;
	if (r->context != p->object.context || r->domain != p->domain || r->key != part->lkey || (r->access & access) != access) return false;
	if (part->addr < r->start || part->length > r->length || part->addr - r->start > r->length - part->length) return false;
	if (r->gpu && n->knobs.blocks_gpu) return false;
	found->of[found->count++] = (struct span){r->gpu ? 0 : r->context->pid, r->memory + (part->addr - r->start), part->length, r};
	return true;
}

// reach_process copies between our memory and a span. Where that is no longer mapped, a real NIC would use the pages that it has pinned.
static bool reach_process(struct nic *n, __typeof__(process_vm_readv) *call, char *ours, struct span theirs, size_t length) {
	ssize_t moved = call(theirs.pid, &(struct iovec){ours, length}, 1, &(struct iovec){theirs.memory, length}, 1, 0);
	if (moved < 0 && errno == ESRCH) theirs.region->context->orphaned = true;
	else n->counters.strays += moved != (ssize_t)length;
	return moved == (ssize_t)length;
}

// copy_words keeps whole words whole and in order, for a reader that does not wait for the completion. None reads a longer write so.
static void copy_words(char *to, const char *from, size_t length) {
	enum { LONGEST_POLLED = 64 << 10, WORD = sizeof(uint64_t) };
	size_t done = 0;
	if (length <= LONGEST_POLLED && ((uintptr_t)to | (uintptr_t)from) % WORD == 0)
		for (; done + WORD <= length; done += WORD) *(volatile uint64_t *)(to + done) = *(const uint64_t *)(from + done);
	memcpy(to + done, from + done, length - done);
}

static void copy_beside_real_gpu(struct span to, struct span from, size_t length) {
	const struct region *on_gpu = from.region && from.region->gpu ? from.region : to.region;
	if (on_gpu->gpu) cuda_copy(on_gpu->context->nic, to.memory, from.memory, length);
	else copy_words(to.memory, from.memory, length);
}

static void copy_span(struct nic *n, struct span to, struct span from, size_t length) {
	if (n->fabric->real_gpu) return copy_beside_real_gpu(to, from, length);
	if (n->knobs.copy_limit) { // a benchmark has no time for system calls
		if (to.pid == own_pid) to.pid = 0;
		if (from.pid == own_pid) from.pid = 0;
	}
	if (!to.pid && !from.pid) return (void)memmove(to.memory, from.memory, length);
	if (!to.pid) return (void)reach_process(n, process_vm_readv, to.memory, from, length);
	if (!from.pid || from.pid == own_pid) return (void)reach_process(n, process_vm_writev, from.memory, to, length);
	char between[32 << 10];
	for (size_t some; length; length -= some, from.memory += some, to.memory += some) {
		some = length < sizeof between ? length : sizeof between;
		if (!reach_process(n, process_vm_readv, between, from, some) || !reach_process(n, process_vm_writev, between, to, some)) return;
	}
}

static struct span rest_of(const struct spans *spans, size_t offset) {
	const struct span *s = spans->of;
	for (; offset >= s->length; s++) offset -= s->length;
	return (struct span){s->pid, s->memory + offset, s->length - offset, s->region};
}

static struct gpu *gpu_of(const struct spans *spans) { return spans->count && spans->of->region ? spans->of->region->gpu : NULL; }

// gpu_release makes held writes visible: those of one NIC, and those that are due.
void gpu_release(struct gpu *g, const struct nic *from, int64_t due_by) {
	int kept = 0;
	for (int i = 0; i < g->held_count; i++) {
		struct held_write w = g->held[i];
		if (w.nic == from || w.due <= due_by) memcpy(w.to, w.to + (GPU_HELD - GPU_CONTENTS), w.length);
		else g->held[kept++] = w;
	}
	g->held_count = kept;
}

// nic_release is for the commands that wait until the NIC has let go of memory.
void nic_release(struct nic *n) {
	for (int i = 0; i < n->fabric->gpu_count; i++) gpu_release(&n->fabric->gpus[i], n, 0);
}

static char *hold(struct nic *n, struct gpu *g, char *to, size_t length) {
	if (g->held_count == MAX_HELD) gpu_release(g, NULL, g->held[0].due);
	int64_t due = clock_now() + g->hold;
	g->held[g->held_count++] = (struct held_write){n, to, length, due};
	fabric_wake_at(n->fabric, due);
	return to + (GPU_HELD - GPU_CONTENTS);
}

// copy moves the bytes from offset to end. n is the NIC that writes them.
static void copy(struct nic *n, const struct spans *to, const struct spans *from, size_t offset, size_t end) {
	for (size_t length; offset < end; offset += length) {
		struct span t = rest_of(to, offset), f = rest_of(from, offset);
		length = t.length < f.length ? t.length : f.length;
		if (length > end - offset) length = end - offset;
		if (t.region->gpu && t.region->gpu->hold) t.memory = hold(n, t.region->gpu, t.memory, length);
		copy_span(n, t, f, length);
	}
}

// A write lands in units, of which the odd ones come first. With a size of zero it lands at once.
struct units {
	size_t size, skew;
};

static struct units units_of(const struct pair *p, const struct spans *to, const struct request *r) {
	enum { CACHE_LINE = 64, PCI_PAYLOAD = 128 };
	const struct gpu *g = gpu_of(to);
	uintptr_t address = (uintptr_t)to->of->memory;
	size_t packet = 128u << p->attributes.path_mtu;
	if (g && (g->hold || g->real)) return (struct units){0};
	// A real GPU reads the halves of a line of host memory at different times, so LL128's flags come well after the first halves.
	if (p->port->nic->fabric->real_gpu && r->opcode <= IBV_WR_RDMA_WRITE_WITH_IMM) return (struct units){CACHE_LINE, (address + CACHE_LINE) % PCI_PAYLOAD};
	// The CPU cuts a write into cache lines, and relaxed ordering lets those pass each other.
	if (g && to->of->region->access & IBV_ACCESS_RELAXED_ORDERING) {
		size_t size = g->pci_switch == p->destination->nic->pci_switch ? PCI_PAYLOAD : CACHE_LINE;
		return (struct units){size, address % (2 * size)};
	}
	bool adaptive = p->port->nic->knobs.adaptive_routing && p->destination != p->port && r->opcode == IBV_WR_RDMA_WRITE;
	return (struct units){adaptive && r->length > packet ? packet : 0, 0};
}

// memory_write lands some more of a request of the pair p, and returns how much has landed.
enum landing memory_write(struct pair *p, const struct spans *to, const struct spans *from, const struct request *r) {
	struct nic *n = p->destination->nic;
	struct gpu *g = gpu_of(to);
	if (!r->length) return ALL_LANDED;
	if (g && g->pollers && g->unseen) return r->landing;
	if (g) g->unseen = true;
	if (r->landing == NOTHING_LANDED) {
		n->counters.gpu_writes += g != NULL;
		p->port->nic->counters.gpu_reads += gpu_of(from) != NULL;
	}
	if (n->knobs.copy_limit && r->length > n->knobs.copy_limit) return ALL_LANDED;
	struct units u = units_of(p, to, r);
	if (!u.size || n->knobs.copy_limit) return copy(n, to, from, 0, r->length), ALL_LANDED;

	bool first = r->landing == NOTHING_LANDED;
	for (size_t start = first ? u.size : 0; start < u.skew + r->length; start += 2 * u.size) {
		size_t begin = start > u.skew ? start - u.skew : 0, end = start + u.size > u.skew ? start + u.size - u.skew : 0;
		copy(n, to, from, begin, end < r->length ? end : r->length);
	}
	if (first) ++*(u.size < 128 ? &n->counters.torn : &n->counters.reordered);
	return first ? HALF_LANDED : ALL_LANDED;
}

// A read of a GPU's memory cannot pass the same NIC's writes to that GPU. That makes it a flush.
void memory_read(struct pair *responder, const struct spans *to, const struct spans *from, uint32_t length) {
	struct nic *n = responder->port->nic;
	struct gpu *g = gpu_of(from);
	if (g) {
		n->counters.gpu_reads++;
		n->counters.gpu_flushes++;
		if (!(g->relaxed_reads_pass && from->of->region->access & IBV_ACCESS_RELAXED_ORDERING)) gpu_release(g, n, 0);
	}
	if (length) copy(to->of->region->context->nic, to, from, 0, length);
}
