// Package site tests what a site deploys, and the cluster check under launchers, each with the real programs:
// systemd, Prometheus, Kubernetes, Slurm, Open MPI and torchrun. It needs root.
package site
