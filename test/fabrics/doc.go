// Package fabrics tests the libfabric back end: the conformance suite on each provider that needs no hardware and
// under the strict layer, lost completions, the all-to-all soak, and one process with many connections.
package fabrics
