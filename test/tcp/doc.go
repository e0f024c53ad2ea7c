// Package tcp tests, through the built library, what only the back end on kernel sockets does.
// The other suites run on it too, unless they are given -backend=ofi.
package tcp
