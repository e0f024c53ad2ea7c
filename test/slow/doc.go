// Package slow tests that weft top names a slow link among hosts in network namespaces, and none where there is none.
package slow
