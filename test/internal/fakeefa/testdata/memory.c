// Protection domains and regions.
#include "efa.h"

#undef ibv_reg_mr

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
	struct ibv_pd *domain = malloc(sizeof *domain);
	*domain = (struct ibv_pd){context};
	return domain;
}

int ibv_dealloc_pd(struct ibv_pd *domain) {
	free(domain);
	return 0;
}

static struct region *region_of(uint32_t key) { return &fabric->regions[key % MAX_REGIONS]; }

// Nobody knows the key yet, so the entry may be filled afterwards.
static uint32_t claim_key(void) {
	for (int tries = 0; tries < MAX_REGIONS; tries++) {
		uint32_t key = ++fabric->last_key, none = 0;
		if (atomic_compare_exchange_strong(&region_of(key)->key, &none, key)) return key;
	}
	die("the fabric has too many regions");
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *start, size_t length, uint64_t iova, unsigned access) {
	if (length == 0 || (access & IBV_ACCESS_REMOTE_WRITE && !fabric->model.has_writes)) {
		errno = EINVAL;
		return NULL;
	}
	uint32_t key = claim_key();
	struct place place = place_of(domain->context);
	*region_of(key) = (struct region){key, getpid(), place, access, (uintptr_t)start, length};
	port_at(place)->pinned_bytes += length;
	struct ibv_mr *region = malloc(sizeof *region);
	*region = (struct ibv_mr){domain->context, domain, start, length, .lkey = key, .rkey = key};
	return region;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *start, size_t length, int access) {
	return ibv_reg_mr_iova2(domain, start, length, (uintptr_t)start, access);
}

int ibv_dereg_mr(struct ibv_mr *region) {
	region_of(region->lkey)->key = 0;
	end_copies(region->lkey, MAX_PAIRS);
	port_at(place_of(region->context))->pinned_bytes -= region->length;
	free(region);
	return 0;
}

bool region_allows(uint32_t key, const struct pair_entry *pair, uint64_t start, uint64_t length, unsigned access) {
	const struct region *region = region_of(key);
	return key != 0 && region->key == key && region->owner == pair->owner && same_place(region->place, pair->place) &&
	       start >= region->start && start + length <= region->start + region->length && (region->access & access) == access;
}
