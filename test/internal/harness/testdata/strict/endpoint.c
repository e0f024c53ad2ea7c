// An endpoint's life.
#include "layer.h"

enum {
	CUDA_API_PERMITTED = 10,
	SHARED_MEMORY_PERMITTED = 11,
	EFA_EMULATED_WRITE = -0x0efa0000 + 2,
};

static int bind_to(struct fid *fid, struct fid *object, uint64_t flags) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)fid;
	DEMAND(!endpoint->enabled, "fi_ep_bind after fi_enable");
	switch (object->fclass) {
	case FI_CLASS_AV:
		endpoint->vector = (struct vector *)object;
		return fi_ep_bind(endpoint->real, &endpoint->vector->real->fid, flags);
	case FI_CLASS_CQ:
		endpoint->queue = (struct queue *)object;
		endpoint->queue->endpoint = endpoint;
		return fi_ep_bind(endpoint->real, &endpoint->queue->real->fid, flags);
	}
	endpoint->has_event_queue = true;
	return 0;
}

static int enable(struct fid *fid, int command, void *argument) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)fid;
	DEMAND(command == FI_ENABLE && !endpoint->enabled, "an endpoint was enabled twice");
	DEMAND(endpoint->vector && endpoint->queue, "an endpoint lacks its address vector or completion queue");
	DEMAND(endpoint->has_event_queue || !profile->needs_event_queue, "an endpoint has no event queue, so an error would abort");
	endpoint->enabled = true;
	return fi_enable(endpoint->real);
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t length) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)fid;
	DEMAND(!endpoint->enabled && level == FI_OPT_ENDPOINT && length == sizeof(bool), "option %d is late or no bool", name);
	switch (name) {
	case CUDA_API_PERMITTED:
		DEMAND(endpoint->domain->caps & FI_HMEM, "the CUDA option without FI_HMEM");
		if (fi_version() < profile->spares_cuda_from) return -FI_ENOPROTOOPT;
		if (getenv("STRICT_NO_GDRCOPY")) return -FI_EOPNOTSUPP;
		endpoint->cuda_forbidden = !*(const bool *)value && !profile->calls_cuda_anyway;
		return 0;
	case SHARED_MEMORY_PERMITTED:
		endpoint->shared_memory_forbidden = !*(const bool *)value;
		return 0;
	}
	return -FI_ENOPROTOOPT;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *length) {
	if (name != EFA_EMULATED_WRITE) return -FI_ENOPROTOOPT;
	*(bool *)value = false;
	return 0;
}

// A domain's first endpoint goes where the variable says, or else to the nearest adapter, which here is the first. Later ones follow it.
static void check_adapter(struct domain *domain) {
	int chosen = atoi(getenv("FI_OPX_HFI_SELECT") ?: "default");
	DEMAND(!profile->ignores_domain_name || domain->has_adapter || chosen == domain->nic->index,
	       "the endpoint of adapter %d went to adapter %d", domain->nic->index, chosen);
	domain->has_adapter = true;
}

static bool take_context(struct nic *nic) {
	return !getenv("STRICT_NO_CONTEXT") && (profile->contexts == 0 || nic->contexts_used++ < profile->contexts);
}

static int close_endpoint(struct fid *fid) {
	LOCKED;
	struct endpoint *endpoint = (struct endpoint *)fid;
	DEMAND(endpoint->bound_regions == 0, "an endpoint was closed before %d regions bound to it", endpoint->bound_regions);
	int result = fi_close(&endpoint->real->fid);
	for (size_t length; endpoint->operations;) end_operation(endpoint, endpoint->operations, &length);
	if (endpoint->queue) endpoint->queue->endpoint = NULL;
	endpoint->domain->has_orphans = false;
	endpoint->domain->stale = true;
	endpoint->domain->children--;
	endpoint->domain->nic->endpoints--;
	shared->endpoints_open--;
	free(endpoint);
	return result;
}

int open_endpoint(struct fid_domain *posed, struct fi_info *info, struct fid_ep **opened, void *context) {
	static struct fi_ops base = {sizeof base, .close = close_endpoint, .bind = bind_to, .control = enable};
	static struct fi_ops_ep calls = {sizeof calls, .cancel = cancel_operation, .getopt = get_option, .setopt = set_option};
	static struct fi_ops_cm naming = {sizeof naming, .getname = get_name};
	LOCKED;
	struct domain *domain = (struct domain *)posed;
	DEMAND(domain->nic->endpoints == 0, "fi_endpoint beside a live endpoint, which overwrites its flow state");
	check_adapter(domain);
	if (!take_context(domain->nic)) return -FI_EBUSY;
	struct fid_ep *real;
	int result = fi_endpoint(domain->real, domain->nic->real, &real, NULL);
	if (result) return result;
	struct endpoint *endpoint = malloc(sizeof *endpoint);
	*endpoint = (struct endpoint){{{FI_CLASS_EP, context, &base}, &calls, &naming, .rma = &rma_calls, .tagged = &tagged_calls}, real, domain};
	domain->children++;
	domain->nic->endpoints++;
	shared->endpoints_opened++;
	shared->endpoints_open++;
	*opened = &endpoint->posed;
	return 0;
}
