package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the table in docs/settings.md")

func TestManualListsEverySetting(t *testing.T) {
	const path = "../../docs/settings.md"
	table := "| Variable | Default | Values | Meaning |\n|---|---|---|---|\n"
	for _, s := range Declared() {
		table += fmt.Sprintf("| `%s` | %s | %s | %s |\n", s.Name, s.Default, s.Accepts, s.Help)
	}
	manual, err := os.ReadFile(path)
	require.NoError(t, err)
	tablePattern := regexp.MustCompile(`\| Variable \|.*\n(\|.*\n)*`)
	if *update {
		manual = tablePattern.ReplaceAllLiteral(manual, []byte(table))
		require.NoError(t, os.WriteFile(path, manual, 0o600))
	}
	require.Equal(t, table, string(tablePattern.Find(manual)), "run: go test ./internal/config -update")
}
