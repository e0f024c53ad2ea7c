// Package cluster runs the built library on generated clusters, made of network namespaces.
// The simulation in endpoint runs hundreds of the same clusters.
package cluster
