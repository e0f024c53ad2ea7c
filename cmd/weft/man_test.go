package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
)

func TestManPageListsEveryCommandFlagAndSetting(t *testing.T) {
	page, err := runInProcess("man")
	require.NoError(t, err)

	var visit func(parent *cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			assert.Contains(t, page, `.SS "`+cmd.CommandPath())
			cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
				if entry := `\fB` + asRoff("--"+flag.Name) + `\fR`; flag.Hidden {
					assert.NotContains(t, page, entry)
				} else {
					assert.Contains(t, page, entry)
				}
			})
			visit(cmd)
		}
	}
	visit(newRootCommand())
	for _, setting := range config.Declared() {
		assert.Contains(t, page, ".B "+setting.Name+"\n")
	}
	assert.Contains(t, page, "\\fB\\-\\-shrink\\fR \\fIN\\fR\ndivide bulk sizes and repeat counts by N (default 1)\n")
}

func TestTextIsNeverTakenForRoff(t *testing.T) {
	assert.Equal(t, `\&.so a\-b \en`+"\n"+`\(aqx\(aq`+"\n"+`\&../lib`, asRoff(".so a-b \\n\n'x'\n../lib"))
}
