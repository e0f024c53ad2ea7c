package fabrics

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

const (
	large   = 256 * kib
	workers = 2
)

// scaleRank is the plugin, and two buffers that all of its connections share.
type scaleRank struct {
	t            testing.TB
	net          *nccl.Net
	source, sink []byte
}

type connection struct {
	send, recv *harness.LocalEnd
	out, in    nccl.Region
}

// newScaleRank loads the library as it ships, since the race detector multiplies memory.
func newScaleRank(t testing.TB) *scaleRank { return loadScaleRank(t, harness.PlainLibrary(t)) }

func loadScaleRank(t testing.TB, path string) *scaleRank {
	require.NoError(t, errors.Join(nccl.Setenv("NCCL_SOCKET_IFNAME", "=lo"), nccl.Setenv("NCCL_WEFT_WORKERS", strconv.Itoa(workers))))
	library, err := nccl.Open(path, nccl.NewestFirst)
	require.NoError(t, err)
	net, err := library.Init(nccl.Config{})
	require.NoError(t, err)
	memory, err := nccl.Alloc(2 * large)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(net.Finalize(), memory.Free())) })
	c := &scaleRank{t, net, memory.Bytes()[:large], memory.Bytes()[large:]}
	for i := range c.source {
		c.source[i] = byte(i % 251)
	}
	return c
}

func (c *scaleRank) must(err error) {
	if err != nil {
		require.NoError(c.t, err, "%v", nccl.TakeLog())
	}
}

// advance calls step for each of count things in turn, as NCCL's threads do, until each has logged that it is done.
func (c *scaleRank) advance(count int, step func(i int) (done bool)) {
	done, deadline := make([]bool, count), time.Now().Add(timeout)
	for left := count; left > 0; {
		if time.Now().After(deadline) {
			c.t.Fatalf("%d of %d are not done after %v: %v", left, count, timeout, nccl.TakeLog())
		}
		for i := range done {
			if !done[i] && step(i) {
				done[i] = true
				left--
			}
		}
	}
}

func (c *scaleRank) connect(count int) []connection {
	all := make([]connection, count)
	c.advance(count, func(i int) bool {
		k := &all[i]
		if k.recv == nil {
			handle := nccl.NewHandle()
			defer handle.Free()
			recv, err := harness.ListenLocal(c.net, 0, handle)
			c.must(err)
			k.send, k.recv = harness.DialLocal(c.net, 0, *handle), recv
		}
		connected, err := k.send.Connect()
		c.must(err)
		accepted, err := k.recv.Connect()
		c.must(err)
		if !connected || !accepted {
			return false
		}
		k.out, err = k.send.Comm().RegMr(c.source, nccl.PointerHost)
		c.must(err)
		k.in, err = k.recv.Comm().RegMr(c.sink, nccl.PointerHost)
		c.must(err)
		return true
	})
	return all
}

// transfer moves one message on each connection, all at once.
func (c *scaleRank) transfer(all []connection, size int) {
	sends, receives := make([]harness.LocalMessage, len(all)), make([]harness.LocalMessage, len(all))
	for i, k := range all {
		sends[i].Buffer, receives[i].Buffer = nccl.Buffer{Data: c.source[:size], Region: k.out}, nccl.Buffer{Data: c.sink[:size], Region: k.in}
	}
	c.advance(len(all), func(i int) bool {
		received, err := all[i].recv.Advance(&receives[i])
		c.must(err)
		sent, err := all[i].send.Advance(&sends[i])
		c.must(err)
		return received && sent
	})
}

// work gives each connection a large message.
func (c *scaleRank) work(all []connection) {
	clear(c.sink)
	c.transfer(all, large)
	require.True(c.t, bytes.Equal(c.source, c.sink))
}

// workThenIdle has connections dial their bulk paths and use them, and waits until those have closed again.
// It goes by the count of sockets, so no other connection may have any that are about to close.
func (c *scaleRank) workThenIdle(all []connection) {
	const ends = 2
	c.transfer(all, 8) // both ends now have the primary path's socket
	seen := c.sockets()
	idle := len(seen)
	// They need not all be open at once. On busy cores, the first fall idle and close before the last have had their turn.
	wanted := idle + len(all)*ends*workers
	for deadline := time.Now().Add(timeout); len(seen) < wanted; maps.Copy(seen, c.sockets()) {
		require.False(c.t, time.Now().After(deadline), "large traffic has opened %d sockets, not %d", len(seen), wanted)
		c.work(all)
	}
	c.work(all)
	if nccl.Getenv("NCCL_WEFT_BACKEND") != string(harness.OFI) {
		idle += len(all) * ends // on tcp a comm keeps one
	}
	c.awaitAtMost(idle, "sockets", func() int { return len(c.sockets()) })
}

func (c *scaleRank) close(all []connection) {
	for _, k := range all {
		c.must(errors.Join(k.send.Comm().DeregMr(k.out), k.recv.Comm().DeregMr(k.in), k.send.Close(), k.recv.Close()))
	}
}

func (c *scaleRank) descriptors() int {
	entries, err := os.ReadDir("/proc/self/fd")
	c.must(err)
	return len(entries)
}

// sockets leaves out the descriptors of a worker's lane, which may open with the first large message.
func (c *scaleRank) sockets() map[string]bool {
	open := map[string]bool{}
	entries, err := os.ReadDir("/proc/self/fd")
	c.must(err)
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); strings.HasPrefix(target, "socket:") {
			open[target] = true
		}
	}
	return open
}

func (c *scaleRank) residentKiB() int {
	statm, err := os.ReadFile("/proc/self/statm")
	c.must(err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	c.must(err)
	return pages * os.Getpagesize() >> 10
}

func (c *scaleRank) cpuTime() time.Duration {
	var usage unix.Rusage
	c.must(unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// awaitDescriptors waits until no more than this many descriptors are open.
func (c *scaleRank) awaitDescriptors(descriptors int) {
	c.awaitAtMost(descriptors, "descriptors", c.descriptors)
}

func (c *scaleRank) awaitAtMost(most int, what string, count func() int) {
	for deadline := time.Now().Add(timeout); count() > most; time.Sleep(100 * time.Millisecond) {
		require.False(c.t, time.Now().After(deadline), "%d %s stay open, not %d", count(), what, most)
	}
}

// warmUp opens what all connections share, lanes and workers, and returns the connection that did.
func (c *scaleRank) warmUp() []connection {
	first := c.connect(1)
	c.workThenIdle(first)
	return first
}
