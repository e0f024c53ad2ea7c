// A fake EFA device. Preloaded, it takes the place of libibverbs and libefa under libfabric's real efa provider.
// The processes of a fabric share one file, and reach each other's memory with process_vm_writev.
#ifndef FAKE_EFA_H
#define FAKE_EFA_H

#define _GNU_SOURCE
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
	MAX_HOSTS = 4,
	MAX_NICS = 32,
	MAX_PAIRS = 512,
	MAX_REGIONS = 1 << 16,
	MTU = 8928,
	INLINE_BYTES = 32,
	MAX_SEGMENTS = 2,
	// The real queues are 16 times as long. Tests fill these, and the provider has less memory to set up.
	SEND_QUEUE = 256,
	RECEIVE_QUEUE = 2048,
	INBOX_SLOTS = 64, // the bits of a word
};

// The device's completion codes, and a transfer that has none yet.
enum status {
	UNFINISHED = -1,
	OK = 0,
	INVALID_LKEY = 5,
	BAD_ADDRESS = 7,
	BAD_DESTINATION = 9,
	RECEIVER_NOT_READY = 10,
	UNRESPONSIVE = 13,
	UNREACHABLE = 15,
};

// These two start the file. The Go types modelRecord and Counts mirror them.
struct model {
	uint32_t nics, part, speed_code;
	bool has_writes, has_unsolicited_writes, keeps_lines, needs_fork_support;
};

struct port {
	_Atomic uint64_t pairs_open, pinned_bytes, sends, writes, reads, overtakes, is_cut;
};

struct place {
	uint8_t host, nic;
};

struct region {
	_Atomic uint32_t key; // zero while the entry is free
	pid_t owner;
	struct place place;
	unsigned access;
	uint64_t start, length;
};

// A send, or the notice of a write, on its way to a completion queue.
struct packet {
	uint32_t qkey, source_pair, length, immediate;
	struct place source;
	bool is_write, has_immediate;
	char payload[MTU];
};

// Senders claim any free slot, so one that dies half way holds up no other.
struct inbox {
	_Atomic uint64_t claimed, full;
	struct packet slots[INBOX_SLOTS];
};

// A copy to or from a peer's memory that may be under way. copy.c says why it is shared.
struct copy {
	_Atomic pid_t thread; // zero if there is none
	uint32_t key, pair;
	struct iovec remote;
};

// What other processes know of a queue pair.
struct pair_entry {
	_Atomic pid_t owner;
	_Atomic uint32_t qkey;
	struct place place;
	struct copy copy;
};

struct fabric {
	struct model model;
	struct port ports[MAX_HOSTS][MAX_NICS];
	_Atomic uint32_t last_key;
	struct pair_entry pairs[MAX_PAIRS];
	struct region regions[MAX_REGIONS];
	struct inbox inboxes[MAX_PAIRS];
};

extern struct fabric *fabric;

struct request {
	enum ibv_wc_opcode opcode;
	uint64_t id, remote_address, stuck_since_ms;
	uint32_t remote_key, immediate, pair, qkey, length;
	struct place to;
	bool has_immediate, is_inline;
	int segment_count;
	struct ibv_sge segments[MAX_SEGMENTS];
	char inline_data[INLINE_BYTES];
	unsigned parts_done; // a bit for each
	struct request *next;
};

struct receive {
	uint64_t id;
	struct ibv_sge buffer;
};

struct completion {
	uint64_t id;
	enum ibv_wc_opcode opcode;
	enum status status;
	uint32_t length, immediate, source_pair;
	struct place source;
	bool has_immediate, is_unsolicited;
};

// The lock of a pair's completion queue guards the pair too.
struct pair {
	struct ibv_qp_ex verbs;
	struct pair_entry *entry;
	struct queue *queue;
	bool takes_unsolicited_writes, has_reached[MAX_HOSTS][MAX_NICS];
	struct request *building; // since wr_start, newest first
	struct request *posted, **last_link;
	uint32_t first_receive, receive_count;
	struct receive receives[RECEIVE_QUEUE];
};

// The provider gives each pair one queue, for both directions.
struct queue {
	struct ibv_cq_ex verbs;
	struct efadv_cq efa;
	pthread_mutex_t lock;
	struct pair *pair;
	struct completion current;
	uint32_t first, count;
	struct completion entries[SEND_QUEUE + INBOX_SLOTS];
};

// device.c
_Noreturn void die(const char *why);
unsigned random_below(unsigned limit);
struct place place_of(struct ibv_context *context);
struct place destination_of(struct ibv_ah *handle);
union ibv_gid gid_of(struct place place);
bool is_alive(pid_t process);
static inline struct port *port_at(struct place place) { return &fabric->ports[place.host][place.nic]; }
static inline bool same_place(struct place a, struct place b) { return a.host == b.host && a.nic == b.nic; }
static inline uint16_t address_number(struct place place) { return place.host * MAX_NICS + place.nic; }

// memory.c
bool region_allows(uint32_t key, const struct pair_entry *pair, uint64_t start, uint64_t length, unsigned access);

// copy.c
enum status copy_remote(struct pair *from, const struct request *request, uint64_t offset, uint64_t length);
void end_copies(uint32_t key, uint32_t pair);

// transmit.c
void transmit(struct pair *pair);

// inbox.c
bool deliver(struct pair *from, const struct request *request);
void receive_packets(struct pair *pair);
int post_receives(struct ibv_qp *pair, struct ibv_recv_wr *first, struct ibv_recv_wr **refused);

// queue.c
void complete(struct queue *queue, struct completion completion);

// post.c
void set_post_calls(struct ibv_qp_ex *pair);

#endif
