// Package platform tests what weft tells NCCL on made-up RDMA hosts: properties, variables and the topology.
package platform
