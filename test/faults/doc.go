// Package faults tests what the built library does with bad input and broken
// surroundings. Each fault must give one warning that names its cause, and never
// a crash, a hang, wrong data or output of its own.
//
// Settings are read once, so every rank is a fresh process: this test binary,
// run again. A rank makes one plugin call for each order that the test sends it,
// and the test does all the polling. That lets it strike at any point.
package faults
