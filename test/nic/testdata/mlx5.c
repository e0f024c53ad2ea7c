// The call of libmlx5 that finds a Data Direct link. Only mlx5_1 has one.
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

int mlx5dv_get_data_direct_sysfs_path(struct ibv_context *context, char *path, size_t room) {
	if (strcmp(context->device->name, "mlx5_1") != 0) return ENODEV;
	snprintf(path, room, "/devices/pci0008:00/0008:00:00.0");
	return 0;
}
