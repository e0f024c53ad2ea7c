// Package monitor tests weft top, weft metrics and the event log against rank
// processes that have loaded the built library. Every rank runs in a network
// namespace of the test's own, so no other process is seen or asked.
package monitor
