// Package abi tests the built library through its C tables, on loopback: the conformance suite, what differs between
// the versions of the table, and, from a C program, what the library does to the process that loads it.
package abi
