// The calls that build and post a batch of requests. The provider makes them for one pair at a time.
#include "efa.h"

static struct request *newest(struct ibv_qp_ex *verbs) { return ((struct pair *)verbs)->building; }

static void begin(struct ibv_qp_ex *verbs, struct request fields) {
	struct request *request = malloc(sizeof *request);
	*request = fields;
	request->id = verbs->wr_id;
	request->next = newest(verbs);
	((struct pair *)verbs)->building = request;
}

static void start_batch(struct ibv_qp_ex *verbs) {}
static void begin_send(struct ibv_qp_ex *verbs) { begin(verbs, (struct request){IBV_WC_SEND}); }

static void begin_read(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address) {
	begin(verbs, (struct request){IBV_WC_RDMA_READ, .remote_key = key, .remote_address = address});
}

static void begin_write(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address) {
	if (!fabric->model.has_writes) die("this device has no remote writes");
	begin(verbs, (struct request){IBV_WC_RDMA_WRITE, .remote_key = key, .remote_address = address});
}

static void begin_write_with_immediate(struct ibv_qp_ex *verbs, uint32_t key, uint64_t address, __be32 immediate) {
	begin_write(verbs, key, address);
	newest(verbs)->has_immediate = true;
	newest(verbs)->immediate = immediate;
}

static void set_segments(struct ibv_qp_ex *verbs, size_t count, const struct ibv_sge *segments) {
	struct request *request = newest(verbs);
	if (count > MAX_SEGMENTS) die("a request has too many segments");
	for (size_t i = 0; i < count; i++) {
		request->segments[request->segment_count++] = segments[i];
		request->length += segments[i].length;
	}
	if (request->opcode == IBV_WC_SEND && request->length > MTU) die("a send is longer than a packet");
}

static void set_inline_data(struct ibv_qp_ex *verbs, size_t count, const struct ibv_data_buf *buffers) {
	struct request *request = newest(verbs);
	uint32_t length = 0;
	for (size_t i = 0; i < count; length += buffers[i++].length) {
		if (length + buffers[i].length > INLINE_BYTES) die("a request has too much inline data");
		memcpy(request->inline_data + length, buffers[i].addr, buffers[i].length);
	}
	request->is_inline = true;
	set_segments(verbs, 1, &(struct ibv_sge){(uintptr_t)request->inline_data, length});
}

static void set_destination(struct ibv_qp_ex *verbs, struct ibv_ah *address, uint32_t pair, uint32_t qkey) {
	newest(verbs)->to = destination_of(address);
	newest(verbs)->pair = pair % MAX_PAIRS;
	newest(verbs)->qkey = qkey;
}

static int post_batch(struct ibv_qp_ex *verbs) {
	struct pair *pair = (struct pair *)verbs;
	pthread_mutex_lock(&pair->queue->lock);
	*pair->last_link = pair->building;
	pair->building = NULL;
	transmit(pair);
	pthread_mutex_unlock(&pair->queue->lock);
	return 0;
}

void set_post_calls(struct ibv_qp_ex *verbs) {
	verbs->wr_start = start_batch;
	verbs->wr_send = begin_send;
	verbs->wr_rdma_read = begin_read;
	verbs->wr_rdma_write = begin_write;
	verbs->wr_rdma_write_imm = begin_write_with_immediate;
	verbs->wr_set_sge_list = set_segments;
	verbs->wr_set_inline_data_list = set_inline_data;
	verbs->wr_set_ud_addr = set_destination;
	verbs->wr_complete = post_batch;
}
