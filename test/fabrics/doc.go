// Package fabrics tests shared libfabric endpoints: the conformance suite on each
// provider that needs no hardware and under the strict layer, lost completions,
// and the all-to-all soak.
package fabrics
