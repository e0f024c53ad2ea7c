// A job that has a message under way while the command in its arguments, if any, upgrades the plugin that HOST_PLUGIN names.
#include <sys/wait.h>

#include "host.h"

int main(int argc, char **argv) {
	struct link l;
	setvbuf(stdout, NULL, _IONBF, 0);
	load();
	open_link(&l);
	start_message(&l, LARGE);
	if (argc > 1) {
		int status;
		pid_t child = fork();
		EXPECT(child >= 0);
		if (child == 0) EXPECT(execvp(argv[1], argv + 1) == 0);
		EXPECT(waitpid(child, &status, 0) == child && status == 0);
	}
	finish_message(&l);
	close_link(&l);

	// As NCCL does between communicators.
	unload();
	load();
	talk();
}
