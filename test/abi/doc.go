// Package abi tests what differs between the versions of the plugin's table.
package abi
