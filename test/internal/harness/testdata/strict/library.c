// The library's entry points, and the providers that it can pose as.
#include "layer.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// Queues are shorter than the hardware's, and its resources fewer, so that tests use them up.
// The real efa runs in package fakeefa. It is here for GPU memory and for faults in completions.
static const struct profile profiles[] = {
	{"efa", "efa_", "FI_EFA_FORK_SAFE", .mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY, .tag_bits = 64,
	 .key_size = 8, .data_size = 4, .address_size = 32, .queue_size = 96, .max_message = SIZE_MAX,
	 .needs_event_queue = true, .has_event_queue = true, .has_pci_address = true},
	{"cxi", "cxi", "FI_MR_CACHE_MONITOR", .mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY, .tag_bits = 48, .key_size = 4,
	 .address_size = 8, .queue_size = 96, .max_message = UINT32_MAX, .has_event_queue = true, .has_pci_address = true,
	 .least_completions = 131072, .match_entries = 32, .spares_cuda_from = FI_VERSION(2, 0), .needs_monitor = true},
	{"opx", "hfi1_", .mode = FI_CONTEXT2 | FI_ASYNC_IOV, .tag_bits = 64, .key_size = 2, .data_size = 4, .address_size = 40,
	 .queue_size = 1024, .max_message = SIZE_MAX, .contexts = 8, .calls_cuda_anyway = true, .ignores_domain_name = true,
	 .has_unlocked_regions = true},
};

const struct profile *profile;
struct shared_state *shared;
uint32_t api_version;
pthread_mutex_t layer_lock = PTHREAD_MUTEX_INITIALIZER;

static struct nic nics[MAX_NICS];
static int nic_count;

static struct {
	typeof(fi_version) *version;
	typeof(fi_strerror) *strerror;
	typeof(fi_getinfo) *getinfo;
	typeof(fi_dupinfo) *dupinfo;
	typeof(fi_freeinfo) *freeinfo;
	typeof(fi_fabric) *fabric;
} real;

void breach(const char *format, ...) {
	va_list arguments;
	va_start(arguments, format);
	fprintf(stderr, "strict %s: breach: ", profile ? profile->name : "layer");
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	_exit(70);
}

bool chance(unsigned n) {
	static unsigned seed = 1;
	return rand_r(&seed) % n == 0;
}

// As Podman's default profile does.
static void deny_userfaultfd(void) {
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
	DEMAND(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0,
	       "cannot install a seccomp filter");
}

#define FIND(name, version) (real.name = dlvsym(handle, "fi_" #name, version))

__attribute__((constructor)) static void start(void) {
	void *handle = dlopen(REAL_LIBRARY, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND); // its own calls must not come back here
	DEMAND(handle && FIND(version, "FABRIC_1.0") && FIND(strerror, "FABRIC_1.0") && FIND(getinfo, "FABRIC_1.3") &&
		       FIND(dupinfo, "FABRIC_1.3") && FIND(freeinfo, "FABRIC_1.3") && FIND(fabric, "FABRIC_1.1"),
	       "%s", dlerror());
	const char *name = getenv("STRICT_PROVIDER"), *file = getenv("STRICT_STATE");
	for (size_t i = 0; name && i < sizeof profiles / sizeof *profiles; i++)
		if (!strcmp(name, profiles[i].name)) profile = &profiles[i];
	DEMAND(profile, "STRICT_PROVIDER names no provider");
	int fd = file ? open(file, O_RDWR | O_CLOEXEC) : -1;
	shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, file ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, fd, 0);
	DEMAND(shared != MAP_FAILED, "cannot map STRICT_STATE");
	if (file) close(fd);
	if (getenv("STRICT_NO_USERFAULTFD")) deny_userfaultfd();
}

// Each of STRICT_ADDRESSES becomes a NIC.
static void find_nics(void) {
	const char *tcp = real.version() < FI_VERSION(1, 18) ? "net" : "tcp";
	struct fi_info *hints = real.dupinfo(NULL);
	hints->caps = FI_TAGGED | FI_RMA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->domain_attr->cq_data_size = 8;
	hints->fabric_attr->prov_name = strdup(tcp);
	unsetenv("FI_PROVIDER"); // it would hide tcp
	char *addresses = strdup(getenv("STRICT_ADDRESSES") ?: "127.0.0.1");
	for (char *rest = addresses, *address; (address = strsep(&rest, ",")) && nic_count < MAX_NICS;) {
		struct fi_info *found = NULL;
		real.getinfo(api_version, address, "0", FI_SOURCE, hints, &found);
		while (found && strcmp(found->fabric_attr->prov_name, tcp)) found = found->next;
		DEMAND(found, "the real library has no %s on %s", tcp, address);
		nics[nic_count] = (struct nic){found, nic_count};
		nic_count++;
	}
	free(addresses);
	real.freeinfo(hints);
}

