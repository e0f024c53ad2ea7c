package failover

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

func TestAFailoverIsSeenWithoutNCCLDebug(t *testing.T) {
	j := job(t, 2, "NCCL_DEBUG=").Start(t)
	repair := harness.LinkDownAtA.Inject(j, 0)
	j.AwaitRail(1)
	repair()
	j.AwaitWarning(j.A, "works again")
	j.AwaitTraffic()
	j.B.Stop()
	j.A.Kill()
	j.B.Kill()
	assert.Regexp(t, "^weft: failed over, nothing lost: alpha now reaches beta by eth1 -> eth1. Route eth0 -> eth0 failed: .*the local link is down.*\n"+
		"weft: recovered: from alpha to beta, route eth0 -> eth0 works again.*\n$", j.A.TakeOutput())
	assert.Regexp(t, "^weft: failed over, nothing lost: beta now reaches alpha", j.B.TakeOutput())
}
