// Package cluster checks all hosts of a job at once: each host by itself, what differs between them, and their links.
package cluster
