// The receiving end: grant buffers, and land what arrives in whole words.
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plugin.h"

typedef uint64_t unaligned_word __attribute__((aligned(1), may_alias));

static void land(char *to, const char *from, size_t size) {
	size_t i = 0;
	if (BROKEN(TEARS_WORDS) && size >= 8) {
		memcpy(to + 4, from + 4, 4);
		usleep(500000); // the watching thread ends the process as soon as it runs
	}
	for (; i + 8 <= size; i += 8) *(volatile unaligned_word *)(to + i) = *(const unaligned_word *)(from + i);
	memcpy(to + i, from + i, size - i);
}

static void spoil(struct comm *comm, struct buffer *buffer, size_t size) {
	if (BROKEN(FLIPS_BYTE) && size == 65537) buffer->data[size - 1] ^= 1;
	if (BROKEN(FLIPS_FAR_BYTE) && size > (8 << 20) + 1) buffer->data[size / 2] ^= 1;
	if (BROKEN(WRITES_PAST_LENGTH) && size < buffer->size) buffer->data[size] = 0;
	// A late duplicate of the comm's first byte, once the tenth message is in.
	if (BROKEN(WRITES_AFTER_DONE) && comm->messages++ == 0) comm->first_buffer = buffer->data;
	if (BROKEN(WRITES_AFTER_DONE) && comm->messages == 10) *comm->first_buffer = 0;
}

void advance_receives(struct comm *comm) {
	const size_t header = sizeof comm->header;
	while (!comm->failure) {
		if (comm->moved < header) {
			long bytes = recv(comm->socket, (char *)&comm->header + comm->moved, header - comm->moved, 0);
			if (!took(comm, bytes)) return;
			comm->moved += bytes;
			continue;
		}
		struct request *r = &comm->requests[comm->header.slot / GROUP];
		struct buffer *buffer = &r->buffers[comm->header.slot % GROUP];
		size_t size = comm->header.size, landed = comm->moved - header, left = size - landed;
		if (left == 0) {
			spoil(comm, buffer, size);
			buffer->size = size;
			r->pending--;
			comm->moved = 0;
			continue;
		}
		long bytes = recv(comm->socket, comm->bounce + comm->bounced, (left < BOUNCE ? left : BOUNCE) - comm->bounced, 0);
		if (!took(comm, bytes)) return;
		size_t held = comm->bounced + bytes, whole = held == left ? held : held & ~(size_t)7;
		land(buffer->data + landed, comm->bounce, whole);
		comm->bounced = held - whole;
		memmove(comm->bounce, comm->bounce + whole, comm->bounced);
		comm->moved += whole;
	}
}

int net_receive(void *object, int count, void **data, const size_t *sizes, const int *tags, void **regions, void **request) {
	struct comm *comm = object;
	pthread_mutex_lock(&comm->mutex);
	struct request *r = free_request(comm, BROKEN(FEW_REQUESTS) ? 8 : RECEIVES);
	if (r) {
		struct note grants[GROUP];
		*r = (struct request){.comm = comm, .count = count, .pending = count};
		for (int i = 0; i < count; i++) {
			r->buffers[i] = (struct buffer){data[i], sizes[i], regions[i]};
			grants[i] = (struct note){(r - comm->requests) * GROUP + i, tags[i], sizes[i]};
		}
		// The socket has room for the grants of 32 receives. If the peer is gone, test finds out.
		send(comm->socket, grants, count * sizeof *grants, MSG_NOSIGNAL);
	}
	pthread_mutex_unlock(&comm->mutex);
	*request = r;
	return SUCCESS;
}
