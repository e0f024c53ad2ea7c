// A libfabric.so.1 that poses as a hardware provider, over the real library's tcp.
// It demands what that provider demands, and ends the process on any breach.
#ifndef STRICT_LAYER_H
#define STRICT_LAYER_H

#define _GNU_SOURCE
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

struct profile {
	const char *name, *domain_stem, *variable; // one that must be set before it starts
	uint64_t mode;
	int mr_mode, tag_bits;
	size_t key_size, data_size, address_size, queue_size, max_message;
	bool needs_event_queue, has_event_queue, has_pci_address;
	size_t least_completions, match_entries; // the NIC's; software can take over from them
	int contexts;                            // of an adapter; none is ever freed
	uint32_t spares_cuda_from;               // the release that takes the option
	bool calls_cuda_anyway, ignores_domain_name, has_unlocked_regions, needs_monitor;
};

enum fault { NO_FAULT, DROP, DOUBLE, DELAY, FAIL };

// The test sees this through a file. StrictCounts and faultRecord in strict_state.go mirror it.
struct shared_state {
	uint64_t endpoints_opened, endpoints_open, regions_open, gpu_regions, dmabuf_regions, flushes, reordered, cuda_calls, unexpected;
	uint64_t fault_on_arrival, fault_on_read, fault_min_length, fault_delay_ms, fault;
};

extern const struct profile *profile;
extern struct shared_state *shared;
extern uint32_t api_version;

// One lock serves the whole layer; it is held to the end of the block.
extern pthread_mutex_t layer_lock;
static inline void unlock_layer(int *unused) { pthread_mutex_unlock(&layer_lock); }
#define LOCKED __attribute__((cleanup(unlock_layer), unused)) int locked = pthread_mutex_lock(&layer_lock)

_Noreturn void breach(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define DEMAND(condition, ...) ((condition) ? (void)0 : breach(__VA_ARGS__))

// True one time in n.
bool chance(unsigned n);

enum { MAX_NICS = 8 };

struct nic {
	struct fi_info *real;
	int index, endpoints, contexts_used;
};

struct domain {
	struct fid_domain posed, *real;
	struct nic *nic;
	uint64_t caps;
	struct fid_fabric *real_fabric;
	int children;
	_Atomic int region_changes; // under way
	bool stale;       // the real domain has had an endpoint, which is closed
	bool has_adapter; // its first endpoint has chosen one
	bool has_orphans; // a region was closed under an operation
};

struct region {
	struct fid_mr posed, *real;
	struct domain *domain;
	struct endpoint *bound_to;
	uintptr_t start;
	size_t length;
	uint64_t access, key;
	bool enabled, closed;
	int users;
	struct region *next;
};

struct vector {
	struct fid_av posed, *real;
	struct domain *domain;
	size_t count;
};

struct operation {
	void *context;
	struct region *region;
	size_t length;
	bool receives;
	struct operation *next;
	uint64_t tag; // of a receive
};

struct entry {
	struct fi_cq_data_entry completion;
	int error;
	uint64_t due_ns;
};

enum { MAX_HELD = 4096 };

struct queue {
	struct fid_cq posed, *real;
	struct domain *domain;
	struct endpoint *endpoint;
	struct entry held[MAX_HELD], failure;
	size_t count;
};

struct endpoint {
	struct fid_ep posed, *real;
	struct domain *domain;
	struct queue *queue;
	struct vector *vector;
	struct operation *operations;
	size_t outstanding[2]; // by operation.receives
	int bound_regions;
	bool enabled, has_event_queue, cuda_forbidden, shared_memory_forbidden;
};

int pose_fabric(struct nic *nic, struct fid_fabric *real, struct fid_fabric **posed);
// Replaces the real domain if it is stale.
void renew_domain(struct domain *domain);
int open_vector(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av, void *context);
int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context);
int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context);
int get_name(fid_t endpoint, void *name, size_t *length);
bool is_own_address(struct endpoint *endpoint, fi_addr_t peer);

extern struct fi_ops_mr region_calls;
extern struct fi_ops_tagged tagged_calls;
extern struct fi_ops_rma rma_calls;

bool is_gpu(const void *address);
// Returns what the real provider may touch in place of an address.
void *reachable(const void *address);
struct region *use_region(struct endpoint *endpoint, const void *buffer, size_t length, void *descriptor, uint64_t access);
void unuse_region(struct region *region);
// Precedes whatever may look a region up.
void check_regions_at_rest(struct domain *domain);
void move_regions(struct domain *domain, struct fid_domain *to);
uint64_t remote_offset(uint64_t address, uint64_t key);

ssize_t cancel_operation(fid_t endpoint, void *context);
// Returns the caller's context, or NULL if the operation is none of the endpoint's.
void *end_operation(struct endpoint *endpoint, struct operation *operation, size_t *length);

#endif
