// Package failover runs checked traffic between two processes while real faults break the links between them.
// It uses tcp between network namespaces; test/verbs does the same over Soft-RoCE.
package failover
