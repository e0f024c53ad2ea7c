package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

// The primary paths start on the rail that turns slow.
func TestASlowRailIsSparedReportedAndTakenBack(t *testing.T) {
	j := job(t, 2, oneDevice).Start(t)
	weft := func(arguments ...string) string {
		return j.A.Host.Run(append([]string{harness.Command(t)}, arguments...)...)
	}
	j.A.Host.Shape("eth0", "8mbit", "4m")
	j.AwaitWarning(j.A, "route eth0 -> eth0 is slow: it delivers", "Mb/s on eth1 -> eth1")
	j.AwaitTraffic()
	before := j.A.SentBytes()
	j.Await("the sound rail to carry on", func() bool { return j.A.SentBytes()[1]-before[1] > 8<<20 })
	assert.Less(t, j.A.SentBytes()[0]-before[0], 2<<20)
	assert.Regexp(t, `alpha +eth0 .* slow to beta eth0\n`, weft("top", "--once", "--interval=100ms"))
	assert.Regexp(t, `weft_rail_slow_routes\{.*rail="eth0".*\} 1\n`, weft("metrics"))

	j.A.Host.Shape("eth0", "100mbit", "4m")
	j.AwaitWarning(j.A, "route eth0 -> eth0 is well again")
	assert.Regexp(t, `alpha +eth0 .* ok\n`, weft("top", "--once", "--interval=100ms"))
	assert.Len(t, j.A.Warnings("is slow"), 1)
}

func TestAPausedRankMakesNoRailSlow(t *testing.T) {
	j := job(t, 2, oneDevice, withWorkers).Start(t)
	for range 6 {
		j.B.Stop()
		time.Sleep(300 * time.Millisecond)
		j.B.Resume()
		j.AwaitTraffic()
	}
	assert.Empty(t, append(j.A.Warnings(), j.B.Warnings()...))
}
