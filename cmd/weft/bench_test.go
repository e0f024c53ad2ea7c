package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBenchReadsBackEndsAsTyped(t *testing.T) {
	names, err := parseBackends("\"TCP, ofi,auto,\"\r")
	require.NoError(t, err)
	assert.Equal(t, []string{"tcp", "ofi", "auto"}, names)
}

func TestBenchRefusesBadFlags(t *testing.T) {
	for want, arguments := range map[string][]string{
		`--sizes: "lots" is not a size`:       {"--sizes", "8,lots"},
		"--sizes: the list is empty":          {"--sizes", ""},
		"--batch-time: 1m0s is not from":      {"--batch-time", "1m"},
		"--backends: the list is empty":       {"--backends", ","},
		`"udp": no such back end`:             {"--backends", "tcp,udp"},
		"--rounds must be 1 or more":          {"--rounds", "0"},
		`--connect: "node1" is not HOST:PORT`: {"--connect", "node1"},
		`--connect: "" is not HOST:PORT`:      {"--connect", ""},
		`--listen: ":99999" is not HOST:PORT`: {"--listen", ":99999"},
		"--json belongs on the other machine": {"--listen", "127.0.0.1:0", "--json"},
		"a library's name is empty":           {""},
	} {
		_, err := runInProcess(append([]string{"bench"}, arguments...)...)
		assert.ErrorContains(t, err, want)
	}
}
