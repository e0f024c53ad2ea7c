#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tables.h"

#define EXPECT(holds)                                                  \
	do {                                                               \
		if (!(holds)) {                                                \
			printf("FAILED %s:%d: %s\n", __FILE__, __LINE__, #holds);  \
			_exit(1);                                                  \
		}                                                              \
	} while (0)
#define OK(call) EXPECT((call) == 0)

enum { HANDLE_SIZE = 128, HOST_MEMORY = 1, LARGE = 2 << 20, REMOTE_ERROR = 6 };

extern const struct weft_net_v11 *net;
extern weft_name context;

// An end is a comm with one registered buffer of LARGE bytes.
struct end {
	weft_name comm, buffer, request;
	void *data;
};

struct link {
	struct end send, recv;
	int size, round;
};

void load(void);
void unload(void);
void equip(struct end *e);
void post_receive(struct end *e, size_t size);
void open_link(struct link *l);
void start_message(struct link *l, int size);
void finish_message(struct link *l);
void close_link(struct link *l);
// talk opens a link, checks small and large messages on it, and closes it.
void talk(void);
