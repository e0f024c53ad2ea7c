// Package faults tests what the built library does with bad input and broken
// surroundings. Each fault must give one warning that names its cause, and never
// a crash, a hang, wrong data or output of its own.
package faults
