// Asynchronous events and completion channels. Both are pipes, which any process can write through /proc.
#include "library.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

// open_event_pipe returns one descriptor for both ends.
int open_event_pipe(void) {
	int ends[2];
	char path[32];
	if (pipe2(ends, O_CLOEXEC)) return -1;
	close(ends[1]);
	snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
	int both = open(path, O_RDWR | O_CLOEXEC);
	close(ends[0]);
	return both;
}

// Destroying an object waits until every event that was read of it has been acknowledged.
void await_acknowledgements(atomic_int *unacknowledged) {
	while (*unacknowledged) sleep_for(100000);
}

static atomic_int *unacknowledged_of(int type, void *handle) {
	return type == IBV_EVENT_CQ_ERR ? &queue_handle(handle)->unacknowledged : &pair_handle(handle)->unacknowledged;
}

// claim returns the handle of an event's object, unless that has been destroyed since.
static void *claim(const struct event *e, int type) {
	LOCKED;
	const struct object *object = e->object;
	if (object->serial != e->serial) return NULL;
	++*unacknowledged_of(type, object->handle);
	return object->handle;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
	for (struct event e;;) {
		int error = read(context->async_fd, &e, sizeof e) > 0 ? 0 : errno;
		// The descriptor of a device that is gone stays ready for ever.
		if (!error && e.type == EVENTS_ENDED) error = write(context->async_fd, &e, sizeof e) > 0 ? EIO : errno;
		if ((error = refusal(nic_of(context), READ_EVENT) ?: error)) return errno = error, -1;
		*event = (struct ibv_async_event){.event_type = e.type, .element.port_num = e.port};
		if (!e.object || (event->element.qp = claim(&e, e.type))) return 0;
	}
}

void ibv_ack_async_event(struct ibv_async_event *event) {
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		--*unacknowledged_of(event->event_type, event->element.qp);
	default:
	}
}

const char *ibv_event_type_str(enum ibv_event_type type) {
	static __thread char text[24];
	snprintf(text, sizeof text, "event %d", type);
	return text;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
	if (context_of(context)->dead) return fail_with(EIO);
	int fd = open_event_pipe();
	if (fd < 0) return NULL;
	struct ibv_comp_channel *channel = malloc(sizeof *channel);
	*channel = (struct ibv_comp_channel){.context = context, .fd = fd};
	return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
	if (channel->refcnt) return EBUSY;
	close(channel->fd);
	free(channel);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **owner) {
	for (struct event e; read(channel->fd, &e, sizeof e) > 0;) {
		if (!(*cq = claim(&e, IBV_EVENT_CQ_ERR))) continue;
		*owner = (*cq)->cq_context;
		return 0;
	}
	return -1;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) { queue_handle(cq)->unacknowledged -= count; }
