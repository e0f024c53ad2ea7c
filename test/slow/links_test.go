package slow

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/tool/slow"
	"weft/test/internal/harness"
)

var (
	frames  = flag.Int("frames", 2, "how many frames in a row must be right")
	mbits   = flag.Int("mbits", 100, "the speed of a healthy link; zero leaves it to the cores")
	size    = flag.Int("size", 512<<10, "the size of a message")
	hogs    = flag.Int("hogs", 0, "how many processes keep the cores busy")
	workers = flag.Int("workers", 0, "NCCL_WEFT_WORKERS")
)

const (
	hosts = 8
	// settled is long enough for a link to be judged.
	settled = 3 * time.Second
)

func TestMain(m *testing.M) {
	harness.RunChild(m)
	m.Run()
}

// cluster is hosts on one switch, with a rank on each.
type cluster struct {
	t    *testing.T
	spec harness.RingSpec
	ring harness.Ring
	weft string
}

func start(t *testing.T) *cluster {
	t.Helper()
	t.Parallel()
	first := harness.NewHost(t, "node0")
	hub := first.NewSwitch()
	c := &cluster{t: t, weft: harness.Command(t), spec: harness.RingSpec{Size: *size, Messages: 14 << 19 / *size, Work: 20 * time.Millisecond}}
	var ranks []*harness.Rank
	for i := range hosts {
		host := first
		if i > 0 {
			host = first.Neighbour(fmt.Sprint("node", i))
		}
		if hub.Plug(host, "eth0", fmt.Sprintf("10.0.0.%d/24", i+1)); *mbits > 0 {
			host.Shape("eth0", fmt.Sprint(*mbits, "mbit"), "4m")
		}
		env := []string{fmt.Sprint("RANK=", i), fmt.Sprint("NCCL_WEFT_WORKERS=", *workers)}
		ranks = append(ranks, harness.RankSpec{Name: host.Name, Host: host, Env: env, Timeout: time.Minute}.Start(t))
	}
	for range *hogs {
		hog := first.Command("sh", "-c", "while :; do :; done")
		require.NoError(t, hog.Start())
		t.Cleanup(func() { require.NoError(t, hog.Process.Kill()); _ = hog.Wait() })
	}
	c.ring = c.spec.Start(t, ranks...)
	return c
}

// frame is a report of the whole job, and its text when it is read back from a file.
type frame struct {
	Slow      slow.Report
	Snapshots []monitor.Snapshot
	text      string
}

func (c *cluster) top() (f frame) {
	c.t.Helper()
	host, file := c.ring[0].Host, filepath.Join(c.t.TempDir(), "frame.json")
	report := host.Run(c.weft, "top", "--job", "--once", "--json", "--interval=100ms", "--min-wait=1m")
	require.NoError(c.t, json.Unmarshal([]byte(report), &f))
	require.Len(c.t, f.Snapshots, hosts)
	require.NoError(c.t, os.WriteFile(file, []byte(report), 0o600))
	f.text = host.Run(c.weft, "top", "--all", "--min-wait=1m", file)
	return f
}

// watch waits until a frame is ready, and then requires that a number of them are right.
func (c *cluster) watch(isReady, isRight func(frame) bool) (last frame) {
	c.t.Helper()
	began := time.Now()
	time.Sleep(settled)
	for last = c.top(); !isReady(last); last = c.top() {
		require.Less(c.t, time.Since(began), time.Minute, last.text)
		time.Sleep(time.Second)
	}
	ready, right := time.Since(began), 0
	for i := range *frames {
		if i > 0 {
			time.Sleep(time.Second)
			last = c.top()
		}
		if c.ring.Done(); assert.True(c.t, isRight(last), last.text) {
			right++
		}
	}
	c.t.Logf("ready after %v; %d of %d frames were right", ready.Round(time.Second), right, *frames)
	c.t.Log(last.text)
	return last
}

// timesEveryLink keeps a test from passing for want of figures.
func timesEveryLink(f frame) bool {
	timed := 0
	for _, l := range slow.Find(f.Snapshots).Links {
		if l.Rate > 0 {
			timed++
		}
	}
	return timed == hosts
}

func namesNothing(f frame) bool { return f.Slow.Link == nil }

// names accepts the host's NIC, or a link of that host if it is not known which end is at fault.
func names(host string) func(frame) bool {
	return func(f frame) bool {
		l, nic := f.Slow.Link, slow.End{Host: host, Rail: "eth0"}
		return l != nil && l.Health(nic) != ""
	}
}

func TestAHealthyRingHasNoSlowLink(t *testing.T) {
	text := start(t).watch(timesEveryLink, namesNothing).text
	assert.Regexp(t, `node3 eth0 -> node4 eth0 +\d+% +[\d.]+ [MG]b/s`, text)
}

func TestALateRankMakesNoLinkSlow(t *testing.T) {
	c := start(t)
	late := c.spec
	late.Work = 300 * time.Millisecond
	c.ring[3].SetRing(late)
	c.watch(timesEveryLink, namesNothing)
}

func TestALinkAtHalfSpeedIsNamed(t *testing.T) {
	c := start(t)
	c.ring[3].Host.Shape("eth0", fmt.Sprint(cmp.Or(*mbits, 1000)/2, "mbit"), "4m")
	f := c.watch(func(f frame) bool { return !namesNothing(f) }, names("node3"))
	assert.Regexp(t, `node3 +eth0 .* slow`, f.text)
	assert.Regexp(t, `node6 +eth0 .* ok\n`, f.text)
	assert.InEpsilon(t, float64(cmp.Or(*mbits, 1000))*1e6/16, f.Slow.Link.Rate, 0.5)
}

func TestALinkThatLosesPacketsIsNamed(t *testing.T) {
	c := start(t)
	c.ring[5].DropOnRail(0, "numgen random mod 100 < 2")
	f := c.watch(func(f frame) bool { return !namesNothing(f) && f.Slow.Link.Lossy }, names("node5"))
	assert.Regexp(t, `node5 +eth0 .* lossy`, f.text)
}
