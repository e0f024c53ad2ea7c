#include "log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

enum { KEPT_LINES = 1024, LEVEL_WARN = 2 };

static struct {
	pthread_mutex_t mutex;
	host_log_line lines[KEPT_LINES];
	unsigned long written, taken;
	int echo_level;
} kept = {.mutex = PTHREAD_MUTEX_INITIALIZER};

void host_log(int level, unsigned long mask, const char *file, int line, const char *format, ...) {
	(void)file, (void)line;
	pthread_mutex_lock(&kept.mutex);
	host_log_line *entry = &kept.lines[kept.written++ % KEPT_LINES];
	if (kept.written - kept.taken > KEPT_LINES) kept.taken++;
	entry->level = level;
	entry->mask = mask;
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(entry->text, sizeof entry->text, format, arguments);
	va_end(arguments);
	if (level <= kept.echo_level) fprintf(stderr, "%s %s\n", level == LEVEL_WARN ? "WARN" : "INFO", entry->text);
	pthread_mutex_unlock(&kept.mutex);
}

int host_log_take(host_log_line *line) {
	pthread_mutex_lock(&kept.mutex);
	int found = kept.taken < kept.written;
	if (found) *line = kept.lines[kept.taken++ % KEPT_LINES];
	pthread_mutex_unlock(&kept.mutex);
	return found;
}

void host_log_echo(int level) {
	pthread_mutex_lock(&kept.mutex);
	kept.echo_level = level;
	pthread_mutex_unlock(&kept.mutex);
}
