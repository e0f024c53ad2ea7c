// A stand-in for what Soft-RoCE lacks, preloaded in front of the real libibverbs.
// It takes over the look-up of symbols, passes every call on, and records the
// interesting ones in the file $DOUBLE_LOG. The words in $DOUBLE, which may change
// at any time, say how it departs from the truth.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

static struct {
	__typeof__(ibv_open_device) *open_device;
	__typeof__(ibv_query_device) *query_device;
	int (*query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *);
	__typeof__(ibv_reg_mr) *reg_mr;
	__typeof__(ibv_reg_mr_iova2) *reg_mr_iova2;
	__typeof__(ibv_reg_dmabuf_mr) *reg_dmabuf_mr;
	__typeof__(ibv_create_cq) *create_cq;
	__typeof__(ibv_destroy_cq) *destroy_cq;
	__typeof__(ibv_create_qp) *create_qp;
	__typeof__(ibv_destroy_qp) *destroy_qp;
	__typeof__(ibv_modify_qp) *modify_qp;
	__typeof__(ibv_query_ece) *query_ece;
	__typeof__(ibv_set_ece) *set_ece;
	__typeof__(ibv_get_async_event) *get_async_event;
	__typeof__(ibv_ack_async_event) *ack_async_event;
	struct ibv_context_ops ops;
} real;

// has_mode reports whether $DOUBLE has the word, alone or as word=DEVICE.
static int has_mode(const char *word, struct ibv_context *context) {
	char words[256], alone[64], here[128];
	snprintf(words, sizeof words, " %s ", getenv("DOUBLE") ?: "");
	snprintf(alone, sizeof alone, " %s ", word);
	snprintf(here, sizeof here, " %s=%s ", word, context ? context->device->name : "");
	return strstr(words, alone) || strstr(words, here);
}

__attribute__((format(printf, 2, 3))) static void record(struct ibv_context *context, const char *format, ...) {
	char line[256];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	int log = open(getenv("DOUBLE_LOG"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	dprintf(log, "%s %s\n", context->device->name, line);
	close(log);
}

static void *refuse(int code) {
	errno = code;
	return NULL;
}

// The end of a rail: 1 for rxeNa and 2 for rxeNb, as in their addresses.
static int end_of(struct ibv_context *context) { return context->device->name[4] - 'a' + 1; }

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused) {
	static const char *const names[] = {
		[IBV_WR_RDMA_WRITE] = "write", [IBV_WR_RDMA_WRITE_WITH_IMM] = "write-imm", [IBV_WR_SEND] = "send", [IBV_WR_RDMA_READ] = "read"};
	for (struct ibv_send_wr *r = first; r; r = r->next) {
		record(qp->context, "%s bytes=%u inline=%d pair=%u", names[r->opcode], r->sg_list->length, !!(r->send_flags & IBV_SEND_INLINE), qp->qp_num);
		if (r->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && has_mode("protection-error", qp->context)) r->sg_list->lkey ^= 0xff;
	}
	return real.ops.post_send(qp, first, refused);
}

static struct ibv_cq *newest_queue[3], *broken_queue;

static struct ibv_cq *create_cq(struct ibv_context *context, int entries, void *owner, struct ibv_comp_channel *channel, int vector) {
	return newest_queue[end_of(context)] = real.create_cq(context, entries, owner, channel, vector);
}

static int destroy_cq(struct ibv_cq *cq) {
	if (cq == broken_queue) {
		broken_queue = NULL;
		record(cq->context, "broken queue closed");
	}
	return real.destroy_cq(cq);
}

// Soft-RoCE has another status for memory that it cannot read.
static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions) {
	if (cq == broken_queue) return -1;
	int count = real.ops.poll_cq(cq, room, completions);
	for (int i = 0; i < count; i++) {
		if (completions[i].status == IBV_WC_LOC_QP_OP_ERR && has_mode("protection-error", cq->context)) completions[i].status = IBV_WC_LOC_PROT_ERR;
		if (completions[i].status || completions[i].opcode == IBV_WC_RDMA_WRITE)
			if (has_mode("completions", cq->context)) record(cq->context, "completion status=%d", completions[i].status);
	}
	return count;
}

