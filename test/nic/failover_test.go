package nic

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

func TestTrafficLeavesAPortThatIsDown(t *testing.T) {
	spec := softnic.Server(softnic.MLX5, 2)
	fabric := softnic.New(t, spec, spec)
	alpha, beta := fabric.Hosts[0], fabric.Hosts[1]
	job := harness.JobSpec{A: alpha.Rank(), B: beta.Rank()}.Start(t)

	before := alpha.NICs[1].Counters()
	alpha.NICs[0].Ports[0].Down()
	job.AwaitTraffic()
	assert.Positive(t, alpha.NICs[1].Counters().Since(before).Doorbells)
}
