// A call is entered when the program makes it, and counted when NCCL hands it to the GPU, which may be
// long after: NCCL connects in between. A call that is captured into a graph is counted at each replay.
#include "record.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "stopwatch.h"

enum { RECORDS = 1 << WEFT_RECORD_BITS, OPEN_GROUPS = 256, CACHE_LINE = 64 };

static const char *const sequenced_ops[] = {"AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce"};
enum { SEQUENCED_OPS = sizeof sequenced_ops / sizeof *sequenced_ops };

struct weft_record {
	int place;
	_Atomic weft_name name; // zero once closed
	atomic_bool in_use;

	// Nothing is called under this lock, so a reader never holds up NCCL for longer than a copy.
	_Alignas(CACHE_LINE) pthread_mutex_t lock;
	struct weft_history history;
	struct weft_peer *peers; // NULL once closed
	struct launches {
		pthread_t thread; // that of the latest
		bool has_graphs;
		uint64_t last_timed, next_sequence[SEQUENCED_OPS];
	} launches;

	// The open communicator holds the record, and so does a timed launch, which an abort may overtake.
	atomic_int holders;
	struct weft_stopwatch stopwatch;

	// Proxy threads write these: with PXN, several of them. They are on the path of every message,
	// so they take no lock, and share no cache line with what the caller writes.
	_Alignas(CACHE_LINE) _Atomic uint64_t open_transfers;
	_Atomic uint64_t last_transfer;
};

