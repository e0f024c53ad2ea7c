// Package verbs tests the ibverbs back end on the Linux RDMA stack. Its tests
// run in one boot of a Soft-RoCE guest, which go test starts by itself.
package verbs
