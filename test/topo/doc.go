// Package topo boots emulated guests with the PCI layout of a VM's
// configuration, and holds the addresses that weft derives against theirs.
package topo
