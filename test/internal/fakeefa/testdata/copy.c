// Remote reads and writes. The end of a region or a queue pair must be a fence, even against a sender that is stopped
// between its check and its copy. So the range that the kernel will be given lies in shared memory, where the closer empties it.
#include "efa.h"

#include <sched.h>
#include <stdio.h>

// Finds the part of the request's own memory that starts at an offset.
static int local_ranges(const struct request *request, uint64_t offset, struct iovec *ranges) {
	int count = 0;
	for (int i = 0; i < request->segment_count; i++) {
		struct ibv_sge segment = request->segments[i];
		uint64_t skipped = offset < segment.length ? offset : segment.length;
		ranges[count++] = (struct iovec){(char *)segment.addr + skipped, segment.length - skipped};
		offset -= skipped;
	}
	return count;
}

enum status copy_remote(struct pair *from, const struct request *request, uint64_t offset, uint64_t length) {
	struct pair_entry *to = &fabric->pairs[request->pair];
	struct copy *copy = &from->entry->copy;
	copy->key = request->remote_key;
	copy->pair = request->pair;
	copy->remote = (struct iovec){(char *)request->remote_address + offset, length};
	copy->thread = gettid();

	bool reads = request->opcode == IBV_WC_RDMA_READ;
	struct iovec local[MAX_SEGMENTS];
	int count = local_ranges(request, offset, local);
	enum status status = OK;
	if (to->qkey != request->qkey)
		status = BAD_DESTINATION;
	else if (!region_allows(copy->key, to, request->remote_address, request->length, reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
		status = BAD_ADDRESS;
	else if ((reads ? process_vm_readv : process_vm_writev)(to->owner, local, count, &copy->remote, 1, 0) != (ssize_t)length)
		status = BAD_DESTINATION;
	copy->thread = 0;
	return status;
}

// A thread that is stopped or dead is outside the kernel's copy.
static bool may_be_copying(pid_t thread) {
	char path[32], state = 'X';
	snprintf(path, sizeof path, "/proc/%d/stat", thread);
	FILE *stat = fopen(path, "re");
	if (!stat) return false;
	bool found = fscanf(stat, "%*d (%*[^)]) %c", &state) == 1;
	fclose(stat);
	return found && !strchr("TtZX", state);
}

// Ends the copies that use a key or lead to a pair. New ones fail their checks already.
void end_copies(uint32_t key, uint32_t pair) {
	for (int i = 0; i < MAX_PAIRS; i++) {
		struct copy *copy = &fabric->pairs[i].copy;
		for (pid_t thread; (thread = copy->thread) && (copy->key == key || copy->pair == pair); sched_yield()) {
			if (may_be_copying(thread)) continue;
			copy->remote.iov_len = 0;
			if (!may_be_copying(thread)) break;
		}
	}
}
