package command

import (
	"testing"

	"weft/test/internal/harness"
)

func TestMain(m *testing.M) {
	harness.RunChild(m, leaderRole)
	m.Run()
}
