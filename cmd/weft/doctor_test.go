package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDoctorRefusesBadCommandLines(t *testing.T) {
	for line, wanted := range map[string]string{
		"node2":                      `unexpected argument "node2"`,
		"--listen --connect node2":   "--connect does not go with --listen",
		"--connect node2 --save x":   "--save does not go with --connect",
		"--connect=":                 "--connect is empty",
		"--connect node2:http":       `"node2:http" is not HOST or HOST:PORT`,
		"--listen --timeout 1h":      "is not from 100ms to 20s",
		"--sysroot no-such-snapshot": "no such file",
		"--sysroot doctor.go":        "is not a usable snapshot",
	} {
		_, err := runInProcess(append([]string{"doctor"}, strings.Fields(line)...)...)
		assert.ErrorContains(t, err, wanted, line)
	}
}

func TestDoctorCompletesAnAddress(t *testing.T) {
	for typed, wanted := range map[string]string{
		"": ":7471", "node2\r": "node2:7471", "node2:9": "node2:9", ":9": ":9",
		"fd00::2": "[fd00::2]:7471", "[fd00::2]": "[fd00::2]:7471", "[fd00::2]:9": "[fd00::2]:9",
	} {
		address, err := withDoctorPort(typed)
		require.NoError(t, err)
		assert.Equal(t, wanted, address)
	}
}

func TestDoctorFindingsKeepTheirJSON(t *testing.T) {
	t.Setenv("NCCL_WEFT_WORKERS", "64")
	output, err := runInProcess("doctor", "--json", topoGuest(t))
	require.EqualError(t, err, "fix this first: NCCL_WEFT_WORKERS is malformed")
	var report struct{ Findings []json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	assert.JSONEq(t, `{"severity": "problem", "id": "malformed", "title": "NCCL_WEFT_WORKERS is malformed",
		"evidence": ["NCCL_WEFT_WORKERS=\"64\": out of range; expected auto, or a number from 0 to 32"],
		"cure": "Correct the value, or unset NCCL_WEFT_WORKERS"}`, string(report.Findings[0]))
}
