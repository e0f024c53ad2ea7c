// Calls the plugin as NCCL does. Its log goes to standard output.
#include <dlfcn.h>
#include <stdarg.h>
#include <string.h>

#include "host.h"

const struct weft_net_v11 *net;
weft_name context;
static void *library;

static void logger(int level, unsigned long subsystems, const char *file, int line, const char *format, ...) {
	char text[1024];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	printf("%s %s\n", level == 2 ? "WARN" : "INFO", text);
}

void load(void) {
	EXPECT(library = dlopen(getenv("HOST_PLUGIN"), RTLD_NOW | RTLD_LOCAL));
	EXPECT(net = dlsym(library, "ncclNetPlugin_v11"));
	OK(net->init(&context, 1, NULL, logger, NULL));
}

void unload(void) {
	OK(net->finalize(context));
	OK(dlclose(library));
}

void equip(struct end *e) {
	EXPECT(e->data = calloc(1, LARGE));
	OK(net->reg_mr(e->comm, e->data, LARGE, HOST_MEMORY, &e->buffer));
}

void post_receive(struct end *e, size_t size) {
	int tag = 0;
	do OK(net->irecv(e->comm, 1, &e->data, &size, &tag, &e->buffer, NULL, &e->request));
	while (!e->request);
}

void open_link(struct link *l) {
	char handle[HANDLE_SIZE];
	weft_name listener;
	*l = (struct link){0};
	OK(net->listen(context, 0, handle, &listener));
	while (!l->send.comm || !l->recv.comm) {
		if (!l->send.comm) OK(net->connect(context, 0, handle, &l->send.comm, NULL));
		if (!l->recv.comm) OK(net->accept(listener, &l->recv.comm, NULL));
	}
	OK(net->close_listen(listener));
	equip(&l->send);
	equip(&l->recv);
}

void start_message(struct link *l, int size) {
	l->size = size;
	memset(l->send.data, ++l->round, size);
	post_receive(&l->recv, size);
	do OK(net->isend(l->send.comm, l->send.data, size, 0, l->send.buffer, NULL, &l->send.request));
	while (!l->send.request);
}

void finish_message(struct link *l) {
	for (int sent = 0, received = 0; !sent || !received;) {
		if (!sent) OK(net->test(l->send.request, &sent, NULL));
		if (!received) OK(net->test(l->recv.request, &received, NULL));
	}
	OK(memcmp(l->send.data, l->recv.data, l->size));
}

void close_link(struct link *l) {
	OK(net->dereg_mr(l->send.comm, l->send.buffer));
	OK(net->dereg_mr(l->recv.comm, l->recv.buffer));
	free(l->send.data);
	free(l->recv.data);
	OK(net->close_send(l->send.comm));
	OK(net->close_recv(l->recv.comm));
}

void talk(void) {
	struct link l;
	open_link(&l);
	for (int i = 0; i < 60; i++) {
		start_message(&l, i % 2 ? LARGE : 8);
		finish_message(&l);
	}
	close_link(&l);
}
