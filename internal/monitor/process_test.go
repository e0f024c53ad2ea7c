package monitor

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func environment(pairs map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, set := pairs[name]
		return value, set
	}
}

func TestTheInnermostLauncherGivesTheRank(t *testing.T) {
	assert.Equal(t, "3", Self("h", environment(map[string]string{"RANK": " 03\r", "SLURM_PROCID": "0"})).Rank)
	assert.Equal(t, "0", Self("h", environment(map[string]string{"RANK": "first", "SLURM_PROCID": "0"})).Rank)
	assert.Empty(t, Self("h", environment(nil)).Rank)
}
