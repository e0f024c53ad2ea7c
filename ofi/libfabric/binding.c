#define _GNU_SOURCE
#include "binding.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

static struct {
	uint32_t (*version)(void);
	const char *(*strerror)(int);
	int (*getinfo)(uint32_t, const char *, const char *, uint64_t, const struct fi_info *, struct fi_info **);
	struct fi_info *(*dupinfo)(const struct fi_info *);
	void (*freeinfo)(struct fi_info *);
	int (*fabric)(struct fi_fabric_attr *, struct fid_fabric **, void *);
} library;

// Some providers, and libraries that they link, install handlers for these.
static const int taken_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM};
enum { TAKEN_SIGNALS = sizeof taken_signals / sizeof *taken_signals };

// The lock keeps one thread from saving what a provider installed on another.
static pthread_mutex_t saving = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction saved[TAKEN_SIGNALS];

void weft_save_handlers(void) {
	pthread_mutex_lock(&saving);
	for (int i = 0; i < TAKEN_SIGNALS; i++) sigaction(taken_signals[i], NULL, &saved[i]);
}

void weft_restore_handlers(void) {
	for (int i = 0; i < TAKEN_SIGNALS; i++) sigaction(taken_signals[i], &saved[i], NULL);
	pthread_mutex_unlock(&saving);
}

// The versions are those whose structs every header since 1.9 can describe.
#define FIND(name, version) (library.name = dlvsym(handle, "fi_" #name, version))

const char *weft_fi_load(void) {
	weft_save_handlers();
	// It is never closed: its destructor would free providers that are in use.
	void *handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
	weft_restore_handlers();
	if (handle && FIND(version, "FABRIC_1.0") && FIND(strerror, "FABRIC_1.0") && FIND(getinfo, "FABRIC_1.3") &&
	    FIND(dupinfo, "FABRIC_1.3") && FIND(freeinfo, "FABRIC_1.3") && FIND(fabric, "FABRIC_1.1"))
		return NULL;
	const char *error = dlerror();
	return error ? error : "a function is missing";
}

uint32_t weft_fi_version(void) { return library.version(); }

const char *weft_fi_strerror(int code) { return library.strerror(code); }

struct fi_info *weft_fi_dupinfo(const struct fi_info *info) { return library.dupinfo(info); }

void weft_fi_freeinfo(struct fi_info *info) { library.freeinfo(info); }

int weft_fi_getinfo(uint32_t version, const char *node, const struct fi_info *hints, struct fi_info **found) {
	weft_save_handlers();
	int result = library.getinfo(version, node, node ? "0" : NULL, node ? FI_SOURCE : 0, hints, found);
	weft_restore_handlers();
	return result;
}

int weft_fi_fabric(struct fi_info *info, struct fid_fabric **fabric) {
	return library.fabric(info->fabric_attr, fabric, NULL);
}

int weft_fi_eq_read(struct fid_eq *eq, struct weft_cm_event *event) {
	union {
		struct fi_eq_cm_entry cm;
		struct fi_eq_err_entry failure;
		char room[sizeof(struct fi_eq_err_entry) + WEFT_GROWTH + WEFT_CONNECTION_DATA];
	} entry;
	memset(&entry, 0, sizeof entry);
	memset(event, 0, sizeof *event);
	ssize_t result = fi_eq_read(eq, &event->kind, &entry, sizeof entry.cm + WEFT_CONNECTION_DATA, 0);
	if (result == -FI_EAVAIL) {
		if ((result = fi_eq_readerr(eq, &entry.failure, 0)) < 0) return result;
		event->error = entry.failure.err ? abs(entry.failure.err) : FI_EOTHER;
		event->context = entry.failure.fid ? (uintptr_t)entry.failure.fid->context : 0;
		return 0;
	}
	if (result < 0) return result;
	event->context = (uintptr_t)entry.cm.fid->context;
	if (event->kind == FI_CONNREQ) {
		event->request = entry.cm.info;
		event->length = result - sizeof entry.cm;
		memcpy(event->data, entry.cm.data, event->length);
	}
	return 0;
}

int weft_fi_cq_readerr(struct fid_cq *cq, struct weft_cq_error *error) {
	union {
		struct fi_cq_err_entry failure;
		char room[sizeof(struct fi_cq_err_entry) + WEFT_GROWTH];
	} entry;
	memset(&entry, 0, sizeof entry);
	ssize_t result = fi_cq_readerr(cq, &entry.failure, 0);
	if (result < 0) return result;
	error->context = (uintptr_t)entry.failure.op_context;
	error->flags = entry.failure.flags;
	error->error = abs(entry.failure.err);
	char room[sizeof error->text] = "";
	const char *text = entry.failure.prov_errno ? fi_cq_strerror(cq, entry.failure.prov_errno, entry.failure.err_data, room, sizeof room - 1) : NULL;
	snprintf(error->text, sizeof error->text, "%s", text ? text : "");
	return 0;
}
