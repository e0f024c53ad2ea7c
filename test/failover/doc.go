// Package failover runs checked traffic between two processes while real faults break the links between them.
// It uses TCP between network namespaces, on the back end that -backend names; test/verbs does the same over Soft-RoCE.
package failover
