//go:build weftshared

package plugin

// This build allows shared endpoints over tcp, the only real provider with which
// tests can reach that code from one host to another.
func init() { sharedOverTCP = true }
