// Puts the process on its made-up host. The library is preloaded, so this runs while there is only one thread.
#include "library.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

struct fabric *fabric;
int own_host;

static void require(bool done, const char *what) {
	if (done) return;
	fprintf(stderr, "softnic: %s: %m\n", what);
	_exit(1);
}

static const char *setting(const char *name) {
	require(getenv(name), name);
	return getenv(name);
}

static int cover(const char *path) {
	char source[PATH_MAX];
	snprintf(source, sizeof source, "%s%s", setting("SOFTNIC_ROOT"), path);
	return mount(source, path, NULL, MS_BIND, NULL);
}

__attribute__((constructor)) static void enter_host(void) {
	const char *name = setting("SOFTNIC_HOSTNAME");
	own_host = atoi(setting("SOFTNIC_HOST"));
	require(!unshare(CLONE_NEWNS | CLONE_NEWUTS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make a mount namespace");
	require(!cover("/sys") && !cover("/proc/cpuinfo") && !cover("/proc/driver"), "mount the host's files");
	require(!sethostname(name, strlen(name)), "name the host");
	// Other ranks do this one's NIC's work. The call fails where Yama is absent, and is needless there.
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

	struct fabric *address;
	int fd = open(setting("SOFTNIC_FABRIC"), O_RDWR | O_CLOEXEC);
	require(fd >= 0 && read(fd, &address, sizeof address) == sizeof address && (fabric = fabric_map(fd, address)), "map the fabric");
	close(fd);
}
