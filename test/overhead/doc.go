// Package overhead measures the CPU time that weft itself spends on a message:
//
//	go test ./test/overhead -bench . -benchtime 1x [-beside OTHER.so]
//
// It drives the C table of a build on the in-memory back end, ledger and
// failover on. The figures include that back end.
package overhead
