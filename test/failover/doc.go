// Package failover runs checked traffic between two processes while real faults
// strike the links between them.
//
// A Job is two ranks, each the test binary run again, with a connection each
// way. The ranks keep the traffic going by themselves; the test breaks things
// and asks how far they have come. The tests here use tcp between network
// namespaces, and those of the other back ends bring their own hosts.
package failover
