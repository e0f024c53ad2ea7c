package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
)

// runInProcess runs the command line and returns what it printed.
func runInProcess(args ...string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(args)
	err := root.Execute()
	return out.String(), err
}

func TestVersionPrintsTheRelease(t *testing.T) {
	out, err := runInProcess("version")
	require.NoError(t, err)
	assert.Equal(t, "weft "+config.Release+" (commit unknown)\n", out)
}

func TestMistypedCommandLinesPointTheWay(t *testing.T) {
	_, err := runInProcess("versio")
	require.ErrorContains(t, err, "Did you mean this?\n\tversion")

	_, err = runInProcess("version", "--loud")
	require.EqualError(t, err, "unknown flag: --loud; see 'weft version --help'")
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, cmd := range newRootCommand().Commands() {
		if !cmd.Hidden {
			assert.Contains(t, cmd.Example, cmd.CommandPath())
		}
	}
}
