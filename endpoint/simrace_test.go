//go:build race

package endpoint_test

// A fleet has one thread, so more clusters would only cost the race detector's time.
func init() { *clusters = 20 }
