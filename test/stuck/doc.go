// Package stuck tests what the built library records of NCCL's calls, and what it reports when a job is stuck.
// A stand-in for NCCL drives the profiler's table, so no GPU is needed.
package stuck
