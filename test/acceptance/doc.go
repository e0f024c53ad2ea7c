// Package acceptance runs weft doctor --cluster, and its form for two hosts, on hosts made of network namespaces.
package acceptance
