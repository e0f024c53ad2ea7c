// Checks the software NICs against the rules of verbs, through the public calls alone. The argument names a rule.
#include <errno.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(1)))

enum { DEPTH = 4, PATIENCE_MS = 10000, FOR_EVER = 7 };

static struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char memory[256];
} a, b;

static struct ibv_qp *new_pair(struct end *e, uint32_t inline_bytes) {
	return ibv_create_qp(e->pd, &(struct ibv_qp_init_attr){NULL, e->cq, e->cq, e->srq, {DEPTH, DEPTH, 1, 1, inline_bytes}, IBV_QPT_RC});
}

static void open_end(struct end *e, int device, int completions, int shared) {
	CHECK(e->context = ibv_open_device(ibv_get_device_list(NULL)[device]));
	CHECK((e->pd = ibv_alloc_pd(e->context)) && (e->channel = ibv_create_comp_channel(e->context)));
	CHECK(e->cq = ibv_create_cq(e->context, completions, NULL, e->channel, 0));
	CHECK(e->mr = ibv_reg_mr(e->pd, e->memory, sizeof e->memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	if (shared) CHECK(e->srq = ibv_create_srq(e->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1}}));
	CHECK(e->qp = new_pair(e, 32));
}

static int to_rts(struct end *e, int not_ready_retries) {
	return ibv_modify_qp(e->qp, &(struct ibv_qp_attr){IBV_QPS_RTS, .timeout = 8, .retry_cnt = 2, .rnr_retry = not_ready_retries},
	                     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

static void join(struct end *e, struct end *peer, int not_ready_retries) {
	CHECK(!ibv_modify_qp(e->qp, &(struct ibv_qp_attr){IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE},
	                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	struct ibv_qp_attr ready = {IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer->qp->qp_num, .min_rnr_timer = 1,
	                            .ah_attr = {.is_global = 1, .port_num = 1}};
	CHECK(!ibv_query_gid(peer->context, 1, 0, &ready.ah_attr.grh.dgid));
	CHECK(!ibv_modify_qp(e->qp, &ready, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	                                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	CHECK(!to_rts(e, not_ready_retries));
}

struct options {
	int completions, shared, not_ready_retries;
};

static void connect_ends(struct options o) {
	open_end(&a, 0, o.completions ?: 64, 0);
	open_end(&b, 1, 64, o.shared);
	join(&a, &b, o.not_ready_retries);
	join(&b, &a, o.not_ready_retries);
}

// post sends a's first 16 bytes to b.
static int post(enum ibv_wr_opcode opcode, unsigned flags) {
	struct ibv_send_wr *refused;
	return ibv_post_send(a.qp, &(struct ibv_send_wr){.sg_list = &(struct ibv_sge){(uintptr_t)a.memory, 16, a.mr->lkey}, .num_sge = 1, .opcode = opcode,
	                                                 .send_flags = flags, .wr.rdma = {(uintptr_t)b.memory, b.mr->rkey}}, &refused);
}

static void post_receive(uint32_t room) {
	struct ibv_recv_wr receive = {.sg_list = &(struct ibv_sge){(uintptr_t)b.memory, room, b.mr->lkey}, .num_sge = 1}, *refused;
	CHECK(!(b.srq ? ibv_post_srq_recv(b.srq, &receive, &refused) : ibv_post_recv(b.qp, &receive, &refused)));
}

static int is_quiet(struct end *e) { return ibv_poll_cq(e->cq, 1, &(struct ibv_wc){0}) == 0; }

static enum ibv_wc_status next_status(struct end *e) {
	struct ibv_wc wc;
	for (int waited = 0; ibv_poll_cq(e->cq, 1, &wc) != 1; usleep(1000)) CHECK(waited++ < PATIENCE_MS);
	return wc.status;
}

static int is_ready(int fd, int wait_ms) { return poll(&(struct pollfd){fd, POLLIN}, 1, wait_ms) == 1; }

static enum ibv_event_type next_event(struct end *e) {
	struct ibv_async_event event;
	CHECK(is_ready(e->context->async_fd, PATIENCE_MS) && !ibv_get_async_event(e->context, &event));
	ibv_ack_async_event(&event);
	return event.event_type;
}

static void stop(struct end *e) { CHECK(!ibv_modify_qp(e->qp, &(struct ibv_qp_attr){IBV_QPS_ERR}, IBV_QP_STATE)); }

static void states_come_in_order(void) {
	open_end(&a, 0, 64, 0);
	open_end(&b, 1, 64, 0);
	CHECK(to_rts(&a, 0) == EINVAL);
	CHECK(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){IBV_QPS_INIT, .port_num = 1}, IBV_QP_STATE | IBV_QP_PORT) == EINVAL);
	CHECK(post(IBV_WR_SEND, 0) == EINVAL);
	CHECK(ibv_destroy_cq(a.cq) == EBUSY && ibv_dealloc_pd(a.pd) == EBUSY);
}

static void too_much_inline_sets_no_errno(void) {
	open_end(&a, 0, 64, 0);
	errno = 0;
	CHECK(!new_pair(&a, 97) && !errno && new_pair(&a, 96));
}

static void a_send_waits_for_a_receive(void) {
	connect_ends((struct options){.not_ready_retries = FOR_EVER});
	strcpy(a.memory, "as posted");
	CHECK(!post(IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_INLINE));
	strcpy(a.memory, "changed");
	usleep(20000);
	CHECK(is_quiet(&a));
	post_receive(16);
	CHECK(!next_status(&a) && !next_status(&b) && !strcmp(b.memory, "as posted"));
}

static void a_send_gives_up_without_a_receive(void) {
	connect_ends((struct options){.not_ready_retries = 3});
	CHECK(!post(IBV_WR_SEND, 0) && next_status(&a) == IBV_WC_RNR_RETRY_EXC_ERR);
}

static void retries_end_and_the_rest_is_flushed(void) {
	connect_ends((struct options){0});
	stop(&b);
	CHECK(!post(IBV_WR_RDMA_WRITE, 0) && !post(IBV_WR_RDMA_WRITE, 0));
	CHECK(next_status(&a) == IBV_WC_RETRY_EXC_ERR && next_status(&a) == IBV_WC_WR_FLUSH_ERR);
	CHECK(!post(IBV_WR_RDMA_WRITE, 0) && next_status(&a) == IBV_WC_WR_FLUSH_ERR);
}

static void slots_are_held_until_a_completion_is_polled(void) {
	connect_ends((struct options){0});
	for (int i = 1; i <= DEPTH; i++) CHECK(!post(IBV_WR_RDMA_WRITE, i == 2 ? IBV_SEND_SIGNALED : 0));
	usleep(20000);
	CHECK(post(IBV_WR_RDMA_WRITE, 0) == ENOMEM && !next_status(&a) && is_quiet(&a));
	CHECK(!post(IBV_WR_RDMA_WRITE, 0) && !post(IBV_WR_RDMA_WRITE, 0) && post(IBV_WR_RDMA_WRITE, 0) == ENOMEM);
}

static void an_overrun_breaks_the_queue(void) {
	connect_ends((struct options){.completions = 2});
	for (int i = 0; i < 3; i++) CHECK(!post(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED));
	CHECK(next_event(&a) == IBV_EVENT_CQ_ERR && next_event(&a) == IBV_EVENT_QP_FATAL && ibv_poll_cq(a.cq, 1, &(struct ibv_wc){0}) < 0);
}

static void a_wrong_remote_key_fails_both_ends(void) {
	connect_ends((struct options){0});
	post_receive(16);
	a.memory[0] = 1;
	b.mr->rkey++;
	CHECK(!post(IBV_WR_RDMA_WRITE, 0) && next_status(&a) == IBV_WC_REM_ACCESS_ERR);
	CHECK(next_event(&b) == IBV_EVENT_QP_ACCESS_ERR && next_status(&b) == IBV_WC_WR_FLUSH_ERR && !b.memory[0]);
}

static void a_read_needs_its_own_right(void) {
	connect_ends((struct options){0});
	CHECK(!post(IBV_WR_RDMA_READ, 0) && next_status(&a) == IBV_WC_REM_ACCESS_ERR);
}

static void a_wrong_local_key_fails_one_end(void) {
	connect_ends((struct options){0});
	post_receive(16);
	a.mr->lkey++;
	CHECK(!post(IBV_WR_SEND, 0) && next_status(&a) == IBV_WC_LOC_PROT_ERR && is_quiet(&b));
}

static void a_send_must_fit(void) {
	connect_ends((struct options){0});
	post_receive(15);
	CHECK(!post(IBV_WR_SEND, 0) && next_status(&a) == IBV_WC_REM_INV_REQ_ERR && next_status(&b) == IBV_WC_LOC_LEN_ERR);
}

static void shared_receives_outlive_a_pair(void) {
	connect_ends((struct options){.shared = 1});
	post_receive(16);
	stop(&b);
	CHECK(next_event(&b) == IBV_EVENT_QP_LAST_WQE_REACHED && is_quiet(&b));
}

static void completions_go_with_their_pair(void) {
	connect_ends((struct options){0});
	post_receive(16);
	CHECK(!post(IBV_WR_SEND, IBV_SEND_SIGNALED) && !next_status(&a));
	CHECK(!ibv_destroy_qp(b.qp) && is_quiet(&b));
}

static void a_channel_fires_once_for_each_arming(void) {
	connect_ends((struct options){0});
	for (int i = 0; i < 3; i++) post_receive(16);
	CHECK(!post(IBV_WR_SEND, IBV_SEND_SIGNALED) && !next_status(&a));
	CHECK(!ibv_req_notify_cq(b.cq, 0) && !is_ready(b.channel->fd, 0));
	struct ibv_cq *cq;
	CHECK(!post(IBV_WR_SEND, 0) && is_ready(b.channel->fd, PATIENCE_MS) && !ibv_get_cq_event(b.channel, &cq, &(void *){0}) && cq == b.cq);
	CHECK(!post(IBV_WR_SEND, IBV_SEND_SIGNALED) && !next_status(&a) && !is_ready(b.channel->fd, 0));
}

#define RULE(function) {#function, function}

static const struct {
	const char *name;
	void (*check)(void);
} rules[] = {
	RULE(states_come_in_order), RULE(too_much_inline_sets_no_errno), RULE(a_send_waits_for_a_receive),
	RULE(a_send_gives_up_without_a_receive), RULE(retries_end_and_the_rest_is_flushed), RULE(slots_are_held_until_a_completion_is_polled),
	RULE(an_overrun_breaks_the_queue), RULE(a_wrong_remote_key_fails_both_ends), RULE(a_read_needs_its_own_right),
	RULE(a_wrong_local_key_fails_one_end), RULE(a_send_must_fit), RULE(shared_receives_outlive_a_pair),
	RULE(completions_go_with_their_pair), RULE(a_channel_fires_once_for_each_arming),
};

// With no argument, it lists the rules.
int main(int count, char **arguments) {
	for (size_t i = 0; i < sizeof rules / sizeof *rules; i++) {
		if (count == 1) puts(rules[i].name);
		else if (!strcmp(arguments[1], rules[i].name)) return rules[i].check(), 0;
	}
	return count != 1;
}
