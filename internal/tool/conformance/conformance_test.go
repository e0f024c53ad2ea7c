package conformance_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/conformance"
)

func TestManualListsEveryCase(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/conformance.md")
	require.NoError(t, err)
	rows := regexp.MustCompile("(?m)^\\| `[a-z][a-z-]*` \\|.*$").FindAllString(string(manual), -1)
	var want []string
	for _, c := range conformance.Cases() {
		want = append(want, "| `"+c.Name+"` | "+c.Rule+" |")
	}
	assert.Equal(t, want, rows)
}
