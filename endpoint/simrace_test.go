//go:build race

package endpoint_test

// A simulation has one thread, so more seeds would only cost the race detector's time.
func init() { *clusters, *schedules = 20, 200 }
