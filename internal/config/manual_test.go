package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/settings.md")

func TestManualListsEverySetting(t *testing.T) {
	const path = "../../docs/settings.md"
	var own, shared, verbs string
	for _, s := range Declared() {
		row := fmt.Sprintf("| `%s` | %s | %s | %s |\n", s.Name, s.Default, s.Accepts, s.Help)
		switch {
		case strings.HasPrefix(s.Name, ownPrefix):
			own += row
		case s.VerbsOnly:
			verbs += row
		default:
			shared += row
		}
	}
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	const heading = "| Variable | Default | Values | Meaning |\n|---|---|---|---|\n"
	prose := regexp.MustCompile(regexp.QuoteMeta(heading)+`(\|.*\n)*`).Split(string(content), -1)
	require.Len(t, prose, 4, "the page must have three tables of settings")
	want := prose[0] + heading + own + prose[1] + heading + shared + prose[2] + heading + verbs + prose[3]
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o600))
		return
	}
	require.Equal(t, want, string(content), "run: go test ./internal/config -update")
}