static int keep_nic(struct fid *nic) { return 0; }

static int share_nic(struct fid *nic, int command, void *copy) {
	*(struct fid **)copy = nic;
	return 0;
}

static struct fid_nic *describe_nic(int index) {
	static struct fi_ops calls = {sizeof calls, .close = keep_nic, .control = share_nic};
	static struct fi_link_attr link = {.speed = 100000000000};
	static struct fi_bus_attr buses[MAX_NICS];
	static struct fid_nic described[MAX_NICS];
	buses[index] = (struct fi_bus_attr){FI_BUS_PCI, .attr.pci.bus_id = profile->has_pci_address ? 0xe0 + index : 0};
	described[index] = (struct fid_nic){.fid.ops = &calls, .bus_attr = &buses[index], .link_attr = &link};
	return &described[index];
}

static void rename_to(char **name, const char *stem, int index) {
	free(*name);
	DEMAND(asprintf(name, index < 0 ? "%s" : "%s%d", stem, index) > 0, "out of memory");
}

static struct fi_info *pose(int index, const struct fi_info *hints, int mr_mode) {
	struct fi_info *info = real.dupinfo(nics[index].real);
	rename_to(&info->fabric_attr->prov_name, profile->name, -1);
	rename_to(&info->fabric_attr->name, "strict", index);
	rename_to(&info->domain_attr->name, profile->domain_stem, index);
	info->caps = hints->caps;
	info->mode = profile->mode;
	info->addr_format = FI_FORMAT_UNSPEC;
	info->nic = describe_nic(index);
	info->domain_attr->mr_mode = mr_mode;
	info->domain_attr->mr_key_size = profile->key_size;
	info->domain_attr->cq_data_size = profile->data_size;
	info->ep_attr->max_msg_size = profile->max_message;
	info->ep_attr->mem_tag_format = 0xaaaaaaaaaaaaaaaa >> (64 - profile->tag_bits);
	info->tx_attr->size = info->rx_attr->size = profile->queue_size;
	info->tx_attr->msg_order = info->rx_attr->msg_order = 0;
	info->tx_attr->inject_size = 0;
	return info;
}

uint32_t fi_version(void) { return real.version(); }
const char *fi_strerror(int code) { return real.strerror(code); }
struct fi_info *fi_dupinfo(const struct fi_info *info) { return real.dupinfo(info); }
void fi_freeinfo(struct fi_info *info) { real.freeinfo(info); }

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **found) {
	LOCKED;
	if (!api_version) {
		DEMAND(!profile->variable || getenv(profile->variable), "%s was not set in time", profile->variable);
		api_version = version;
		find_nics();
	}
	if (strcmp(hints->fabric_attr->prov_name ?: "", profile->name)) return real.getinfo(version, node, service, flags, hints, found);

	int mr_mode = profile->mr_mode | (hints->caps & FI_HMEM ? FI_MR_HMEM : 0);
	*found = NULL;
	if (hints->ep_attr->type != FI_EP_RDM || profile->mode & ~hints->mode || mr_mode & ~hints->domain_attr->mr_mode ||
	    hints->domain_attr->cq_data_size > profile->data_size || hints->domain_attr->data_progress != FI_PROGRESS_MANUAL ||
	    hints->tx_attr->msg_order || hints->rx_attr->msg_order)
		return -FI_ENODATA;
	// Like the real ones, it lists each NIC more than once.
	for (int i = 2 * nic_count - 1; i >= 0; i--) {
		struct fi_info *info = pose(i / 2, hints, mr_mode);
		info->next = *found;
		*found = info;
	}
	return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
	int index;
	if (sscanf(attr->name, "strict%d", &index) != 1) return real.fabric(attr, fabric, context);
	struct fid_fabric *beneath;
	return real.fabric(nics[index].real->fabric_attr, &beneath, NULL) ?: pose_fabric(&nics[index], beneath, fabric);
}
