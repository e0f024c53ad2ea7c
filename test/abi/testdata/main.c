// A host of the plugin that HOST_PLUGIN names. It runs the scenario given as its argument.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/resource.h>

#include "host.h"

void handlers(void), wait_for_signal(void), terminate(void), crash(void), workers(void), orphan(void), siblings(void);

static void after_mpi(void) {
	void *libfabric = dlopen("libfabric.so.1", RTLD_NOW | RTLD_GLOBAL), *found;
	EXPECT(libfabric);
	int (*getinfo)(uint32_t, const char *, const char *, uint64_t, void *, void **) = dlvsym(libfabric, "fi_getinfo", "FABRIC_1.3");
	OK(getinfo(1 << 16 | 9, NULL, NULL, 0, NULL, &found));
	if (getenv("HOST_SETS_LATE")) OK(setenv(getenv("HOST_SETS_LATE"), "1", 1));
	load();
	talk();
	OK(dlclose(libfabric));
	talk();
}

static sem_t under_way;

static void *stream(void *unused) {
	struct link l;
	open_link(&l);
	for (int i = 0;; i++) {
		start_message(&l, i % 2 ? LARGE : 8);
		if (i == 20) sem_post(&under_way);
		finish_message(&l);
	}
	return NULL;
}

static void exit_under_traffic(void) {
	enum { THREADS = 2 };
	pthread_t thread;
	load();
	OK(sem_init(&under_way, 0, 0));
	for (int i = 0; i < THREADS; i++) OK(pthread_create(&thread, NULL, stream, NULL));
	for (int i = 0; i < THREADS; i++) OK(sem_wait(&under_way));
}

static void one_core(void) {
	cpu_set_t one, after;
	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	OK(sched_setaffinity(0, sizeof one, &one));
	load();
	talk();
	OK(sched_getaffinity(0, sizeof after, &after));
	EXPECT(CPU_EQUAL(&one, &after));
}

static void null_pointers(void) {
	struct link l;
	char handle[HANDLE_SIZE];
	weft_name name;
	size_t size = 8;
	int zero = 0;
	load();
	open_link(&l);
	start_message(&l, 8);
	struct end *s = &l.send, *r = &l.recv;
	weft_result results[] = {
		net->devices(NULL),
		net->get_properties(0, NULL),
		net->listen(context, 0, NULL, &name),
		net->listen(context, 0, handle, NULL),
		net->connect(context, 0, NULL, &name, NULL),
		net->connect(context, 0, handle, NULL, NULL),
		net->accept(0, NULL, NULL),
		net->reg_mr(s->comm, s->data, size, HOST_MEMORY, NULL),
		net->reg_mr_dmabuf(s->comm, s->data, size, HOST_MEMORY, 0, 0, NULL),
		net->isend(s->comm, s->data, size, 0, s->buffer, NULL, NULL),
		net->irecv(r->comm, 1, &r->data, &size, &zero, &r->buffer, NULL, NULL),
		net->irecv(r->comm, 1, &r->data, NULL, &zero, &r->buffer, NULL, &name),
		net->iflush(r->comm, 1, &r->data, &zero, &r->buffer, NULL),
		net->test(r->request, NULL, NULL),
	};
	for (size_t i = 0; i < sizeof results / sizeof *results; i++) EXPECT(results[i] == WEFT_INTERNAL_ERROR);
	finish_message(&l);
}

static void descriptor_limit(void) {
	struct rlimit limit = {256, 1000};
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	load();
	OK(getrlimit(RLIMIT_NOFILE, &limit));
	printf("limit %lu of %lu\n", limit.rlim_cur, limit.rlim_max);
}

static void declined(void) {
	for (int life = 0; life < 2; life++) {
		int count = -1;
		load();
		OK(net->devices(&count));
		OK(count);
		OK(net->finalize(WEFT_NO_CONTEXT));
		OK(net->finalize(0xdeadbeef));
		unload();
	}
	EXPECT(!dlopen("libnccl-net.so", RTLD_NOW | RTLD_NOLOAD));
}

static void decline_into_pipe(int reader_leaves) {
	int ends[2];
	OK(pipe2(ends, O_NONBLOCK));
	while (write(ends[1], ends, sizeof ends) > 0) continue;
	OK(fcntl(ends[1], F_SETFL, 0));
	EXPECT(dup2(ends[1], STDERR_FILENO) == STDERR_FILENO);
	if (reader_leaves) OK(close(ends[0]));
	load();
}

static void full_stderr(void) { decline_into_pipe(0); }
static void broken_stderr(void) { decline_into_pipe(1); }

// Like a host that aborts at the first error, this runs no exit handler.
static void die_at_error(void) {
	char handle[HANDLE_SIZE] = "not a handle";
	weft_name comm;
	load();
	_exit(net->connect(context, 0, handle, &comm, NULL) == WEFT_SUCCESS);
}

#define SCENARIO(name) {#name, name}

static const struct {
	const char *name;
	void (*run)(void);
} scenarios[] = {
	SCENARIO(handlers), SCENARIO(wait_for_signal), SCENARIO(terminate), SCENARIO(crash), SCENARIO(workers), SCENARIO(orphan), SCENARIO(after_mpi),
	SCENARIO(exit_under_traffic), SCENARIO(one_core), SCENARIO(null_pointers), SCENARIO(descriptor_limit), SCENARIO(declined),
	SCENARIO(load), SCENARIO(siblings), SCENARIO(full_stderr), SCENARIO(broken_stderr), SCENARIO(die_at_error),
};

int main(int argc, char **argv) {
	setvbuf(stdout, NULL, _IONBF, 0);
	OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
	for (size_t i = 0; argc == 2 && i < sizeof scenarios / sizeof *scenarios; i++)
		if (strcmp(argv[1], scenarios[i].name) == 0) {
			scenarios[i].run();
			return 0;
		}
	EXPECT(!"the scenario exists");
}