static struct ibv_context *open_device(struct ibv_device *device) {
	struct ibv_context *context = real.open_device(device);
	if (context) {
		real.ops = context->ops;
		context->ops.post_send = post_send;
		context->ops.poll_cq = poll_cq;
	}
	return context;
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
	int result = real.query_device(context, attributes);
	if (has_mode("no-shared-queues", context)) attributes->max_srq = 0;
	return result;
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attributes) {
	if (has_mode("unreadable-port", context)) return EIO;
	int result = real.query_port(context, number, attributes);
	if (has_mode("infiniband", context)) {
		attributes->lid = end_of(context);
		attributes->flags = has_mode("needs-grh", context) ? IBV_QPF_GRH_REQUIRED : 0;
	}
	return result;
}

static struct ibv_mr *registered(struct ibv_mr *mr, const char *method, int access) {
	if (mr) record(mr->context, "register by=%s relaxed=%d bytes=%zu writable=%d", method, !!(access & IBV_ACCESS_RELAXED_ORDERING), mr->length,
	               !!(access & IBV_ACCESS_REMOTE_WRITE));
	return mr;
}

// Only GPU memory is registered for reading.
static int refuses_gpu(struct ibv_pd *pd, int access) { return access & IBV_ACCESS_REMOTE_READ && has_mode("refuse-gpu", pd->context); }

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) {
	if (refuses_gpu(pd, access)) return refuse(EFAULT);
	return registered(real.reg_mr(pd, address, length, access), "address", access);
}

static struct ibv_mr *reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access) {
	if (refuses_gpu(pd, access)) return refuse(EFAULT);
	if (access & IBV_ACCESS_RELAXED_ORDERING && has_mode("refuse-relaxed", pd->context)) return refuse(EINVAL);
	return registered(real.reg_mr_iova2(pd, address, length, iova, access), "address", access);
}

// The dma-buf is any file that can be mapped. The checks are the kernel's.
static struct ibv_mr *reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
	if (!has_mode("dma-buf", pd->context)) return real.reg_dmabuf_mr(pd, offset, length, iova, fd, access);
	if (fd < 0) return refuse(EBADF);
	if ((offset - iova) % getpagesize() || has_mode("refuse-dma-buf", pd->context)) return refuse(EINVAL);
	char *pages = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (pages == MAP_FAILED) return NULL;
	return registered(real.reg_mr_iova2(pd, pages + offset, length, iova, access), "dma-buf", access);
}

static struct ibv_qp *newest_pair[3];
static char is_flush_pair[3][2048];

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes) {
	if (attributes->cap.max_inline_data && has_mode("no-inline", pd->context)) return refuse(EINVAL);
	record(pd->context, "create shared=%d", !!attributes->srq);
	struct ibv_qp *qp = real.create_qp(pd, attributes);
	if (attributes->qp_context) newest_pair[end_of(pd->context)] = qp; // not a trial pair
	return qp;
}

static int destroy_qp(struct ibv_qp *qp) {
	if (!is_flush_pair[end_of(qp->context)][qp->qp_num % 2048]) record(qp->context, "destroy");
	return real.destroy_qp(qp);
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *given, int mask) {
	struct ibv_qp_attr a = *given;
	struct ibv_ah_attr *to = &a.ah_attr;
	if (a.qp_state == IBV_QPS_INIT) is_flush_pair[end_of(qp->context)][qp->qp_num % 2048] = !!(a.qp_access_flags & IBV_ACCESS_REMOTE_READ);
	if (a.qp_state == IBV_QPS_RTS) record(qp->context, "rts timeout=%d retries=%d", a.timeout, a.retry_cnt);
	if (a.qp_state == IBV_QPS_RTR) {
		record(qp->context, "rtr mtu=%d lid=%d global=%d gid=%d sl=%d tc=%d", 128 << a.path_mtu, to->dlid, to->is_global,
		       to->grh.sgid_index, to->sl, to->grh.traffic_class);
		// The LID's low byte, and nothing else, says which end of rail 0 is meant.
		if (has_mode("infiniband", qp->context))
			*to = (struct ibv_ah_attr){.is_global = 1, .port_num = 1,
			                           .grh = {.dgid.raw = {[10] = 255, 255, 10, 77, 0, to->dlid}, .sgid_index = 1, .hop_limit = 1}};
	}
	return real.modify_qp(qp, &a, mask);
}

