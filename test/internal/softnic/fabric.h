// The state of all NICs. It lies in memory that the test and its ranks map at the same address, under
// one lock, so any of those processes can do any NIC's work. Times are in nanoseconds.
#pragma once
#include <infiniband/verbs.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_NICS = 64, MAX_PORTS = 2, MAX_GIDS = 8, MAX_PKEYS = 2, MAX_GPUS = 32, MAX_PARTS = 4 };
enum { MAX_PAIRS = 1 << 14, MAX_REGIONS = 1 << 16, MAX_HELD = 1 << 10, HISTORY = 1 << 12, FIRST_PAIR_NUMBER = 0x100 };

// The mapping is struct fabric and a heap, then three areas that have GPU_BYTES for each GPU.
#define GPU_BYTES (256L << 20)
#define GPU_CONTENTS (16L << 30) // what the GPU sees
#define GPU_HELD (24L << 30)     // writes on their way there
#define GPU_WINDOW (32L << 30)   // what a plugin is given; any touch of it faults
#define FABRIC_BYTES (40L << 30)

#define NEVER INT64_MAX

// These four are laid out as the Go types of the same names, which explain them. Change both together.
struct limits {
	int64_t max_inline, max_requests, max_completions, max_shared_receives;
	int64_t inline_errno, size_errno, reset_errno;
	bool rounds_up, has_ece, has_dma_buf, stop_drops_receives;
};

struct knobs {
	int64_t latency, jitter, bytes_per_second, command_time, resolve_time, resolve_timeout, stop_time, copy_limit;
	uint32_t ece_options;
	bool adaptive_routing, blocks_gpu, repeats_writes;
};

struct cable {
	bool silent, paused, loses_acks, resolves;
};

struct counters {
	int64_t doorbells, requests, sends, writes, writes_with_immediate, reads, inlined, bytes;
	int64_t receive_doorbells, receives, completions, failed_completions, arms, interrupts;
	int64_t commands, registrations, deregistrations, pairs_made, pairs_destroyed, queues_made, queues_destroyed;
	int64_t gpu_registrations, gpu_reads, gpu_writes, gpu_flushes;
	int64_t not_ready, retries, reordered, torn, strays;
};

// What a test can have a NIC refuse.
enum command {
	OPEN_DEVICE, QUERY_DEVICE, QUERY_PORT, READ_EVENT, MAKE_DOMAIN, MAKE_QUEUE, MAKE_SHARED_RECEIVES, MAKE_PAIR,
	TO_INIT, TO_RTR, TO_RTS, TO_ERROR, DESTROY_PAIR, DESTROY_OTHER, SET_ECE,
	REGISTER_HOST, REGISTER_GPU, REGISTER_DMA_BUF, REGISTER_RELAXED, DEREGISTER, COMMANDS
};

struct refusal {
	int64_t error, times;
};

struct gid {
	uint8_t raw[16];
	uint8_t roce_version; // 0 on InfiniBand
};

struct port {
	struct nic *nic;
	int number, network; // only ports of one network reach each other
	bool down, infiniband, needs_grh;
	enum ibv_mtu mtu;
	uint16_t lid, pkeys[MAX_PKEYS];
	struct gid gids[MAX_GIDS];
	struct cable cable;
	_Alignas(64) int64_t free_at; // when all that was posted has left
};

// A posted request, for the test to look at.
struct record {
	uint64_t id;
	uint32_t pair, opcode, flags, length;
};

struct nic {
	_Alignas(64) atomic_bool inbound; // with split locks, held by whoever works on requests to this NIC
	_Alignas(64) struct fabric *fabric;
	char name[32];
	int host, pci_switch, port_count, gbps;
	uint32_t vendor, part;
	uint64_t guid;
	bool absent, has_peer_memory;
	struct limits limits;
	struct knobs knobs;
	_Alignas(64) struct counters counters;
	_Alignas(64) struct refusal refusals[COMMANDS];
	bool holds[COMMANDS];
	int64_t calls[COMMANDS], held;
	struct port ports[MAX_PORTS];
	struct record history[HISTORY];
	int64_t recorded, taken;
};

