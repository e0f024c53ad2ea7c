#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "host.h"

static void expect_success_of(pid_t child) {
	int status;
	EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void call_from_child(struct link *l) {
	char handle[HANDLE_SIZE];
	weft_name name;
	int number;
	EXPECT(net->devices(&number) == WEFT_INVALID_USAGE);
	EXPECT(net->listen(context, 0, handle, &name) == WEFT_INVALID_USAGE);
	EXPECT(net->test(l->recv.request, &number, NULL) == WEFT_INVALID_USAGE);
	EXPECT(net->close_send(l->send.comm) == WEFT_INVALID_USAGE);
	EXPECT(net->init(&name, 1, NULL, NULL, NULL) == WEFT_INVALID_USAGE);
}

// Children leave by exit, by exec and after calling the plugin, each with a message in flight.
void workers(void) {
	struct link l;
	load();
	open_link(&l);
	for (int i = 0; i < 21; i++) {
		start_message(&l, LARGE);
		pid_t child = fork();
		if (child == 0) {
			if (i == 20) call_from_child(&l);
			if (i % 2) OK(execlp("true", "true", NULL));
			exit(0);
		}
		finish_message(&l);
		expect_success_of(child);
	}
	close_link(&l);
	talk();
}

static void put(int channel, char *handle) { EXPECT(write(channel, handle, HANDLE_SIZE) == HANDLE_SIZE); }

static void get(int channel, char *handle) { EXPECT(read(channel, handle, HANDLE_SIZE) == HANDLE_SIZE); }

// join connects two processes both ways.
static void join(int channel, struct link *l) {
	char handle[HANDLE_SIZE];
	weft_name listener;
	load();
	OK(net->listen(context, 0, handle, &listener));
	put(channel, handle);
	get(channel, handle);
	while (!l->send.comm || !l->recv.comm) {
		if (!l->send.comm) OK(net->connect(context, 0, handle, &l->send.comm, NULL));
		if (!l->recv.comm) OK(net->accept(listener, &l->recv.comm, NULL));
	}
	put(channel, handle);
	get(channel, handle);
}

// The child lasts until the survivor has gone.
static void die_leaving_a_child(int channel) {
	char handle[HANDLE_SIZE];
	weft_name listener;
	OK(net->listen(context, 0, handle, &listener));
	put(channel, handle);
	get(channel, handle);
	if (fork() == 0) _exit(read(channel, handle, 1));
	raise(SIGKILL);
}

static weft_result outcome_of(weft_name request) {
	weft_result result = WEFT_SUCCESS;
	for (int done = 0; !done && result == WEFT_SUCCESS;) result = net->test(request, &done, NULL);
	return result;
}

void orphan(void) {
	int channel[2];
	struct link l = {0};
	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel));
	pid_t victim = fork();
	OK(close(channel[victim == 0]));
	join(channel[victim != 0], &l);
	if (victim == 0) die_leaving_a_child(channel[0]);

	char handle[HANDLE_SIZE];
	equip(&l.recv);
	equip(&l.send);
	post_receive(&l.recv, LARGE);
	OK(net->isend(l.send.comm, l.send.data, LARGE, 0, l.send.buffer, NULL, &l.send.request));
	EXPECT(l.send.request);
	get(channel[1], handle);
	put(channel[1], handle);
	EXPECT(waitpid(victim, NULL, 0) == victim);

	EXPECT(outcome_of(l.recv.request) == REMOTE_ERROR);
	EXPECT(outcome_of(l.send.request) == REMOTE_ERROR);
	weft_result result;
	weft_name comm;
	while ((result = net->connect(context, 0, handle, &comm, NULL)) == WEFT_SUCCESS) EXPECT(!comm);
	EXPECT(result == REMOTE_ERROR);
}

// The random part of the name of this process's snapshot socket.
static unsigned own_socket(void) {
	FILE *table = fopen("/proc/net/unix", "r");
	EXPECT(table);
	unsigned random;
	int pid = 0;
	for (char line[256], *name; pid != getpid() && fgets(line, sizeof line, table);)
		if ((name = strstr(line, "@weft/"))) sscanf(name, "@weft/%*[^/]/%x/%d/", &random, &pid);
	EXPECT(pid == getpid());
	return random;
}

// Python's multiprocessing forks a job's ranks from one parent, before any has loaded the plugin.
void siblings(void) {
	int channel[2];
	unsigned random[2];
	OK(pipe(channel));
	for (int i = 0; i < 2; i++) {
		pid_t child = fork();
		if (child == 0) {
			load();
			random[i] = own_socket();
			exit(write(channel[1], &random[i], sizeof *random) != sizeof *random);
		}
		expect_success_of(child);
	}
	EXPECT(read(channel[0], random, sizeof random) == sizeof random);
	EXPECT(random[0] != random[1]);
}
