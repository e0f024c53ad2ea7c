// Making and closing comms, and registering memory on them.
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "plugin.h"

#define MAGIC 0x6e6967756c707474ull

struct handle { uint64_t magic; socklen_t length; struct sockaddr_un address; };
_Static_assert(sizeof(struct handle) == 128, "a handle fills its buffer");

struct listener { int socket, accepted; };

static int new_socket(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

static void wait_for(int socket, short events) {
	while (poll(&(struct pollfd){.fd = socket, .events = events}, 1, -1) < 0) {}
}

static struct comm *new_comm(int socket, bool sending) {
	struct comm *comm = calloc(1, sizeof *comm);
	pthread_mutex_init(&comm->mutex, NULL);
	comm->socket = socket;
	comm->sending = sending;
	return comm;
}

int net_listen(void *out, void **listen_comm) {
	static _Atomic int made;
	if (BROKEN(LEAKS_LISTENERS) && ++made > 16) return complain(SYSTEM_ERROR, "out of listeners");
	struct handle handle = {MAGIC, sizeof handle.address, {AF_UNIX, ""}};
	struct sockaddr *address = (struct sockaddr *)&handle.address;
	int socket = new_socket();
	// Binding no name makes the kernel choose one.
	if (bind(socket, address, sizeof(sa_family_t)) || listen(socket, 1) || getsockname(socket, address, &handle.length)) {
		close(socket);
		return complain(SYSTEM_ERROR, "cannot listen");
	}
	memcpy(out, &handle, sizeof handle);
	if (BROKEN(OVERRUNS_HANDLE)) ((char *)out)[sizeof handle] = 0;
	struct listener *listener = malloc(sizeof *listener);
	*listener = (struct listener){socket, -1};
	*listen_comm = listener;
	return SUCCESS;
}

int net_connect(void *in, void **comm) {
	struct handle handle;
	memcpy(&handle, in, sizeof handle);
	if (handle.magic != MAGIC) return BROKEN(TRUSTS_HANDLE) ? SUCCESS : complain(INVALID_USAGE, "foreign handle");
	int socket = new_socket();
	if (connect(socket, (struct sockaddr *)&handle.address, handle.length)) {
		close(socket);
		return complain(REMOTE_ERROR, "cannot connect");
	}
	if (BROKEN(BLOCKS_IN_CONNECT)) wait_for(socket, POLLIN);
	*comm = new_comm(socket, true);
	return SUCCESS;
}

int net_accept(void *listen_comm, void **comm) {
	struct listener *listener = listen_comm;
	if (BROKEN(BLOCKS_IN_ACCEPT)) wait_for(listener->socket, POLLIN);
	listener->accepted = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (listener->accepted < 0) return errno == EAGAIN ? SUCCESS : complain(SYSTEM_ERROR, "cannot accept");
	*comm = new_comm(listener->accepted, false);
	return SUCCESS;
}

int net_close_listen(void *listen_comm) {
	struct listener *listener = listen_comm;
	if (BROKEN(LISTEN_OWNS_COMM)) shutdown(listener->accepted, SHUT_RDWR);
	close(listener->socket);
	free(listener);
	return SUCCESS;
}

int net_close(void *object) {
	struct comm *comm = object;
	if (!comm && !BROKEN(CRASHES_ON_NULL)) return SUCCESS;
	if (BROKEN(TOUCHES_AFTER_DEREG) && comm->aborted_buffer) comm->bounce[0] = *(volatile char *)comm->aborted_buffer;
	if (BROKEN(WAITS_IN_CLOSE)) wait_for(comm->socket, POLLRDHUP);
	close(comm->socket);
	free(comm);
	return SUCCESS;
}

int net_register(void *object, void *data, void **out) {
	struct comm *comm = object;
	if (BROKEN(NEEDS_ALIGNMENT) && (uintptr_t)data % 8) return complain(SYSTEM_ERROR, "unaligned memory");
	if (BROKEN(UNCOUNTED_REGIONS) && comm->latest_region && comm->latest_region->data == data) {
		*out = comm->latest_region;
		return SUCCESS;
	}
	struct region *region = malloc(sizeof *region);
	*region = (struct region){data, 1};
	if (BROKEN(UNCOUNTED_REGIONS)) comm->latest_region = region;
	*out = region;
	return SUCCESS;
}

// Releasing a region that a request still needs is an abort: the comm moves nothing more.
int net_deregister(void *object, void *released) {
	struct comm *comm = object;
	struct region *region = released;
	if (!region) return SUCCESS;
	pthread_mutex_lock(&comm->mutex);
	for (struct request *r = comm->requests; r < comm->requests + SENDS; r++)
		for (int i = 0; r->comm && i < r->count; i++) {
			if (r->buffers[i].region != region) continue;
			comm->aborted_buffer = r->buffers[i].data;
			if (r->pending) comm->failure = INVALID_USAGE;
		}
	pthread_mutex_unlock(&comm->mutex);
	region->references--;
	if (!BROKEN(UNCOUNTED_REGIONS)) free(region);
	return SUCCESS;
}
