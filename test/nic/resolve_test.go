package nic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func TestANewConnectionWaitsForSlowAddressResolution(t *testing.T) {
	for name, c := range map[string]struct {
		settings []string
		takes    time.Duration
	}{
		"by default":            {nil, 2300 * time.Millisecond},
		"as long as it is told": {[]string{"NCCL_IB_MQP_RETRY_CNT=34"}, 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 4), c.settings, func(h *softnic.Host) {
				p := load(t)
				release := h.NICs[1].Hold(softnic.ToRTR)
				h.NICs[1].RefuseNext(2, softnic.ToRTR, unix.ETIMEDOUT)
				a := startAttempt(t, p)
				inprocess.Await(t, "address resolution", func() bool { return a.advance(t) || h.NICs[1].Held() > 0 })
				time.AfterFunc(c.takes, release)
				inprocess.Await(t, "the connection", func() bool { return a.advance(t) })
				assert.Len(t, connections(h.NICs[1]), 1)
				assert.Zero(t, h.NICs[2].Counters().PairsMade+h.NICs[3].Counters().PairsMade)
			})
		})
	}
}

func TestAConnectionStaysThroughAPauseOfTheWholeFabric(t *testing.T) {
	t.Parallel()
	spec := softnic.WithoutGPUs(softnic.MLX5, 2)
	fabric := softnic.New(t, spec, spec)
	alpha, beta := fabric.Hosts[0], fabric.Hosts[1]
	job := harness.JobSpec{A: alpha.Rank(), B: beta.Rank()}.Start(t)
	pause := func(paused bool) {
		for _, n := range beta.NICs {
			n.Ports[0].Set(softnic.Cable{Paused: paused})
		}
	}
	pause(true)
	job.RunFor(2 * time.Second)
	pause(false)
	job.AwaitTraffic()
	assert.Empty(t, append(job.A.Warnings("Moving"), job.B.Warnings("Moving")...))
	assert.Less(t, alpha.NICs[1].Counters().Bytes+beta.NICs[1].Counters().Bytes, 10_000, "only probes")
}
