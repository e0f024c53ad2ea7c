// What strikes a whole NIC or a whole process.
#include "fabric.h"

#include <errno.h>
#include <signal.h>

void nic_raise(struct nic *n, enum ibv_event_type type, int port) {
	for (struct context *c = n->fabric->contexts; c; c = c->next)
		if (c->nic == n) context_raise(c, type, port, NULL);
}

static void for_each_pair(struct context *c, void (*act)(struct pair *)) {
	struct fabric *f = c->nic->fabric;
	for (int i = 0; i < f->pair_count; i++)
		if (f->pairs[i] && f->pairs[i]->object.context == c) act(f->pairs[i]);
}

// nic_reset ends every context. What was made on them stays until its owner destroys it.
void nic_reset(struct nic *n, bool loses_completions) {
	nic_release(n);
	for (struct context *c = n->fabric->contexts; c; c = c->next) {
		if (c->nic != n || c->dead) continue;
		context_raise(c, IBV_EVENT_DEVICE_FATAL, 0, NULL);
		context_raise(c, EVENTS_ENDED, 0, NULL);
		c->dead = true;
		c->mute = loses_completions;
		for (struct queue *q = c->queues; q && c->mute; q = q->next) q->written = q->polled;
		for_each_pair(c, pair_fail);
	}
}

static void hurry(struct pair *p) {
	for (uint32_t i = p->delivered; i != p->posted; i++) pair_request(p, i)->due = 0;
}

void nic_hurry(struct nic *n) {
	for (struct context *c = n->fabric->contexts; c; c = c->next)
		if (c->nic == n) for_each_pair(c, hurry);
	fabric_run(n->fabric);
}

void nic_break_queues(struct nic *n) {
	for (struct context *c = n->fabric->contexts; c; c = c->next)
		for (struct queue *q = c->queues; q && c->nic == n; q = q->next) queue_break(q);
}

int nic_unpolled(const struct nic *n) {
	int count = 0;
	for (struct context *c = n->fabric->contexts; c; c = c->next)
		for (struct queue *q = c->queues; q && c->nic == n; q = q->next) count += q->broken ? 0 : q->written - q->polled;
	return count;
}

bool nic_fail_pair(struct nic *n, uint32_t number, enum ibv_event_type type) {
	struct pair *p = n->fabric->pairs[(number - FIRST_PAIR_NUMBER) % MAX_PAIRS];
	if (!p || p->object.context->nic != n) return false;
	context_raise(p->object.context, type, 0, &p->object);
	pair_fail(p);
	return true;
}

// context_close destroys what the owner has left, as the kernel does. Only shared receive queues stay on the heap.
void context_close(struct context *c) {
	struct fabric *f = c->nic->fabric;
	for_each_pair(c, pair_destroy);
	for (int i = 0; i < f->region_count; i++)
		if (f->regions[i].context == c) f->regions[i].context = NULL;
	for (struct queue *q; (q = c->queues);) {
		c->queues = q->next;
		fabric_free(f, q->ring, (q->mask + 1) * sizeof *q->ring);
		fabric_free(f, q, sizeof *q);
	}
	struct context **link = &f->contexts;
	while (*link != c) link = &(*link)->next;
	*link = c->next;
	fabric_free(f, c, sizeof *c);
}

// fabric_reap closes the contexts of processes that have ended.
void fabric_reap(struct fabric *f) {
	for (struct context *c = f->contexts, *next; c; c = next) {
		next = c->next;
		if (kill(c->pid, 0) && errno == ESRCH) context_close(c);
	}
}
