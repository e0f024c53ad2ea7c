// Posting: each call is checked, now and then refused, and else passed to tcp.
#include "layer.h"

enum { SCRIBBLE = 0xd7 };

static void check_tag(uint64_t tag) {
	DEMAND(profile->tag_bits == 64 || tag >> profile->tag_bits == 0, "tag %#lx is too wide", tag);
}

static void check_peer(struct endpoint *endpoint, fi_addr_t peer) {
	DEMAND(peer < endpoint->vector->count, "peer %lu is not in the address vector", peer);
}

static void check_match_entries(struct endpoint *endpoint) {
	if (profile->match_entries == 0 || endpoint->outstanding[true] < profile->match_entries) return;
	const char *mode = getenv("FI_CXI_RX_MATCH_MODE") ?: "hardware";
	DEMAND(strcmp(mode, "hardware"), "the NIC's match entries ran out, and software may not take over");
}

// Returns NULL for "try again".
static struct operation *begin(struct endpoint *endpoint, const void *buffer, size_t length, void *descriptor, uint64_t access, void *context) {
	bool receives = access == FI_RECV;
	DEMAND(endpoint->enabled, "a post before fi_enable");
	DEMAND(!endpoint->domain->has_orphans, "a region was closed under an operation, and its endpoint lives on");
	DEMAND(length <= profile->max_message, "a message of %zu bytes", length);
	DEMAND(endpoint->domain->caps & (access & (FI_READ | FI_WRITE) ? FI_RMA : FI_TAGGED), "a capability was not asked for");
	check_regions_at_rest(endpoint->domain);
	if (receives) check_match_entries(endpoint);
	shared->cuda_calls += is_gpu(buffer) && !endpoint->cuda_forbidden && !getenv("STRICT_ROCM");
	for (struct operation *other = endpoint->operations; other; other = other->next)
		DEMAND(other->context != context, "a context is in use twice");
	if (endpoint->outstanding[receives] == profile->queue_size || chance(16)) return NULL;
	struct operation *operation = malloc(sizeof *operation);
	*operation = (struct operation){context, use_region(endpoint, buffer, length, descriptor, access), length, receives, endpoint->operations};
	endpoint->operations = operation;
	endpoint->outstanding[receives]++;
	if (profile->mode & FI_CONTEXT2) memset(context, SCRIBBLE, sizeof(struct fi_context2));
	return operation;
}

void *end_operation(struct endpoint *endpoint, struct operation *operation, size_t *length) {
	struct operation **link = &endpoint->operations;
	while (*link && *link != operation) link = &(*link)->next;
	if (!*link) return NULL;
	*link = operation->next;
	uint8_t *context = operation->context;
	for (size_t i = 0; profile->mode & FI_CONTEXT2 && i < sizeof(struct fi_context2); i++)
		DEMAND(context[i] == SCRIBBLE, "a context was written to while the provider owned it");
	*length = operation->length;
	endpoint->outstanding[operation->receives]--;
	unuse_region(operation->region);
	free(operation);
	return context;
}

static ssize_t posted(struct endpoint *endpoint, struct operation *operation, ssize_t result) {
	size_t length;
	if (result) end_operation(endpoint, operation, &length);
	return result;
}

static bool has_receive(struct endpoint *endpoint, uint64_t tag) {
	for (struct operation *operation = endpoint->operations; operation; operation = operation->next)
		if (operation->receives && operation->tag == tag) return true;
	return false;
}

static ssize_t send_tagged(struct fid_ep *ep, const void *buffer, size_t length, void *descriptor, fi_addr_t peer, uint64_t tag, void *context) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)ep;
	check_tag(tag);
	check_peer(endpoint, peer);
	struct operation *operation = begin(endpoint, buffer, length, descriptor, FI_SEND, context);
	if (!operation) return -FI_EAGAIN;
	ssize_t result = fi_tsend(endpoint->real, reachable(buffer), length, NULL, peer, tag, operation);
	shared->unexpected += result == 0 && is_own_address(endpoint, peer) && !has_receive(endpoint, tag);
	return posted(endpoint, operation, result);
}

static ssize_t receive_tagged(struct fid_ep *ep, void *buffer, size_t length, void *descriptor, fi_addr_t peer, uint64_t tag, uint64_t ignore,
			      void *context) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)ep;
	check_tag(tag | ignore);
	DEMAND(peer == FI_ADDR_UNSPEC || endpoint->domain->caps & FI_DIRECTED_RECV, "a source without FI_DIRECTED_RECV");
	struct operation *operation = begin(endpoint, buffer, length, descriptor, FI_RECV, context);
	if (!operation) return -FI_EAGAIN;
	operation->tag = tag;
	return posted(endpoint, operation, fi_trecv(endpoint->real, reachable(buffer), length, NULL, peer, tag, ignore, operation));
}

// The length rides in the upper half of tcp's CQ data, as 1.17 reports none.
static ssize_t write_with_data(struct fid_ep *ep, const void *buffer, size_t length, void *descriptor, uint64_t data, fi_addr_t peer,
			       uint64_t address, uint64_t key, void *context) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)ep;
	DEMAND(profile->data_size > 0 && data >> 8 * profile->data_size == 0, "CQ data %#lx is too wide", data);
	check_peer(endpoint, peer);
	struct operation *operation = begin(endpoint, buffer, length, descriptor, FI_WRITE, context);
	if (!operation) return -FI_EAGAIN;
	return posted(endpoint, operation,
		      fi_writedata(endpoint->real, reachable(buffer), length, NULL, length << 32 | data, peer, remote_offset(address, key), key, operation));
}

static ssize_t read_remote(struct fid_ep *ep, void *buffer, size_t length, void *descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
			   void *context) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)ep;
	check_peer(endpoint, peer);
	DEMAND(is_own_address(endpoint, peer) && endpoint->shared_memory_forbidden, "a flush would not pass through this NIC");
	struct operation *operation = begin(endpoint, buffer, length, descriptor, FI_READ, context);
	if (!operation) return -FI_EAGAIN;
	ssize_t result = fi_read(endpoint->real, reachable(buffer), length, NULL, peer, remote_offset(address, key), key, operation);
	shared->flushes += result == 0;
	return posted(endpoint, operation, result);
}

ssize_t cancel_operation(fid_t fid, void *context) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)fid;
	for (struct operation *operation = endpoint->operations; operation; operation = operation->next)
		if (operation->context == context && operation->receives) return fi_cancel(&endpoint->real->fid, operation);
	return -FI_ENOENT;
}

struct fi_ops_tagged tagged_calls = {sizeof tagged_calls, .recv = receive_tagged, .send = send_tagged};
struct fi_ops_rma rma_calls = {sizeof rma_calls, .read = read_remote, .writedata = write_with_data};
