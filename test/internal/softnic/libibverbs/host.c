// Puts the process on its made-up host. The library is preloaded, so this runs while there is only one thread.
#include "library.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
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

static const char *made_up(const char *path) {
	static char whole[PATH_MAX];
	snprintf(whole, sizeof whole, "%s%s", setting("SOFTNIC_ROOT"), path);
	return whole;
}

static int cover(const char *path) { return mount(made_up(path), path, NULL, MS_BIND | MS_REC, NULL); }

// keep_real spares what CUDA and NCCL must know of this machine.
static void keep_real(void) {
	static const char *const paths[] = {"/sys/devices/system", "/sys/fs", "/sys/module/nvidia", "/sys/module/nvidia_uvm"};
	for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
		mkdir(made_up(paths[i]), 0755);
		require(access(paths[i], F_OK) || !mount(paths[i], made_up(paths[i]), NULL, MS_BIND | MS_REC, NULL), paths[i]);
	}
}

// keep_working does what the test's process does elsewhere, as that cannot reach a real GPU's memory.
static void *keep_working(void *unused) {
	for (;; sleep_for(1000000)) lend_processor();
	return NULL;
}

static void map_fabric(void) {
	struct fabric *address;
	int fd = open(setting("SOFTNIC_FABRIC"), O_RDWR | O_CLOEXEC);
	require(fd >= 0 && read(fd, &address, sizeof address) == sizeof address && (fabric = fabric_map(fd, address)), "map the fabric");
	close(fd);
}

__attribute__((constructor)) static void enter_host(void) {
	const char *name = setting("SOFTNIC_HOSTNAME");
	own_host = atoi(setting("SOFTNIC_HOST"));
	map_fabric();
	require(!unshare(CLONE_NEWNS | CLONE_NEWUTS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make a mount namespace");
	if (fabric->real_gpu) keep_real();
	require(!cover("/sys") && (fabric->real_gpu || (!cover("/proc/cpuinfo") && !cover("/proc/driver"))), "mount the host's files");
	require(!sethostname(name, strlen(name)), "name the host");
	// Other ranks do this one's NIC's work. The call fails where Yama is absent, and is needless there.
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	if (!fabric->real_gpu) return;
	unsetenv("LD_PRELOAD"); // a child would do the NICs' work too
	require(!pthread_create(&(pthread_t){0}, NULL, keep_working, NULL), "start a thread");
}
