package failover

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const shortOutage = "NCCL_WEFT_OUTAGE_TIMEOUT=3"

func TestOutageIsRiddenOut(t *testing.T) {
	for _, fault := range []Fault{LinkDownAtA, Loss, LossToB} {
		t.Run(fault.Name, func(t *testing.T) {
			j := Start(t, hosts(t, 1, withWorkers))
			repair := fault.Strike(j, 0)
			j.AwaitWarning(j.A, "nothing comes from beta", "Waiting for up to 1m0s")
			assert.Equal(t, fault.Name == LinkDownAtA.Name, len(j.A.Warnings("the local link is down", "No other route")) == 1)
			repair()
			j.AwaitTraffic()
			assert.Greater(t, j.TakePause(), 2*time.Second)
			j.AwaitWarning(j.A, "beta", "answers again")
		})
	}
}

func TestF7OutageOutlasted(t *testing.T) {
	for _, fault := range []Fault{LinkDownAtA, Loss} {
		t.Run(fault.Name, func(t *testing.T) {
			j := Start(t, hosts(t, 2, shortOutage))
			struck := time.Now()
			fault.Strike(j, 0)
			fault.Strike(j, 1)
			j.AwaitErrors(j.A, j.B)
			assert.Greater(t, time.Since(struck), 3*time.Second)
			for _, r := range j.Ranks() {
				assert.NotEmpty(t, r.Warnings("gave up after an outage of 3s", "NCCL_WEFT_OUTAGE_TIMEOUT", "control channel was tried"))
			}
		})
	}
}

func TestF7OutageOfTheDataPathsAloneOutlasted(t *testing.T) {
	c := hosts(t, 2, shortOutage, "NCCL_WEFT_PORT_RANGE=20000-20001")
	j := Start(t, c)
	// On each address the control channel took the first port.
	for _, r := range j.Ranks() {
		r.Drop(0, "tcp dport 20001")
		r.Drop(1, "tcp dport 20001")
	}
	j.AwaitErrors(j.A, j.B)
	for _, r := range j.Ranks() {
		assert.Len(t, r.Warnings("gave up after an outage of 3s", "eth0 -> eth0 (failed)", "eth1 -> eth1 (failed)"), 2, "as sender and as receiver")
	}
}

func TestKilledPeerIsAnErrorAtOnce(t *testing.T) {
	for name, before := range map[string]func(*Job){
		"in health":     func(*Job) {},
		"on a standby":  func(j *Job) { Loss.Strike(j, 0); j.AwaitTraffic() },
		"while stopped": func(j *Job) { j.B.Stop(); j.Endure(time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			j := Start(t, hosts(t, 2, withWorkers))
			before(j)
			j.B.Kill()
			assert.Less(t, j.AwaitErrors(j.A), 2*time.Second)
			assert.NotEmpty(t, j.A.Warnings("exited or was killed"))
		})
	}
}

func TestStoppedPeerIsAStallAndNoError(t *testing.T) {
	j := Start(t, hosts(t, 2, withWorkers, shortOutage, "NCCL_WEFT_STALL_TIMEOUT=2"))
	resume := j.B.Stop()
	j.Endure(7 * time.Second)
	resume()
	j.AwaitTraffic()
}

func TestStallIsReportedAtBothEnds(t *testing.T) {
	j := Start(t, hosts(t, 1, "NCCL_WEFT_STALL_TIMEOUT=2"))
	repair := j.B.Drop(0, "meta length > 1200")
	report := []string{"alpha", "beta", "stall of 2s on eth0", "comm ", "tag 0", "bytes outstanding", "wait"}
	j.AwaitWarning(j.A, report...)
	j.AwaitWarning(j.B, append(report, "the peer reports")...)
	repair()
	j.AwaitTraffic()
}

func TestWithoutFailoverTheFirstFaultIsFinal(t *testing.T) {
	j := Start(t, hosts(t, 2, "NCCL_WEFT_FAILOVER=0"))
	DataReset.Strike(j, 0)
	j.AwaitErrors(j.A, j.B)
	for _, r := range j.Ranks() {
		assert.Len(t, r.Warnings("was working", "lost at"), 2, "as sender and as receiver")
	}
}
