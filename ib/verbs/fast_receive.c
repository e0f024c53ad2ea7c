// The receiving end of a fast path.
#include "fast.h"

// fill_run grants the next buffers, acknowledges all that have landed, and returns the message's length.
static uint32_t fill_run(struct weft_fast *f, struct weft_run *run) {
	struct weft_fast_state *s = &f->state;
	*run = (struct weft_run){WEFT_KIND_RUN, s->posted + s->name_shift, s->done - s->acked, 0, s->received, s->released, s->tag, s->acked, s->posted};
	s->acked = s->done;
	uint32_t length = sizeof *run;
	for (; s->posted != s->taken && length + sizeof *run->grants <= f->inline_limit; length += sizeof *run->grants) {
		const struct weft_fast_message *m = weft_fast_message(f, s->posted++);
		const struct weft_fast_buffer *b = &f->buffers[m->buffer];
		run->grants[run->grant_count++] = (struct weft_run_grant){m->size ? b->address + m->offset : 0, m->size ? b->key : 0, m->size};
	}
	return length;
}

// weft_fast_grant leaves the grants for which the send queue has no room. A completion is then on its way.
void weft_fast_grant(struct weft_fast *f) {
	struct weft_queue *queue = f->queue;
	struct ibv_send_wr chain[WEFT_FAST_DEPTH];
	struct ibv_sge parts[WEFT_FAST_DEPTH];
	uint64_t runs[WEFT_FAST_DEPTH][WEFT_MAX_INLINE / sizeof(uint64_t)];
	int count = 0;
	for (; f->state.posted != f->state.taken && f->outstanding + count < f->depth; count++) {
		if (count == queue->fast_room) {
			weft_fast_halt(f);
			break;
		}
		parts[count] = (struct ibv_sge){(uintptr_t)runs[count], fill_run(f, (struct weft_run *)runs[count]), 0};
		chain[count] = (struct ibv_send_wr){
			.wr_id = weft_fast_enter(f), .sg_list = &parts[count], .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE};
		// An idle pair keeps its claim on the completion queue, so few may once that fills.
		if (++f->unsignaled < WEFT_MAX_UNSIGNALED && queue->fast_room > queue->fast_entries / 2) continue;
		chain[count].send_flags |= IBV_SEND_SIGNALED;
		f->unsignaled = 0;
	}
	if (count > 0) weft_fast_submit(f, chain, count);
}

// weft_fast_take_piece changes nothing unless the piece is all of the oldest receive.
bool weft_fast_take_piece(struct weft_fast *f, uint32_t immediate, uint32_t length) {
	struct weft_fast_state *s = &f->state;
	struct weft_fast_message *m = weft_fast_message(f, s->done);
	uint8_t name = s->done + s->name_shift;
	if (immediate != (WEFT_EMPTY_PIECE | name)) {
		if ((uint16_t)immediate != (WEFT_ONLY_PIECE | name)) return false;
		length += (immediate >> 16) * WEFT_LINE;
		if (length == 0) length = WEFT_MAX_PIECE;
	}
	if (s->done == s->posted || length > m->size) return false;
	m->size = length;
	s->bytes += length;
	s->done++;
	return true;
}
