package log

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPeersTextStaysOneLineOfText(t *testing.T) {
	var got string
	Logger(func(_ Level, line string) { got = line }).Warnf("from %s", "nœud\nNCCL WARN \x1b[2J%n")
	assert.Equal(t, `from nœud\nNCCL WARN \x1b[2J%n`, got)
}
