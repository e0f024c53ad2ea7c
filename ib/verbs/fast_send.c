// The sending end of a fast path.
#include <arpa/inet.h>

#include "fast.h"

// move_clock is transport.LinkClock's Begin for a step of 1, and its End for one of -1.
static void move_clock(struct weft_fast *f, int step) {
	uint64_t now = (uint64_t)weft_fast_now(f) << WEFT_CLOCK_SHIFT, old = __atomic_load_n(&f->link->word, __ATOMIC_RELAXED), new;
	do {
		new = old + step;
		if ((uint16_t)old == 0) new -= now;
		if ((uint16_t)new == 0) new += now;
	} while (!__atomic_compare_exchange_n(&f->link->word, &old, new, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

// add_write fills one or two requests, as ib.path.Write does, and returns how many.
static int add_write(struct weft_fast *f, struct ibv_send_wr *request, struct ibv_sge *part) {
	struct weft_fast_state *s = &f->state;
	const struct weft_fast_message *m = weft_fast_message(f, s->posted);
	const struct weft_fast_grant *grant = &s->grants[s->posted++ % WEFT_FAST_DEPTH];
	const struct weft_fast_buffer *b = &f->buffers[m->buffer];
	uint32_t head = m->size > f->adaptive_above ? m->size / WEFT_LINE * WEFT_LINE : 0;
	if (head > 0) {
		*part = (struct ibv_sge){b->address + m->offset, head, b->key};
		*request++ = (struct ibv_send_wr){
			.wr_id = weft_fast_enter(f), .sg_list = part++, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {grant->address, grant->key}};
	}
	uint32_t rest = m->size - head, start = rest > 0 ? head : 0;
	uint32_t immediate = head / WEFT_LINE << 16 | (m->size ? WEFT_ONLY_PIECE : WEFT_EMPTY_PIECE) | grant->buffer;
	*part = (struct ibv_sge){b->address + m->offset + start, rest, b->key};
	*request = (struct ibv_send_wr){
		.wr_id = weft_fast_enter(f), .sg_list = part, .num_sge = rest > 0, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
		.imm_data = htonl(immediate), .wr.rdma = {grant->address + start, grant->key}};
	s->bytes += m->size;
	if (m->size >= f->least_timed && f->timed++ == 0) move_clock(f, 1);
	return 1 + (head > 0);
}

// ask_for_completions follows the rule of ib/signal.go.
static void ask_for_completions(struct ibv_send_wr *chain, int count) {
	uint64_t until = 0, beyond = 0;
	for (int i = count - 1; i >= 0; i--) {
		if (chain[i].opcode == IBV_WR_RDMA_WRITE_WITH_IMM && (i == count - 1 || (until > WEFT_SHORT_WAIT && until > beyond))) {
			chain[i].send_flags = IBV_SEND_SIGNALED;
			beyond += until, until = 0;
		}
		until += chain[i].sg_list->length;
	}
}

// weft_fast_write posts the sends that have their grants. The send queue has room for all that it can hold.
void weft_fast_write(struct weft_fast *f) {
	struct weft_fast_state *s = &f->state;
	struct ibv_send_wr chain[2 * WEFT_FAST_DEPTH];
	struct ibv_sge parts[2 * WEFT_FAST_DEPTH];
	int count = 0;
	while (s->posted != s->taken && s->posted != s->granted) {
		if (weft_fast_message(f, s->posted)->size > s->grants[s->posted % WEFT_FAST_DEPTH].size || count + 2 > f->queue->fast_room) {
			weft_fast_halt(f);
			break;
		}
		count += add_write(f, chain + count, parts + count);
	}
	ask_for_completions(chain, count);
	if (count > 0) weft_fast_submit(f, chain, count);
}

// weft_fast_take_run changes nothing unless the whole message is what comes next.
bool weft_fast_take_run(struct weft_fast *f, const struct weft_run *run, uint32_t length) {
	struct weft_fast_state *s = &f->state;
	if (length < sizeof *run || run->kind != WEFT_KIND_RUN || length != sizeof *run + run->grant_count * sizeof *run->grants) return false;
	if (run->done_count && (run->tag != s->tag || run->first_done != s->acked || run->done_count > s->posted - s->acked)) return false;
	if (run->grant_count && (run->tag != s->tag || run->first_grant != s->granted || s->granted - s->posted + run->grant_count > WEFT_FAST_DEPTH))
		return false;
	s->acked += run->done_count;
	for (int i = 0; i < run->grant_count; i++) {
		const struct weft_run_grant *g = &run->grants[i];
		s->grants[s->granted++ % WEFT_FAST_DEPTH] = (struct weft_fast_grant){g->address, g->key, g->size, run->first_buffer + i};
	}
	return true;
}

// weft_fast_confirm finishes the writes that the NIC has confirmed.
void weft_fast_confirm(struct weft_fast *f) {
	for (; f->state.done != f->confirmed; f->state.done++) {
		uint32_t size = weft_fast_message(f, f->state.done)->size;
		if (size < f->least_timed) continue;
		__atomic_fetch_add(&f->link->bytes, size, __ATOMIC_RELAXED);
		if (--f->timed == 0) move_clock(f, -1);
	}
}