struct held_write {
	struct nic *nic;
	char *to;
	int64_t length, due;
};

struct gpu {
	int host, pci_switch;
	bool real;
	int64_t allocated;
	int64_t hold;            // how long a write stays invisible unless it is flushed
	bool relaxed_reads_pass; // a read through a relaxed region flushes nothing
	int pollers;
	bool unseen; // the pollers have not looked since the last write, so the next one waits
	int held_count;
	struct held_write held[MAX_HELD];
};

// An open device.
struct context {
	struct context *next;
	struct nic *nic;
	int pid, events; // a pipe of struct event, in that process
	bool dead;       // the NIC has been reset
	bool mute;       // and writes no completions
	bool orphaned;   // the process has ended
	struct queue *queues;
};

// What travels through the pipe of a context or a completion channel.
struct event {
	int type, port;
	void *object; // a pair or a queue, which may be gone by now
	uint64_t serial;
};

enum { EVENTS_ENDED = -1 };

// The start of a pair and of a queue.
struct object {
	uint64_t serial; // zero once destroyed
	struct context *context;
	void *handle; // the owner's struct ibv_qp or ibv_cq
};

struct region {
	struct context *context; // NULL if the entry is free
	struct ibv_pd *domain;
	uint32_t key, access;
	uint64_t start, length; // as requests name it
	char *memory;
	struct gpu *gpu;
	bool by_dma_buf;
};

struct completion {
	struct ibv_wc wc;
	// Polling it frees a send queue's slots up to here, or one slot of a receive queue.
	struct pair *sender;
	uint32_t retires;
	struct receives *receives;
};

// A completion queue.
struct queue {
	struct object object;
	struct queue *next;
	int channel; // a pipe of struct event, or -1
	bool armed, solicited_only;
	atomic_bool broken;
	uint32_t size, mask;
	struct completion *ring;
	_Alignas(64) atomic_bool locked; // with split locks
	atomic_uint written, polled;
};

struct parts {
	int count;
	struct ibv_sge of[MAX_PARTS];
};

struct receive {
	uint64_t id;
	struct parts parts;
};

struct receives {
	uint32_t size, mask, max_parts;
	struct receive *ring;
	_Alignas(64) atomic_uint posted;
	atomic_bool posting;
	_Alignas(64) uint32_t consumed;
	_Alignas(64) atomic_uint retired;
};

enum landing { NOTHING_LANDED, HALF_LANDED, ALL_LANDED };

struct request {
	uint64_t id, remote_address;
	uint32_t opcode, flags, immediate, remote_key, length;
	enum landing landing;
	int64_t due;
	struct parts parts;
	char inlined[];
};

// A reliable-connected queue pair.
struct pair {
	struct object object;
	uint32_t number;
	struct ibv_pd *domain;
	struct queue *send_queue, *receive_queue;
	struct receives *receives, own_receives;
	bool signals_all;
	struct ibv_qp_attr attributes; // all that has been set
	uint32_t ece_options;
	struct port *port, *destination;
	_Alignas(64) uint32_t expected_psn;

	// Each request passes these counts in turn. Its slot is free only once it is retired.
	_Alignas(64) uint32_t next_psn, posted, delivered, completed, retired;
	uint32_t mask, slot_bytes;
	char *ring;

	int64_t timeout_at, not_before;
	int64_t stops_at; // unless zero, it has failed and still holds this shared receive:
	uint64_t held_receive;
	int retries, not_ready_retries;
	bool lost; // a packet, so nothing more arrives until the timeout
	bool busy;
	struct pair *next_busy;
};

