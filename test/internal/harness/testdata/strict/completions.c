// Completions are held, and come out in any order. The test may inject a fault for one.
#include "layer.h"

#include <time.h>

enum { BATCH = 64 };

static uint64_t now_ns(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static enum fault take_fault(bool arrival, bool read, size_t length) {
	enum fault fault = __atomic_load_n(&shared->fault, __ATOMIC_ACQUIRE);
	if (fault == NO_FAULT || arrival != shared->fault_on_arrival || read != shared->fault_on_read) return NO_FAULT;
	if (length < shared->fault_min_length) return NO_FAULT;
	shared->fault = NO_FAULT;
	return fault;
}

static void hold(struct queue *queue, struct fi_cq_data_entry c, int error) {
	bool arrival = c.flags & (FI_RECV | FI_REMOTE_WRITE);
	size_t length = c.data >> 32;
	if (c.flags & FI_REMOTE_WRITE) {
		c = (struct fi_cq_data_entry){.flags = c.flags, .len = length, .data = (uint32_t)c.data};
	} else {
		c.op_context = end_operation(queue->endpoint, c.op_context, &length);
		// Only a receive is told its length.
		if (arrival) length = c.len;
		else c.len = 0;
	}
	DEMAND(error != FI_ETRUNC, "a message was truncated");
	struct entry entry = {c, error};
	switch (error ? NO_FAULT : take_fault(arrival, c.flags & FI_READ, length)) {
	case DROP: return;
	case DOUBLE: queue->held[queue->count++] = entry; break;
	case DELAY: entry.due_ns = now_ns() + shared->fault_delay_ms * 1000000; break;
	case FAIL: entry.error = FI_EIO; break;
	case NO_FAULT: break;
	}
	queue->held[queue->count++] = entry;
}

static void gather(struct queue *queue) {
	struct fi_cq_data_entry batch[BATCH];
	if (queue->count + 2 * BATCH > MAX_HELD) return;
	ssize_t count = fi_cq_read(queue->real, batch, BATCH);
	for (ssize_t i = 0; i < count; i++) hold(queue, batch[i], 0);
	struct {
		struct fi_cq_err_entry failure;
		char growth[64];
	} padded = {0};
	if (count == -FI_EAVAIL && fi_cq_readerr(queue->real, &padded.failure, 0) == 1)
		hold(queue, (struct fi_cq_data_entry){padded.failure.op_context, padded.failure.flags}, abs(padded.failure.err) ?: FI_EOTHER);
}

static ssize_t read_queue(struct fid_cq *cq, void *buffer, size_t room) {
	LOCKED;
	struct queue *queue = (struct queue *)cq;
	DEMAND(queue->endpoint, "a completion queue was read with no endpoint");
	DEMAND(!queue->domain->has_orphans, "a region was closed under an operation, and its endpoint lives on");
	check_regions_at_rest(queue->domain);
	gather(queue);
	size_t given = 0, kept = 0;
	uint64_t now = queue->count ? now_ns() : 0;
	for (size_t i = 0; i < queue->count; i++) {
		struct entry entry = queue->held[i];
		if (given == room || queue->failure.error || entry.due_ns > now || chance(4)) {
			queue->held[kept++] = entry;
		} else if (entry.error) {
			queue->failure = entry;
		} else {
			shared->reordered += kept > 0;
			((struct fi_cq_data_entry *)buffer)[given++] = entry.completion;
		}
	}
	queue->count = kept;
	return given ? (ssize_t)given : queue->failure.error ? -FI_EAVAIL : -FI_EAGAIN;
}

static ssize_t read_failure(struct fid_cq *cq, struct fi_cq_err_entry *failure, uint64_t flags) {
	LOCKED;
	struct queue *queue = (struct queue *)cq;
	DEMAND(failure->err_data_size == 0, "an error entry was not zeroed");
	if (!queue->failure.error) return -FI_EAGAIN;
	*failure = (struct fi_cq_err_entry){queue->failure.completion.op_context, queue->failure.completion.flags, .err = queue->failure.error};
	queue->failure.error = 0;
	return 1;
}

static int close_queue(struct fid *fid) {
	LOCKED;
	struct queue *queue = (struct queue *)fid;
	DEMAND(!queue->endpoint, "a completion queue was closed before its endpoint");
	int result = fi_close(&queue->real->fid);
	queue->domain->children--;
	free(queue);
	return result;
}

int open_queue(struct fid_domain *posed, struct fi_cq_attr *attr, struct fid_cq **opened, void *context) {
	static struct fi_ops base = {sizeof base, .close = close_queue};
	static struct fi_ops_cq calls = {sizeof calls, .read = read_queue, .readerr = read_failure};
	LOCKED;
	struct domain *domain = (struct domain *)posed;
	DEMAND(attr->format == FI_CQ_FORMAT_DATA && attr->wait_obj == FI_WAIT_NONE, "a completion queue of another format, or with a wait object");
	DEMAND(attr->size == 0 || attr->size >= profile->least_completions, "a completion queue of %zu entries, which is less than the default", attr->size);
	renew_domain(domain);
	struct fid_cq *real;
	int result = fi_cq_open(domain->real, attr, &real, NULL);
	if (result) return result;
	struct queue *queue = calloc(1, sizeof *queue);
	queue->posed = (struct fid_cq){{FI_CLASS_CQ, context, &base}, &calls};
	queue->real = real;
	queue->domain = domain;
	domain->children++;
	*opened = &queue->posed;
	return 0;
}