static struct {
	pthread_mutex_t lock;
	uint64_t opened;
	_Atomic(struct weft_record *) records[RECORDS];
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct {
	_Alignas(CACHE_LINE) _Atomic uint64_t last_order;
	_Atomic uint64_t calls, last_call, open_groups[OPEN_GROUPS];
	atomic_bool has_graphs;
} process;

uint64_t weft_now(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

struct weft_activity weft_last_call(void) { return (struct weft_activity){process.calls, process.last_call}; }

static struct weft_call new_call(const struct weft_signature *signature, struct weft_origin origin) {
	// The replays on different communicators reach us in any order.
	struct weft_call call = {.signature = *signature, .order = origin.captured ? 0 : origin.order, .time = weft_now()};
	atomic_store_explicit(&process.last_call, call.time, memory_order_relaxed);
	process.calls++;
	return call;
}

uint64_t weft_group_begin(void) {
	uint64_t order = ++process.last_order;
	atomic_store_explicit(&process.open_groups[order % OPEN_GROUPS], order, memory_order_relaxed);
	return order;
}

void weft_group_end(uint64_t order) { atomic_compare_exchange_strong(&process.open_groups[order % OPEN_GROUPS], &order, 0); }

static struct weft_record *take_free_record(void) {
	struct weft_record *record = NULL;
	pthread_mutex_lock(&table.lock);
	int place = 0;
	while (place < RECORDS && table.records[place] && table.records[place]->in_use) place++;
	if (place < RECORDS && !(record = table.records[place]) && (record = aligned_alloc(CACHE_LINE, sizeof *record))) {
		*record = (struct weft_record){.place = place, .lock = PTHREAD_MUTEX_INITIALIZER};
		table.records[place] = record;
	}
	if (record) {
		record->in_use = true;
		record->holders = 1;
		record->name = ++table.opened << WEFT_RECORD_BITS | place;
	}
	pthread_mutex_unlock(&table.lock);
	return record;
}

struct weft_record *weft_record_open(const struct weft_communicator *communicator) {
	struct weft_peer *peers = calloc(communicator->size, sizeof *peers);
	struct weft_record *record = peers ? take_free_record() : NULL;
	if (!record) {
		free(peers);
		return NULL;
	}
	pthread_mutex_lock(&record->lock);
	record->history = (struct weft_history){.communicator = *communicator};
	record->launches = (struct launches){0};
	record->peers = peers;
	record->open_transfers = record->last_transfer = 0;
	pthread_mutex_unlock(&record->lock);
	return record;
}

static void release(struct weft_record *record) {
	if (--record->holders > 0) return;
	weft_stopwatch_reset(&record->stopwatch);
	record->in_use = false;
}

void weft_record_close(struct weft_record *record) {
	record->name = 0;
	pthread_mutex_lock(&record->lock);
	struct weft_peer *peers = record->peers;
	record->peers = NULL;
	pthread_mutex_unlock(&record->lock);
	free(peers);
	release(record);
}

weft_name weft_record_name(const struct weft_record *record) { return record->name; }

struct weft_record *weft_record_find(weft_name name) {
	struct weft_record *record = table.records[name % RECORDS];
	return name && record && record->name == name ? record : NULL;
}

void weft_record_read(struct weft_record *record, struct weft_history *history, struct weft_peer *peers, int count) {
	pthread_mutex_lock(&record->lock);
	*history = record->history;
	if (count) memcpy(peers, record->peers, count * sizeof *peers);
	bool in_group = process.open_groups[history->entered.order % OPEN_GROUPS] == history->entered.order;
	pthread_mutex_unlock(&record->lock);
	history->open_transfers = record->open_transfers;
	history->last_transfer = record->last_transfer;
	// Once the call has returned, a communicator that does not block may still be connecting.
	// Or NCCL will never show the launch, as of a symmetric kernel.
	history->hides_entry = history->communicator.version < 5 || (history->has_entered && !in_group);
	history->has_entered &= in_group;
}

static bool is_op(const struct weft_signature *signature, const char *op) { return strcmp(signature->op, op) == 0; }

static bool is_p2p(const struct weft_signature *signature) { return is_op(signature, "Send") || is_op(signature, "Recv"); }

// NCCL names a type by its bits, but for uint8, which it calls Unknown.
static uint64_t bytes_of(const struct weft_signature *signature) {
	int bits = atoi(signature->type + strcspn(signature->type, "0123456789"));
	return signature->count * (bits ? bits / 8 : 1);
}

// Ranks may give these two any types, so long as the bytes agree. NCCL does the same before it launches them.
static void count_in_bytes(struct weft_signature *signature) {
	if (!is_op(signature, "AllGather") && !is_op(signature, "Broadcast")) return;
	signature->count = bytes_of(signature);
	strncpy(signature->type, "ncclInt8", WEFT_WORD);
}

static uint64_t mix(uint64_t state, uint64_t word) {
	state = (state ^ word) * 0x9e3779b97f4a7c15;
	return state ^ state >> 29;
}

// A task is a record's place, a line of calls, and the low bits of a number in that line.
// The lines are the collectives, then each peer's sends and receives.
enum { NUMBER_BITS = 26, LINE_BITS = WEFT_TASK_BITS - WEFT_RECORD_BITS - NUMBER_BITS, COLLECTIVES = 1, FIRST_PEER = 2 };

static uint64_t low_bits(uint64_t word, int bits) { return word & ((1ull << bits) - 1); }

static uint64_t task_of(const struct weft_record *record, uint64_t line, uint64_t number) {
	return ((uint64_t)record->place << LINE_BITS | line) << NUMBER_BITS | low_bits(number, NUMBER_BITS);
}

static struct weft_record *record_of(uint64_t task) { return table.records[task >> (LINE_BITS + NUMBER_BITS)]; }

static uint64_t line_of(uint64_t task) { return low_bits(task >> NUMBER_BITS, LINE_BITS); }

static struct weft_call *latest_p2p_locked(struct weft_record *record, uint64_t line) {
	uint64_t peer = (line - FIRST_PEER) / 2;
	if (!record->peers || peer >= (uint64_t)record->history.communicator.size) return NULL;
	return line % 2 ? &record->peers[peer].receive : &record->peers[peer].send;
}

// It returns NULL if a later call has taken the place.
static struct weft_call *watched_call_locked(struct weft_record *record, uint64_t task) {
	uint64_t line = line_of(task);
	struct weft_call *call = line == COLLECTIVES ? &record->history.calls[task % WEFT_KEPT_CALLS] : latest_p2p_locked(record, line);
	return call && call->progress != WEFT_UNWATCHED && task_of(record, line, call->number) == task ? call : NULL;
}

static uint64_t count_collective_locked(struct weft_history *history, struct weft_call call) {
	uint64_t words[sizeof call.signature / sizeof(uint64_t)];
	memcpy(words, &call.signature, sizeof words);
	for (size_t i = 0; i < sizeof words / sizeof *words; i++) history->digest = mix(history->digest, words[i]);
	call.number = ++history->called;
	history->calls[call.number % WEFT_KEPT_CALLS] = call;
	return call.number;
}

// From 2.29.7 NCCL shows no launch of a broadcast.
static bool is_counted_at_entry(const struct weft_history *history, const struct weft_signature *signature) {
	return history->communicator.version >= 6 && (is_op(signature, "Broadcast") || is_op(signature, "AllGatherV"));
}

void weft_record_enter(struct weft_record *record, const struct weft_signature *signature, struct weft_origin origin) {
	struct weft_history *history = &record->history;
	struct weft_call call = new_call(signature, origin);
	count_in_bytes(&call.signature);
	pthread_mutex_lock(&record->lock);
	if (origin.captured) process.has_graphs = record->launches.has_graphs = true;
	if (is_counted_at_entry(history, signature)) {
		// Its replays are hidden. And behind a graph NCCL shows launches late, so this call may overtake them on some ranks.
		history->incomplete |= record->launches.has_graphs || (process.has_graphs && history->has_entered);
		if (!origin.captured) count_collective_locked(history, call);
	} else if (!origin.captured) {
		// The first collective stands for its group.
		bool same_group = history->has_entered && history->entered.order == call.order;
		if (!same_group || (is_p2p(&history->entered.signature) && !is_p2p(signature))) history->entered = call;
		history->has_entered = true;
	}
	pthread_mutex_unlock(&record->lock);
}

// Every rank chooses alike, and with no period that a job's step could share. The first calls and the large ones
// are chosen more often, so that a job with few calls gets samples soon.
static bool is_chosen(uint64_t id, uint64_t number, uint64_t bytes) {
	enum { RAREST = 64, CALLS_TO_THIN = 16, ALWAYS_FROM_BYTES = 256 << 20 };
	uint64_t one_in = RAREST;
	if (number / CALLS_TO_THIN < one_in) one_in = number / CALLS_TO_THIN;
	if (bytes && ALWAYS_FROM_BYTES / bytes < one_in) one_in = ALWAYS_FROM_BYTES / bytes;
	return one_in == 0 || mix(mix(0, id), mix(0, number)) % one_in == 0;
}

static bool is_rooted(const struct weft_signature *signature) {
	return is_op(signature, "Broadcast") || is_op(signature, "Reduce") || is_op(signature, "Gather") || is_op(signature, "Scatter");
}

static void add_sample_locked(struct weft_history *history, struct weft_sample sample) {
	history->samples[history->sampled++ % WEFT_KEPT_SAMPLES] = sample;
	history->sampled_time += sample.duration;
	if (sample.number > history->finished) history->finished = sample.number;
}

uint64_t weft_record_launch(struct weft_record *record, void *stream) {
	struct weft_history *history = &record->history;
	pthread_mutex_lock(&record->lock);
	record->launches.thread = pthread_self();
	struct weft_sample next = {.number = history->called + 1, .time = history->entered.time, .rooted = is_rooted(&history->entered.signature)};
	// Behind a graph, the count lags by a different amount on each rank.
	bool timed = record->peers && history->communicator.timed && !record->launches.has_graphs && history->has_entered &&
	             !is_p2p(&history->entered.signature) && next.number > record->launches.last_timed &&
	             is_chosen(history->communicator.id, next.number, bytes_of(&history->entered.signature));
	if (timed) {
		record->launches.last_timed = next.number;
		record->holders++;
	}
	pthread_mutex_unlock(&record->lock);
	if (!timed) return 0;

	for (struct weft_sample done; weft_stopwatch_take(&record->stopwatch, &done);) {
		pthread_mutex_lock(&record->lock);
		add_sample_locked(history, done);
		pthread_mutex_unlock(&record->lock);
	}
	if (weft_stopwatch_start(&record->stopwatch, stream, next)) return task_of(record, COLLECTIVES, next.number);
	release(record);
	return 0;
}

void weft_record_launched(uint64_t task) {
	weft_stopwatch_stop(&record_of(task)->stopwatch);
	release(record_of(task));
}

// NCCL shows a captured call on one of CUDA's threads at each replay, but only if this rank needs its proxy thread for it.
// If not, NCCL shows it once, on the thread that captures it.
static bool is_capture_locked(struct weft_record *record, struct weft_origin origin) {
	bool capture = origin.captured && pthread_equal(record->launches.thread, pthread_self());
	record->history.incomplete |= capture;
	return capture;
}

uint64_t weft_record_collective(struct weft_record *record, const struct weft_signature *signature, struct weft_origin origin, int channels) {
	struct weft_history *history = &record->history;
	struct weft_call call = new_call(signature, origin);
	uint64_t task = 0;
	pthread_mutex_lock(&record->lock);
	if (!origin.captured) history->has_entered = false;
	if (!is_counted_at_entry(history, signature) && !is_capture_locked(record, origin)) {
		call.channels = channels;
		call.progress = history->communicator.kernel_events && channels ? WEFT_QUEUED : WEFT_UNWATCHED;
		task = task_of(record, COLLECTIVES, count_collective_locked(history, call));
	}
	pthread_mutex_unlock(&record->lock);
	return task;
}

uint64_t weft_record_copy(struct weft_record *record, const struct weft_signature *signature, struct weft_origin origin) {
	if (!origin.captured) return weft_record_collective(record, signature, origin, 0);
	pthread_mutex_lock(&record->lock);
	record->history.incomplete = true;
	pthread_mutex_unlock(&record->lock);
	return 0;
}

uint64_t weft_record_p2p(struct weft_record *record, const struct weft_signature *signature, struct weft_origin origin) {
	struct weft_history *history = &record->history;
	struct weft_call call = new_call(signature, origin);
	uint64_t task = 0, line = FIRST_PEER + 2 * signature->peer + is_op(signature, "Recv");
	pthread_mutex_lock(&record->lock);
	if (!origin.captured) history->has_entered = false;
	// An empty message needs no partner, and one to this rank waits for nobody.
	bool needs_peer = signature->count && signature->peer >= 0 && signature->peer != history->communicator.rank;
	struct weft_call *latest = needs_peer ? latest_p2p_locked(record, line) : NULL;
	if (latest && !is_capture_locked(record, origin)) {
		call.number = latest->number + 1;
		call.progress = history->communicator.kernel_events ? WEFT_QUEUED : WEFT_UNWATCHED;
		*latest = call;
		history->has_exchanges = true;
		task = task_of(record, line, call.number);
	}
	pthread_mutex_unlock(&record->lock);
	return task;
}

void weft_record_transfer_began(struct weft_record *record) {
	if (record->open_transfers == 0) atomic_store_explicit(&record->last_transfer, weft_now(), memory_order_relaxed);
	record->open_transfers++;
}

void weft_record_transfer_ended(struct weft_record *record) {
	atomic_store_explicit(&record->last_transfer, weft_now(), memory_order_relaxed);
	for (uint64_t open = record->open_transfers; open && !atomic_compare_exchange_weak(&record->open_transfers, &open, open - 1);) continue;
}

void weft_record_sequence(struct weft_record *record, const struct weft_signature *signature, uint64_t sequence) {
	struct weft_history *history = &record->history;
	pthread_mutex_lock(&record->lock);
	for (int op = 0; op < SEQUENCED_OPS; op++) {
		if (!is_op(signature, sequenced_ops[op])) continue;
		// A rank that is alone on its host needs its proxy thread for every call.
		history->incomplete |= sequence < record->launches.next_sequence[op] && history->communicator.hosts < history->communicator.size;
		record->launches.next_sequence[op] = sequence + 1;
	}
	pthread_mutex_unlock(&record->lock);
}

void weft_record_kernel_began(uint64_t task, uint64_t gpu_time) {
	struct weft_record *record = record_of(task);
	pthread_mutex_lock(&record->lock);
	struct weft_call *call = watched_call_locked(record, task);
	if (call) {
		if (call->begun++ == 0 || gpu_time < call->gpu_begin) call->gpu_begin = gpu_time;
		call->progress = WEFT_BEGUN;
	}
	pthread_mutex_unlock(&record->lock);
}

void weft_record_kernel_ended(uint64_t task, uint64_t gpu_time) {
	struct weft_record *record = record_of(task);
	pthread_mutex_lock(&record->lock);
	struct weft_call *call = watched_call_locked(record, task);
	if (call && call->progress == WEFT_BEGUN) {
		if (gpu_time > call->gpu_end) call->gpu_end = gpu_time;
		if (++call->ended >= call->begun && call->ended >= call->channels) call->progress = WEFT_ENDED;
		if (call->progress == WEFT_ENDED && line_of(task) == COLLECTIVES) {
			uint64_t duration = call->gpu_end > call->gpu_begin ? call->gpu_end - call->gpu_begin : 0;
			add_sample_locked(&record->history, (struct weft_sample){call->number, call->time, duration, is_rooted(&call->signature)});
		}
	}
	pthread_mutex_unlock(&record->lock);
}
