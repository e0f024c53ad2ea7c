package cenv

// Entries is the C library's own list, not a copy.
var Entries = entries
