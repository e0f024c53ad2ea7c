package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

const shortOutage = "NCCL_WEFT_OUTAGE_TIMEOUT=3"

func TestShortOutageIsSurvived(t *testing.T) {
	for _, fault := range []harness.LinkFault{harness.LinkDownAtA, harness.LossBothWays, harness.LossToB} {
		t.Run(fault.Name, func(t *testing.T) {
			j := job(t, 1, withWorkers).Start(t)
			repair := fault.Inject(j, 0)
			j.AwaitWarning(j.A, "nothing comes from beta", "Waiting for up to 1m0s")
			assert.Equal(t, fault.Name == harness.LinkDownAtA.Name, len(j.A.Warnings("the local link is down", "No other route")) == 1)
			repair()
			j.AwaitTraffic()
			assert.Greater(t, j.TakePause(), 2*time.Second)
			j.AwaitWarning(j.A, "beta", "answers again")
		})
	}
}

func TestOutageBeyondTheTimeoutIsAnError(t *testing.T) {
	for _, fault := range []harness.LinkFault{harness.LinkDownAtA, harness.LossBothWays} {
		t.Run(fault.Name, func(t *testing.T) {
			j := job(t, 2, shortOutage).Start(t)
			injected := time.Now()
			fault.Inject(j, 0)
			fault.Inject(j, 1)
			j.AwaitErrors(j.A, j.B)
			assert.Greater(t, time.Since(injected), 3*time.Second)
			for _, r := range j.Ranks() {
				assert.NotEmpty(t, r.Warnings("gave up after an outage of 3s", "NCCL_WEFT_OUTAGE_TIMEOUT", "control channel was tried"))
			}
		})
	}
}

func TestOutageOfTheDataPathsAloneIsAnErrorToo(t *testing.T) {
	c := job(t, 2, shortOutage, "NCCL_WEFT_PORT_RANGE=20000-20001")
	j := c.Start(t)
	// On each address the control channel took the first port.
	for _, r := range j.Ranks() {
		r.DropOnRail(0, "tcp dport 20001")
		r.DropOnRail(1, "tcp dport 20001")
	}
	j.AwaitErrors(j.A, j.B)
	for _, r := range j.Ranks() {
		assert.Len(t, r.Warnings("gave up after an outage of 3s", "eth0 -> eth0 (failed)", "eth1 -> eth1 (failed)"), 2, "as sender and as receiver")
	}
}

func TestKilledPeerIsAnErrorAtOnce(t *testing.T) {
	for name, before := range map[string]func(*harness.Job){
		"in health":     func(*harness.Job) {},
		"on a standby":  func(j *harness.Job) { harness.LossBothWays.Inject(j, 0); j.AwaitTraffic() },
		"while stopped": func(j *harness.Job) { j.B.Stop(); j.RunFor(time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			j := job(t, 2, withWorkers).Start(t)
			before(j)
			j.B.Kill()
			assert.Less(t, j.AwaitErrors(j.A), 2*time.Second)
			assert.NotEmpty(t, j.A.Warnings("exited or was killed"))
		})
	}
}

func TestStoppedPeerIsAStallAndNoError(t *testing.T) {
	j := job(t, 2, withWorkers, shortOutage, "NCCL_WEFT_STALL_TIMEOUT=2").Start(t)
	j.B.Stop()
	j.RunFor(7 * time.Second)
	j.B.Resume()
	j.AwaitTraffic()
}

func TestStallIsReportedAtBothEnds(t *testing.T) {
	j := job(t, 1, "NCCL_WEFT_STALL_TIMEOUT=2").Start(t)
	repair := j.B.DropOnRail(0, "meta length > 1200")
	report := []string{"alpha", "beta", "stall of 2s on eth0", "comm ", "tag 0", "bytes outstanding", "wait"}
	j.AwaitWarning(j.A, report...)
	j.AwaitWarning(j.B, append(report, "the peer reports")...)
	repair()
	j.AwaitTraffic()
}

func TestWithoutFailoverTheFirstFaultIsFinal(t *testing.T) {
	j := job(t, 2, "NCCL_WEFT_FAILOVER=0").Start(t)
	harness.DataReset.Inject(j, 0)
	j.AwaitErrors(j.A, j.B)
	for _, r := range j.Ranks() {
		assert.Len(t, r.Warnings("was working", "lost at"), 2, "as sender and as receiver")
	}
}
