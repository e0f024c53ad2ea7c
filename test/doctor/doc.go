// Package doctor tests the weft doctor command with the real plugin library, in network namespaces.
package doctor
