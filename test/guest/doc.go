// Package guest tests, from a C program, what the library does to the process that loads it.
package guest
