// The logger handed to a plugin. It is C because Go cannot receive varargs.
#pragma once

typedef struct { int level; unsigned long mask; char text[1024]; } host_log_line;

void host_log(int level, unsigned long mask, const char *file, int line, const char *format, ...);
int host_log_take(host_log_line *line);
void host_log_echo(int level);
