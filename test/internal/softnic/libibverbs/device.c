// Devices, their ports, and protection domains.
#include "library.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int ibv_fork_init(void) { return 0; }

struct ibv_device **ibv_get_device_list(int *count) {
	static struct device_handle devices[MAX_NICS];
	struct ibv_device **list = calloc(MAX_NICS + 1, sizeof *list);
	int found = 0;
	LOCKED;
	for (int i = 0; i < fabric->nic_count; i++) {
		struct nic *n = &fabric->nics[i];
		if (n->host != own_host || n->absent) continue;
		if (!devices[i].nic) {
			devices[i] = (struct device_handle){{.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB}, n};
			strcpy(devices[i].verbs.name, n->name);
			snprintf(devices[i].verbs.ibdev_path, sizeof devices[i].verbs.ibdev_path, "/sys/class/infiniband/%s", n->name);
		}
		list[found++] = &devices[i].verbs;
	}
	if (count) *count = found;
	return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
	struct nic *n = ((struct device_handle *)device)->nic;
	int error = refusal(n, OPEN_DEVICE);
	if (error) return fail_with(error);
	LOCKED;
	if (n->absent) return fail_with(ENODEV);
	int events = open_event_pipe();
	if (events < 0) return NULL;
	struct context_handle *h = malloc(sizeof *h);
	h->verbs = (struct ibv_context){
		.device = device, .cmd_fd = -1, .async_fd = events, .num_comp_vectors = 1,
		.ops = {.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv, .post_srq_recv = post_srq_recv},
	};
	h->shared = fabric_alloc(fabric, sizeof *h->shared);
	*h->shared = (struct context){.next = fabric->contexts, .nic = n, .pid = own_pid, .events = events};
	fabric->contexts = h->shared;
	return &h->verbs;
}

int ibv_close_device(struct ibv_context *context) {
	LOCKED;
	context_close(context_of(context));
	close(context->async_fd);
	free(context);
	return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
	const struct nic *n = nic_of(context);
	int error = run_command(context, QUERY_DEVICE);
	if (error) return error;
	*attributes = (struct ibv_device_attr){
		.fw_ver = "1.0", .node_guid = htobe64(n->guid), .sys_image_guid = htobe64(n->guid), .vendor_id = n->vendor, .vendor_part_id = n->part,
		.max_mr_size = UINT64_MAX, .max_mr = MAX_REGIONS, .max_pd = 1 << 16, .max_pkeys = MAX_PKEYS, .phys_port_cnt = n->port_count,
		.max_qp = MAX_PAIRS, .max_qp_wr = n->limits.max_requests, .max_sge = MAX_PARTS, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16,
		.max_cq = 1 << 16, .max_cqe = n->limits.max_completions,
		.max_srq = n->limits.max_shared_receives ? 1 << 16 : 0, .max_srq_wr = n->limits.max_shared_receives, .max_srq_sge = MAX_PARTS,
	};
	return 0;
}

static const struct port *port_of(struct ibv_context *context, int number) {
	const struct nic *n = nic_of(context);
	return number >= 1 && number <= n->port_count ? &n->ports[number - 1] : NULL;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *compatible) {
	enum { WIDTH_4X = 2, SPEED_NDR = 128, DISABLED = 3, LINK_UP = 5 };
	const struct port *port = port_of(context, number);
	int error = port ? run_command(context, QUERY_PORT) : EINVAL;
	if (error) return error;
	LOCKED;
	struct ibv_port_attr attributes = {
		.state = port->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE, .phys_state = port->down ? DISABLED : LINK_UP,
		.max_mtu = IBV_MTU_4096, .active_mtu = port->mtu, .max_msg_sz = 1 << 30, .active_width = WIDTH_4X, .active_speed = SPEED_NDR,
		.gid_tbl_len = MAX_GIDS, .pkey_tbl_len = port->infiniband ? MAX_PKEYS : 1, .lid = port->lid,
		.link_layer = port->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
		.flags = port->needs_grh || !port->infiniband ? IBV_QPF_GRH_REQUIRED : 0,
	};
	// The struct of this symbol's version ends with the flags.
	memcpy(compatible, &attributes, offsetof(struct ibv_port_attr, flags) + 1);
	return 0;
}

// The speed is in units of 100 Mb/s.
int ibv_query_port_speed(struct ibv_context *context, uint32_t number, uint64_t *speed) {
	int error = port_of(context, number) ? run_command(context, QUERY_PORT) : EINVAL;
	if (!error) *speed = nic_of(context)->gbps * 10;
	return error;
}

int ibv_query_gid(struct ibv_context *context, uint8_t number, int index, union ibv_gid *gid) {
	const struct port *port = port_of(context, number);
	if (!port || index < 0 || index >= MAX_GIDS) return errno = EINVAL, -1;
	LOCKED;
	memcpy(gid->raw, port->gids[index].raw, sizeof gid->raw);
	return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *key) {
	const struct port *port = port_of(context, number);
	if (!port || index < 0 || index >= MAX_PKEYS) return errno = EINVAL, -1;
	*key = htobe16(port->pkeys[index]);
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
	int error = run_command(context, MAKE_DOMAIN);
	if (error) return fail_with(error);
	struct domain_handle *h = calloc(1, sizeof *h);
	h->verbs.context = context;
	return &h->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
	int error = run_destroy(pd->context, DESTROY_OTHER);
	if (error) return error;
	if (domain_handle(pd)->users) return EBUSY;
	free(pd);
	return 0;
}
