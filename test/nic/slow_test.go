package nic

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/tool/slow"
	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

func TestASlowNICOfARingIsNamed(t *testing.T) {
	t.Parallel()
	const hosts, speed = 8, 12e6
	fabric := softnic.New(t, slices.Repeat([]softnic.HostSpec{softnic.WithoutGPUs(softnic.MLX5, 1)}, hosts)...)
	fabric.Set(func(k *softnic.Knobs) { k.BytesPerSecond = speed })
	var ranks []*harness.Rank
	for _, host := range fabric.Hosts {
		ranks = append(ranks, host.Rank().Start(t))
	}
	ring := harness.RingSpec{Size: 512 << 10, Messages: 14}.Start(t, ranks...)
	await := func(what string, holds func(slow.Report) bool) (report slow.Report) {
		harness.Await(t, time.Minute, what, func() bool {
			time.Sleep(200 * time.Millisecond)
			var snapshots []monitor.Snapshot
			for _, r := range ring {
				snapshots = append(snapshots, r.Snapshots()...)
			}
			report = slow.Find(snapshots)
			return len(report.Links) == hosts && holds(report)
		})
		return report
	}
	require.Nil(t, await("every link to be timed", func(slow.Report) bool { return true }).Link)

	host := fabric.Hosts[3]
	host.NICs[0].Set(func(k *softnic.Knobs) { k.BytesPerSecond = speed / 2 })
	found, nic := await("a slow link", func(r slow.Report) bool { return r.Link != nil }).Link, slow.End{Host: host.Name, Rail: host.NICs[0].Name}
	assert.Equal(t, nic, found.From)
	assert.Nil(t, found.NIC)

	host.WriteFile("/sys/class/infiniband/"+nic.Rail+"/ports/1/counters/symbol_error", "41")
	found = await("the NIC to be blamed", func(r slow.Report) bool { return r.Link != nil && r.Link.NIC != nil }).Link
	assert.Contains(t, found.Summary, "On "+nic.String()+", symbol_error has risen by 41.")
	t.Log(found.Summary)
}
