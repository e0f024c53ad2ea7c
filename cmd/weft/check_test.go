package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/conformance"
)

func TestCheckListsItsCases(t *testing.T) {
	output, err := runInProcess("check", "--list")
	require.NoError(t, err)
	assert.Equal(t, len(conformance.Cases()), strings.Count(output, "\n"))
}

func TestCheckRefusesBadFlags(t *testing.T) {
	for flag, cause := range map[string]string{
		"--run=(":        "--run: error parsing",
		"--run=nothing":  "no case matches",
		"--device=-1":    "--device takes",
		"--device=0,1,2": "--device takes",
		"--shrink=0":     "--shrink must",
		"--stretch=NaN":  "--stretch must",
	} {
		_, err := runInProcess("check", "--list", flag)
		assert.ErrorContains(t, err, cause)
	}
}
