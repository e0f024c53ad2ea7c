// The fabric's file, and what the provider asks about a device.
#include "efa.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#undef ibv_get_device_list
#undef ibv_query_port

struct device {
	struct ibv_device verbs;
	struct place place;
};

struct address {
	struct ibv_ah verbs;
	struct place place;
};

struct fabric *fabric;
static struct device devices[MAX_NICS];

void die(const char *why) {
	fprintf(stderr, "fake efa: %s\n", why);
	_exit(70);
}

unsigned random_below(unsigned limit) {
	static _Thread_local unsigned seed = 1;
	return rand_r(&seed) % limit;
}

bool is_alive(pid_t process) { return process != 0 && kill(process, 0) == 0; }

static void join_fabric(void) {
	const char *file = getenv("FAKE_EFA_FABRIC"), *host = getenv("FAKE_EFA_HOST"), *sysfs = getenv("SYSFS_PATH");
	if (!file || !host || !sysfs) die("a setting is missing");
	int fd = open(file, O_RDWR | O_CLOEXEC);
	if (fd < 0 || ftruncate(fd, sizeof *fabric)) die("cannot open the fabric's file");
	fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
	if (fabric == MAP_FAILED) die("cannot map the fabric's file");
	madvise(fabric, sizeof *fabric, MADV_RANDOM); // most of it is holes, which reading ahead would fill
	close(fd);
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // Yama would keep the other ranks out of this one's memory
	for (unsigned i = 0; i < fabric->model.nics; i++) {
		struct ibv_device *verbs = &devices[i].verbs;
		devices[i].place = (struct place){atoi(host), i};
		verbs->node_type = IBV_NODE_UNSPECIFIED;
		verbs->transport_type = IBV_TRANSPORT_UNSPECIFIED;
		snprintf(verbs->name, sizeof verbs->name, "efa_%u", i);
		snprintf(verbs->ibdev_path, sizeof verbs->ibdev_path, "%s/class/infiniband/efa_%u", sysfs, i);
	}
}

static const struct model *model(void) {
	static pthread_once_t joined = PTHREAD_ONCE_INIT;
	pthread_once(&joined, join_fabric);
	return &fabric->model;
}

struct ibv_device **ibv_get_device_list(int *count) {
	struct ibv_device **list = calloc(model()->nics + 1, sizeof *list);
	for (unsigned i = 0; i < model()->nics; i++) list[i] = &devices[i].verbs;
	if (count) *count = model()->nics;
	return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
enum ibv_fork_status ibv_is_fork_initialized(void) { return model()->needs_fork_support ? IBV_FORK_DISABLED : IBV_FORK_UNNEEDED; }
int ibv_fork_init(void) { return 0; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
	struct ibv_context *context = malloc(sizeof *context);
	*context = (struct ibv_context){.device = device, .ops.post_recv = post_receives, .cmd_fd = -1, .async_fd = -1};
	return context;
}

int ibv_close_device(struct ibv_context *context) {
	free(context);
	return 0;
}

struct place place_of(struct ibv_context *context) { return ((struct device *)context->device)->place; }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
	*attr = (struct ibv_device_attr){.fw_ver = "0.0.0.0", .vendor_id = 0x1d0f, .vendor_part_id = model()->part, .phys_port_cnt = 1,
					 .max_qp = MAX_PAIRS, .max_cq = 512, .max_cqe = 32768, .max_mr = MAX_REGIONS, .max_mr_size = 96ULL << 30};
	return 0;
}

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attr, uint32_t size) {
	struct efadv_device_attr own = {
		.max_sq_wr = SEND_QUEUE, .max_rq_wr = RECEIVE_QUEUE, .max_sq_sge = MAX_SEGMENTS, .max_rq_sge = 3,
		.inline_buf_size = INLINE_BYTES, .max_rdma_size = 1 << 30,
		.device_caps = EFADV_DEVICE_ATTR_CAPS_RDMA_READ | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY | EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID,
	};
	if (model()->has_writes) own.device_caps |= EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE;
	if (model()->has_unsolicited_writes) own.device_caps |= EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV;
	memset(attr, 0, size);
	memcpy(attr, &own, size < sizeof own ? size : sizeof own);
	return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *old_attr) {
	enum { FOUR_LANES = 2 };
	struct ibv_port_attr *attr = (void *)old_attr;
	attr->state = IBV_PORT_ACTIVE;
	attr->max_msg_sz = MTU;
	attr->active_speed = model()->speed_code;
	attr->active_width = FOUR_LANES;
	attr->gid_tbl_len = 1;
	return 0;
}

union ibv_gid gid_of(struct place place) { return (union ibv_gid){.raw = {0xfe, 0x80, [13] = 1, place.host, place.nic}}; }

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
	*gid = gid_of(place_of(context));
	return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *domain, struct ibv_ah_attr *attr) {
	struct address *address = malloc(sizeof *address);
	*address = (struct address){{domain->context, domain}, {attr->grh.dgid.raw[14] % MAX_HOSTS, attr->grh.dgid.raw[15] % MAX_NICS}};
	return &address->verbs;
}

int ibv_destroy_ah(struct ibv_ah *handle) {
	free(handle);
	return 0;
}

struct place destination_of(struct ibv_ah *handle) { return ((struct address *)handle)->place; }

int efadv_query_ah(struct ibv_ah *handle, struct efadv_ah_attr *attr, uint32_t size) {
	attr->ahn = address_number(destination_of(handle));
	return 0;
}

// Refusing these keeps the provider on libibverbs' calls, and off the device's own rings.
int efadv_query_mr(struct ibv_mr *region, struct efadv_mr_attr *attr, uint32_t size) { return EOPNOTSUPP; }
int efadv_query_cq(struct ibv_cq *queue, struct efadv_cq_attr *attr, uint32_t size) { return EOPNOTSUPP; }
int efadv_query_qp_wqs(struct ibv_qp *pair, struct efadv_wq_attr *sends, struct efadv_wq_attr *receives, uint32_t size) { return EOPNOTSUPP; }
