// Package version names this release of weft.
package version

// Release is the version that the library logs and the command prints.
const Release = "0.2.0"
