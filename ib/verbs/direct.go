package verbs

/*
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <infiniband/verbs.h>

// libibverbs has loaded libmlx5 if any device needs it. The call refuses other providers' devices.
static int has_data_direct(struct ibv_context *context) {
	void *provider = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NOLOAD);
	int (*path_of)(struct ibv_context *, char *, size_t) = provider ? dlsym(provider, "mlx5dv_get_data_direct_sysfs_path") : NULL;
	char path[PATH_MAX];
	int found = path_of && path_of(context, path, sizeof path) == 0;
	if (provider) dlclose(provider);
	dlerror();
	return found;
}
*/
import "C"

// HasDataDirect reports whether the NIC has a second PCI link, which leads straight to a GPU.
func (d *Device) HasDataDirect() bool { return C.has_data_direct(d.context) != 0 }
