// Package verbs tests what only a kernel can show of the verbs back end; test/nic has the rest. Its tests
// run in one boot of a Soft-RoCE guest, which go test starts by itself.
package verbs
