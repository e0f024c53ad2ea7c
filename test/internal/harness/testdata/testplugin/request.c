// What both ends share: requests, socket errors, and test.
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "plugin.h"

enum result complain(enum result result, const char *cause) {
	if (!BROKEN(FAILS_SILENTLY)) logger(2, ~0ul, __FILE__, __LINE__, "NET/test %s", cause);
	return result;
}

struct request *free_request(struct comm *comm, int limit) {
	for (int i = 0; i < limit; i++)
		if (!comm->requests[i].comm) return &comm->requests[i];
	return NULL;
}

// took reports whether a send or recv moved bytes, and notes a lost peer.
bool took(struct comm *comm, long bytes) {
	bool lost = bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR);
	if (lost && !BROKEN(IGNORES_LOST_PEER)) comm->failure = REMOTE_ERROR;
	return bytes > 0;
}

int net_test(void *request, int *done, int *sizes) {
	while (BROKEN(HANGS)) pause();
	if (BROKEN(CRASHES)) abort();
	if (BROKEN(EXITS)) _exit(0);

	struct request *r = request;
	struct comm *comm = r->comm;
	pthread_mutex_lock(&comm->mutex);
	if (!comm->sending) advance_receives(comm);
	else if (!BROKEN(LOSES_SENDS_ON_CLOSE)) advance_sends(comm); // there only the next isend moves a send, so the last is lost
	int result = r->pending && comm->failure ? complain(comm->failure, "peer lost") : SUCCESS;
	if (!r->pending || !BROKEN(LEAVES_DONE)) *done = !r->pending;
	if (!r->pending) {
		for (int i = 0; i < r->count && (sizes || BROKEN(IGNORES_NULL_SIZES)); i++)
			sizes[i] = BROKEN(WRONG_SIZE) ? (r->buffers[i].size + 7) / 8 * 8 : r->buffers[i].size;
		r->comm = NULL;
	}
	pthread_mutex_unlock(&comm->mutex);
	return result;
}
