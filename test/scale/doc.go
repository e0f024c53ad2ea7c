// Package scale tests and measures one process that holds both ends of many connections.
package scale
