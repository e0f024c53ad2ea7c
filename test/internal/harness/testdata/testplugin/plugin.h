// A small, correct network plugin over Unix sockets, for testing the conformance suite.
//
// irecv sends the sender a grant for each buffer. isend takes a message only once it holds a grant with its tag,
// and is done when the kernel has the bytes. There are no threads: every data call drives its comm.
//
// Build with -DABI=N to choose the table, and with -DFAULT=NAME to break one rule.
// A fault must show in its cases however the two ranks are scheduled: its test has one try.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum fault {
	NONE,
	// table.c
	LACKS_SLOT, LEAVES_PROPERTY, CHANGES_PROPERTY, REFUSES_SECOND_INIT, UNLOADS, CUTS_AND_SAYS_SO,
	// connect.c
	BLOCKS_IN_CONNECT, BLOCKS_IN_ACCEPT, OVERRUNS_HANDLE, TRUSTS_HANDLE, LEAKS_LISTENERS, LISTEN_OWNS_COMM,
	CRASHES_ON_NULL, WAITS_IN_CLOSE, TOUCHES_AFTER_DEREG, UNCOUNTED_REGIONS, NEEDS_ALIGNMENT,
	// send.c
	IGNORES_TAGS, REORDERS, DROPS_EMPTY, OVERRUNS_RECEIVE, CUTS_SILENTLY, DONE_BEFORE_READ, DONE_BEFORE_SENT,
	LOSES_SENDS_ON_CLOSE, BLOCKS_IN_SEND, ADVANCES_ONLY_IN_TEST,
	// receive.c
	FLIPS_BYTE, FLIPS_FAR_BYTE, WRITES_PAST_LENGTH, TEARS_WORDS, WRITES_AFTER_DONE, FEW_REQUESTS,
	// request.c
	WRONG_SIZE, LEAVES_DONE, IGNORES_NULL_SIZES, IGNORES_LOST_PEER, FAILS_SILENTLY, HANGS, CRASHES, EXITS,
};

#define BROKEN(fault) (FAULT == (fault))

enum result { SUCCESS = 0, SYSTEM_ERROR = 2, INTERNAL_ERROR = 3, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
enum { GROUP = 8, RECEIVES = 32, SENDS = RECEIVES * GROUP, BOUNCE = 64 << 10 };

// On the wire: a grant from the receiver, or the header of the message that uses it.
struct note { uint32_t slot; int32_t tag; uint64_t size; };

struct region { void *data; int references; };

struct buffer { char *data; size_t size; struct region *region; };

struct request {
	struct comm *comm; // NULL while free
	int count, pending;
	struct buffer buffers[GROUP];
	struct note header;   // of a send
	struct request *next; // in the queue of sends
};

struct comm {
	pthread_mutex_t mutex; // deregMr may run beside a data call
	int socket;
	bool sending;
	enum result failure;
	struct request requests[SENDS];
	struct region *latest_region;
	size_t moved; // bytes of the current message, header included

	struct note grants[SENDS]; // unused ones, oldest first
	size_t grant_bytes;
	struct request *first, *last;

	struct note header;
	char bounce[BOUNCE];
	size_t bounced;
	int messages;
	char *first_buffer, *aborted_buffer;
};

extern void (*logger)(int level, unsigned long mask, const char *file, int line, const char *format, ...);
enum result complain(enum result result, const char *cause);

int net_listen(void *handle, void **listen_comm);
int net_connect(void *handle, void **comm);
int net_accept(void *listen_comm, void **comm);
int net_close(void *comm);
int net_close_listen(void *listen_comm);
int net_register(void *comm, void *data, void **region);
int net_deregister(void *comm, void *region);
int net_send(void *comm, void *data, size_t size, int tag, void *region, void **request);
int net_receive(void *comm, int count, void **data, const size_t *sizes, const int *tags, void **regions, void **request);
int net_test(void *request, int *done, int *sizes);

struct request *free_request(struct comm *comm, int limit);
bool took(struct comm *comm, long bytes);
void advance_sends(struct comm *comm);
void advance_receives(struct comm *comm);
