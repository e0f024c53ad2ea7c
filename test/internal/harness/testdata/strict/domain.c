// Fabrics, event queues and domains. A call that a table leaves out crashes its caller.
#include "layer.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

struct fabric {
	struct fid_fabric posed, *real;
	struct nic *nic;
};

static int close_domain(struct fid *fid) {
	LOCKED;
	struct domain *domain = (struct domain *)fid;
	DEMAND(domain->children == 0, "a domain was closed before %d of its objects", domain->children);
	int result = fi_close(&domain->real->fid);
	free(domain);
	return result;
}

// cxi opens no domain if the monitor that it was told to use does not start.
static int start_monitor(void) {
	if (!profile->needs_monitor || strcmp(getenv("FI_MR_CACHE_MONITOR"), "userfaultfd")) return 0;
	enum { USER_MODE_ONLY = 1 };
	int fd = syscall(SYS_userfaultfd, fi_version() >= FI_VERSION(2, 0) ? USER_MODE_ONLY : 0);
	return fd < 0 ? -errno : close(fd);
}

static int open_domain(struct fid_fabric *posed, struct fi_info *info, struct fid_domain **opened, void *context) {
	static struct fi_ops base = {sizeof base, .close = close_domain};
	static struct fi_ops_domain calls = {sizeof calls, .av_open = open_vector, .cq_open = open_queue, .endpoint = open_endpoint};
	if (getenv("STRICT_NO_SERVICE")) return -FI_ENOSYS;
	struct fabric *fabric = (struct fabric *)posed;
	struct fid_domain *real;
	int result = start_monitor() ?: fi_domain(fabric->real, fabric->nic->real, &real, NULL);
	if (result) return result;
	struct domain *domain = malloc(sizeof *domain);
	*domain = (struct domain){{{FI_CLASS_DOMAIN, context, &base}, &calls, &region_calls}, real, fabric->nic, info->caps, fabric->real};
	*opened = &domain->posed;
	return 0;
}

// tcp's domain keeps the sockets that a closed endpoint had accepted, and uses the freed
// endpoint when a caller speaks. The providers that the layer poses as have no such sockets.
void renew_domain(struct domain *domain) {
	if (!domain->stale) return;
	struct fid_domain *fresh;
	DEMAND(fi_domain(domain->real_fabric, domain->nic->real, &fresh, NULL) == 0, "the real library opens no new domain");
	move_regions(domain, fresh);
	DEMAND(fi_close(&domain->real->fid) == 0, "a completion queue or an address vector outlived its endpoint");
	domain->real = fresh;
	domain->stale = false;
}

static int close_event_queue(struct fid *fid) { return 0; }

static ssize_t read_event(struct fid_eq *eq, uint32_t *event, void *buffer, size_t length, uint64_t flags) { return -FI_EAGAIN; }

static int open_event_queue(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened, void *context) {
	static struct fi_ops base = {sizeof base, .close = close_event_queue};
	static struct fi_ops_eq calls = {sizeof calls, .read = read_event};
	static struct fid_eq quiet = {{FI_CLASS_EQ, NULL, &base}, &calls};
	*opened = &quiet;
	return profile->has_event_queue ? 0 : -FI_ENOSYS;
}

static int close_fabric(struct fid *fid) {
	int result = fi_close(&((struct fabric *)fid)->real->fid);
	free(fid);
	return result;
}

static void steal_signal(int number) { breach("the provider's handler was left in place for signal %d", number); }

int pose_fabric(struct nic *nic, struct fid_fabric *real, struct fid_fabric **posed) {
	static struct fi_ops base = {sizeof base, .close = close_fabric};
	static struct fi_ops_fabric calls = {sizeof calls, .domain = open_domain, .eq_open = open_event_queue};
	signal(SIGINT, steal_signal); // as opx does
	struct fabric *fabric = malloc(sizeof *fabric);
	*fabric = (struct fabric){{{FI_CLASS_FABRIC, NULL, &base}, &calls, api_version}, real, nic};
	*posed = &fabric->posed;
	return 0;
}