// The two ends have the options 0b011 and 0b110. A set keeps those in common.
static uint32_t options_set[1 << 12];

static int query_ece(struct ibv_qp *qp, struct ibv_ece *ece) {
	if (!has_mode("ece", qp->context)) return real.query_ece(qp, ece);
	uint32_t own = 3 * end_of(qp->context), set = options_set[qp->qp_num % 2048 * 2 + end_of(qp->context) - 1];
	*ece = (struct ibv_ece){.vendor_id = 0x15b3, .options = set ? own & set : own};
	return 0;
}

static int set_ece(struct ibv_qp *qp, struct ibv_ece *ece) {
	if (!has_mode("ece", qp->context) || has_mode("refuse-ece", qp->context)) return EOPNOTSUPP;
	options_set[qp->qp_num % 2048 * 2 + end_of(qp->context) - 1] = ece->options;
	// Only a path has an owner.
	if (qp->qp_context) record(qp->context, "ece options=%u", ece->options);
	return 0;
}

// A change of address, which a test can cause, turns into a fault.
static int get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
	int result = real.get_async_event(context, event);
	if (has_mode("unreadable-events", context)) {
		if (!result) real.ack_async_event(event);
		return errno = EIO, -1;
	}
	if (result || event->event_type != IBV_EVENT_GID_CHANGE) return result;
	static int queue_errors;
	if (has_mode("queue-error", context) && !queue_errors++)
		*event = (struct ibv_async_event){.event_type = IBV_EVENT_CQ_ERR, .element.cq = broken_queue = newest_queue[end_of(context)]};
	if (has_mode("device-fatal", context)) {
		event->event_type = IBV_EVENT_DEVICE_FATAL;
		record(context, "fatal");
	}
	if (has_mode("port-down", context)) event->event_type = IBV_EVENT_PORT_ERR;
	if (has_mode("pair-fatal", context))
		*event = (struct ibv_async_event){.event_type = IBV_EVENT_QP_ACCESS_ERR, .element.qp = newest_pair[end_of(context)]};
	return 0;
}

static void ack_async_event(struct ibv_async_event *event) {
	if (event->event_type != IBV_EVENT_QP_ACCESS_ERR && event->event_type != IBV_EVENT_CQ_ERR) real.ack_async_event(event);
}

void *dlopen(const char *file, int mode) {
	__typeof__(dlopen) *next = dlsym(RTLD_NEXT, "dlopen");
	return next(file && !strcmp(file, "libibverbs.so.1") && has_mode("no-library", NULL) ? "/absent/libibverbs.so.1" : file, mode);
}

#define WRAP(function) \
	if (found && !strcmp(name, "ibv_" #function)) return real.function = found, (void *)function

void *dlvsym(void *handle, const char *name, const char *version) {
	__typeof__(dlvsym) *next = dlsym(RTLD_NEXT, "dlvsym");
	void *found = next(handle, name, version);
	WRAP(open_device);
	WRAP(query_device);
	WRAP(query_port);
	WRAP(reg_mr);
	WRAP(reg_mr_iova2);
	WRAP(reg_dmabuf_mr);
	WRAP(create_cq);
	WRAP(destroy_cq);
	WRAP(create_qp);
	WRAP(destroy_qp);
	WRAP(modify_qp);
	WRAP(query_ece);
	WRAP(set_ece);
	WRAP(get_async_event);
	WRAP(ack_async_event);
	return found;
}