struct fabric {
	struct fabric *address;
	struct gpu *real_gpu; // if there is one, a single process has all ranks, and does all the NICs' work
	// With split locks, two ranks do not wait for each other: a post takes only its destination's lock, and a
	// poll its queue's. The fabric's lock includes those of all NICs. No process may stop or die meanwhile.
	bool splits_locks;
	_Atomic int64_t due;  // when there is work next; every poll reads it
	_Alignas(64) pthread_mutex_t lock;
	atomic_int holder, stop_again;
	uint64_t serial;
	unsigned seed;
	char *heap_end;
	void *free_blocks[48];
	struct context *contexts;
	struct pair *busy;
	int nic_count, gpu_count, region_count, pair_count; // the last two only grow
	struct nic nics[MAX_NICS];
	struct gpu gpus[MAX_GPUS];
	struct pair *pairs[MAX_PAIRS];
	struct region regions[MAX_REGIONS];
};

// Memory that a request names. It is this process's if pid is zero.
struct span {
	int pid;
	char *memory;
	uint32_t length;
	struct region *region;
};

struct spans {
	int count;
	struct span of[MAX_PARTS];
};

static inline void spin_lock(atomic_bool *lock) {
	enum { SPINS = 1000 };
	for (int tries = 0; *lock || atomic_exchange(lock, true); tries++)
		if (tries >= SPINS) sched_yield();
}

static inline void spin_unlock(atomic_bool *lock) { atomic_store_explicit(lock, false, memory_order_release); }

// fabric.c. All functions but the first five expect the lock to be held.
extern int own_pid;
int64_t clock_now(void);
struct fabric *fabric_create(int fd);
struct fabric *fabric_map(int fd, struct fabric *address);
void fabric_lock(struct fabric *f);
bool fabric_try_lock(struct fabric *f);
void fabric_unlock(struct fabric *f);
void *fabric_alloc(struct fabric *f, size_t size);
void fabric_free(struct fabric *f, void *block, size_t size);
void fabric_wake_at(struct fabric *f, int64_t due);

// queues.c
void context_raise(struct context *c, enum ibv_event_type type, int port, struct object *object);
void queue_break(struct queue *q);
void queue_retire(const struct completion *c);
struct request *pair_request(struct pair *p, uint32_t number);
void pair_complete_send(struct pair *p, enum ibv_wc_status status);
void pair_complete_receive(struct pair *p, struct ibv_wc wc, bool solicited);
void pair_fail(struct pair *p);
void pair_stop(struct pair *p);
void pair_keep_busy(struct pair *p);
void pair_clear(struct pair *p);
void pair_drop_receives(struct pair *p);
void pair_destroy(struct pair *p);

// transport.c
bool port_has(const struct port *port, const struct ibv_ah_attr *address);
bool pair_ring(struct pair *p, uint32_t first);
void fabric_run(struct fabric *f);

// pci.c
bool memory_find(struct pair *p, const struct ibv_sge *part, unsigned access, struct spans *found);
enum landing memory_write(struct pair *p, const struct spans *to, const struct spans *from, const struct request *r);
void memory_read(struct pair *responder, const struct spans *to, const struct spans *from, uint32_t length);
void gpu_release(struct gpu *g, const struct nic *from, int64_t due_by);
void nic_release(struct nic *n);

// cuda.c. Only cuda_prepare expects the lock.
enum cuda_memory { NOT_CUDAS, CUDA_HOST, CUDA_DEVICE };
enum cuda_memory cuda_memory_at(const void *address);
void cuda_prepare(const struct nic *n);
void cuda_copy(const struct nic *n, void *to, const void *from, size_t length);

// faults.c
void nic_raise(struct nic *n, enum ibv_event_type type, int port);
void nic_reset(struct nic *n, bool loses_completions);
void nic_hurry(struct nic *n);
void nic_break_queues(struct nic *n);
int nic_unpolled(const struct nic *n);
bool nic_fail_pair(struct nic *n, uint32_t number, enum ibv_event_type type);
void context_close(struct context *c);
void fabric_reap(struct fabric *f);
