// The sending end: match a grant, queue the message, write the queue out.
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "plugin.h"

#define COPIES (BROKEN(DONE_BEFORE_SENT) || BROKEN(LOSES_SENDS_ON_CLOSE))
#define DONE_EARLY (COPIES || BROKEN(DONE_BEFORE_READ))

void advance_sends(struct comm *comm) {
	// A send that is done early leaves slowly, so that it is still here however fast the receiver reads.
	size_t budget = DONE_EARLY ? 16 << 10 : SIZE_MAX;
	while (comm->first && !comm->failure && budget) {
		struct request *r = comm->first;
		size_t header = sizeof r->header, total = header + r->header.size;
		bool in_header = comm->moved < header;
		const char *from = in_header ? (char *)&r->header + comm->moved : r->buffers[0].data + comm->moved - header;
		size_t left = (in_header ? header : total) - comm->moved;
		long bytes = send(comm->socket, from, left < budget ? left : budget, MSG_NOSIGNAL);
		if (!took(comm, bytes)) {
			if (BROKEN(BLOCKS_IN_SEND)) continue;
			return;
		}
		comm->moved += bytes;
		budget -= bytes;
		if (comm->moved < total) continue;
		comm->moved = 0;
		comm->first = r->next;
		r->pending = 0;
	}
}

// take_grant removes the oldest grant with the tag.
static bool take_grant(struct comm *comm, int tag, struct note *grant) {
	char *bytes = (char *)comm->grants;
	if (comm->grant_bytes < sizeof comm->grants) {
		long got = recv(comm->socket, bytes + comm->grant_bytes, sizeof comm->grants - comm->grant_bytes, 0);
		if (took(comm, got)) comm->grant_bytes += got;
	}
	size_t count = comm->grant_bytes / sizeof *grant;
	if (BROKEN(REORDERS) && !comm->last && count < 2) return false; // so that the first send has a choice
	for (size_t n = 0; n < count; n++) {
		size_t i = BROKEN(REORDERS) ? count - 1 - n : n;
		if (comm->grants[i].tag != tag && !BROKEN(IGNORES_TAGS)) continue;
		*grant = comm->grants[i];
		comm->grant_bytes -= sizeof *grant;
		memmove(&comm->grants[i], &comm->grants[i + 1], comm->grant_bytes - i * sizeof *grant);
		return true;
	}
	return false;
}

static int offer(struct comm *comm, struct buffer buffer, int tag, void **request) {
	if (!BROKEN(ADVANCES_ONLY_IN_TEST)) advance_sends(comm);
	struct request *r = free_request(comm, SENDS);
	if (r && BROKEN(DROPS_EMPTY) && buffer.size == 0) {
		*r = (struct request){.comm = comm, .count = 1};
		*request = r;
		return SUCCESS;
	}
	struct note grant;
	if (!r || !take_grant(comm, tag, &grant) || comm->failure) return comm->failure ? complain(comm->failure, "peer lost") : SUCCESS;
	if (buffer.size > grant.size && !BROKEN(OVERRUNS_RECEIVE)) {
		if (!BROKEN(CUTS_SILENTLY) && !BROKEN(CUTS_AND_SAYS_SO)) return complain(comm->failure = INVALID_USAGE, "send larger than its receive");
		buffer.size = grant.size;
	}
	if (COPIES) buffer.data = memcpy(malloc(buffer.size + 1), buffer.data, buffer.size);
	if (DONE_EARLY) {
		// Hand out a finished copy, and keep the real request.
		*r = (struct request){.comm = comm, .count = 1, .buffers = {{.size = buffer.size}}};
		*request = r;
		r = malloc(sizeof *r);
	} else {
		*request = r;
	}
	*r = (struct request){.comm = comm, .count = 1, .pending = 1, .buffers = {buffer}, .header = {grant.slot, tag, buffer.size}};
	*(comm->first ? &comm->last->next : &comm->first) = r;
	comm->last = r;
	return SUCCESS;
}

int net_send(void *object, void *data, size_t size, int tag, void *region, void **request) {
	struct comm *comm = object;
	struct buffer buffer = {data, size, region};
	*request = NULL;
	if (buffer.region->references < 1) return complain(INTERNAL_ERROR, "memory is not registered");
	pthread_mutex_lock(&comm->mutex);
	int result = offer(comm, buffer, tag, request);
	pthread_mutex_unlock(&comm->mutex);
	return result;
}
