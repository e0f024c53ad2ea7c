package sys

// Peek names a C struct that starts with a function, bool (*)(void *self). The function
// reports whether a poll may find something. Any thread may call it, and it never
// waits. The struct lasts for as long as the Peek is reachable.
type Peek struct{ Address Address }

// FastPath names a C struct that starts as struct weft_fast_calls of exports/watch.h does.
// The struct lasts for as long as the FastPath is reachable.
type FastPath struct{ Address Address }
