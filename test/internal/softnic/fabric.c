// The shared memory, its lock and its heap.
#define _GNU_SOURCE
#include "fabric.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int own_pid;

__attribute__((constructor(101))) static void note_pid(void) { own_pid = getpid(); }

int64_t clock_now(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

struct fabric *fabric_map(int fd, struct fabric *address) {
	if (mmap(address, FABRIC_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0) != address) return NULL;
	if (mmap(address, GPU_WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) != address) return NULL;
	madvise(address, FABRIC_BYTES, MADV_DONTDUMP);
	return address;
}

struct fabric *fabric_create(int fd) {
	if (ftruncate(fd, GPU_WINDOW)) return NULL;
	// Neither the loader nor the race detector puts anything here.
	const uintptr_t first = 0x100000000000, end = 0x200000000000;
	struct fabric *f = NULL;
	for (uintptr_t address = first; !f && address + FABRIC_BYTES < end; address += FABRIC_BYTES) f = fabric_map(fd, (struct fabric *)address);
	if (!f) return NULL;
	pthread_mutexattr_t shared;
	pthread_mutexattr_init(&shared);
	pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&f->lock, &shared);
	f->address = f;
	f->due = NEVER;
	f->heap_end = (char *)f + (sizeof *f + 63) / 64 * 64;
	return f;
}

static bool acquired(struct fabric *f, int result) {
	if (result == EOWNERDEAD) result = pthread_mutex_consistent(&f->lock);
	if (result) return false;
	atomic_store_explicit(&f->holder, own_pid, memory_order_relaxed);
	for (int i = 0; f->splits_locks && i < f->nic_count; i++) spin_lock(&f->nics[i].inbound);
	return true;
}

bool fabric_try_lock(struct fabric *f) { return acquired(f, pthread_mutex_trylock(&f->lock)); }

static bool is_stopped(int pid) {
	char path[32], state = 0;
	snprintf(path, sizeof path, "/proc/%d/stat", pid);
	FILE *file = fopen(path, "re");
	if (!file) return false;
	bool stopped = fscanf(file, "%*d (%*[^)]) %c", &state) == 1 && state == 'T';
	fclose(file);
	return stopped;
}

// A NIC works on while a process is stopped. So one that was stopped with the lock runs until it has let go.
static void resume_stopped_holder(struct fabric *f) {
	int holder = f->holder, nobody = 0;
	if (!holder || !is_stopped(holder) || f->holder != holder) return;
	if (atomic_compare_exchange_strong(&f->stop_again, &nobody, holder)) kill(holder, SIGCONT);
}

void fabric_lock(struct fabric *f) {
	enum { SPINS = 200, PATIENCE = 20000000 };
	for (int i = 0; i < SPINS; i++)
		if (fabric_try_lock(f)) return;
	for (;;) {
		int64_t until = clock_now() + PATIENCE;
		if (acquired(f, pthread_mutex_clocklock(&f->lock, CLOCK_MONOTONIC, &(struct timespec){until / 1000000000, until % 1000000000}))) return;
		resume_stopped_holder(f);
	}
}

void fabric_unlock(struct fabric *f) {
	for (int i = 0; f->splits_locks && i < f->nic_count; i++) spin_unlock(&f->nics[i].inbound);
	// The holder's name stays, as the process may be stopped before the next line has run.
	pthread_mutex_unlock(&f->lock);
	int self = own_pid;
	if (f->stop_again == self && atomic_compare_exchange_strong(&f->stop_again, &self, 0)) kill(own_pid, SIGSTOP);
}

static int size_class(size_t size) { return size <= 64 ? 6 : 64 - __builtin_clzl(size - 1); }

// The block is not cleared, so that a large ring costs only the pages that it uses.
void *fabric_alloc(struct fabric *f, size_t size) {
	void **list = &f->free_blocks[size_class(size)], *block = *list;
	if (block) {
		*list = ((void **)block)[1];
		return block;
	}
	block = f->heap_end;
	f->heap_end += 1L << size_class(size);
	if (f->heap_end > (char *)f + GPU_CONTENTS) {
		fputs("softnic: the heap is used up\n", stderr);
		abort();
	}
	return block;
}

// The first word stays zero, which is the serial of a destroyed object.
void fabric_free(struct fabric *f, void *block, size_t size) {
	void **list = &f->free_blocks[size_class(size)], **words = block;
	words[0] = NULL;
	words[1] = *list;
	*list = block;
}

void fabric_wake_at(struct fabric *f, int64_t due) {
	if (due < f->due) atomic_store_explicit(&f->due, due, memory_order_relaxed);
}
