// Package rails tests and measures devices of several rails between network namespaces.
package rails
