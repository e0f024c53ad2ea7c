// Package command tests the weft command and its tools against built libraries: check, bench, doctor, top, metrics
// and topo, and through them the event log and devices of several rails.
//
// Ranks that top and metrics look for run in network namespaces, so that no other process is seen or asked. The test
// of topo boots emulated guests.
package command
