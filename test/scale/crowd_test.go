package scale

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/built"
)

const (
	large   = 256 << 10
	workers = 2
	// patience is how long any stage may take before it counts as a hang.
	patience = time.Minute
)

// crowd is the plugin, and two buffers that all of its connections share.
type crowd struct {
	t            testing.TB
	net          *nccl.Net
	source, sink []byte
}

type connection struct {
	handle   *nccl.Handle
	listener *nccl.ListenComm
	send     *nccl.SendComm
	recv     *nccl.RecvComm
	out, in  nccl.Region
}

// newCrowd loads the library as it ships, since the race detector multiplies memory.
func newCrowd(t testing.TB) *crowd { return loadCrowd(t, built.PlainLibrary(t)) }

func loadCrowd(t testing.TB, path string) *crowd {
	require.NoError(t, errors.Join(nccl.Setenv("NCCL_SOCKET_IFNAME", "=lo"), nccl.Setenv("NCCL_WEFT_WORKERS", strconv.Itoa(workers))))
	library, err := nccl.Open(path, nccl.NewestFirst)
	require.NoError(t, err)
	net, err := library.Init(nccl.Config{})
	require.NoError(t, err)
	memory, err := nccl.Alloc(2 * large)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(net.Finalize(), memory.Free())) })
	c := &crowd{t, net, memory.Bytes()[:large], memory.Bytes()[large:]}
	for i := range c.source {
		c.source[i] = byte(i % 251)
	}
	return c
}

func (c *crowd) must(err error) {
	if err != nil {
		require.NoError(c.t, err, "%v", nccl.TakeLog())
	}
}

// advance calls step for each of count things in turn, as NCCL's threads do, until each has said that it is done.
func (c *crowd) advance(count int, step func(i int) (done bool)) {
	done, deadline := make([]bool, count), time.Now().Add(patience)
	for left := count; left > 0; {
		if time.Now().After(deadline) {
			c.t.Fatalf("%d of %d are not done after %v: %v", left, count, patience, nccl.TakeLog())
		}
		for i := range done {
			if !done[i] && step(i) {
				done[i] = true
				left--
			}
		}
	}
}

func (c *crowd) connect(count int) []connection {
	all := make([]connection, count)
	c.advance(count, func(i int) bool {
		var err error
		k := &all[i]
		if k.handle == nil {
			k.handle = nccl.NewHandle()
			k.listener, err = c.net.Listen(0, k.handle)
			c.must(err)
		}
		if k.send == nil {
			k.send, err = c.net.Connect(0, k.handle)
			c.must(err)
		}
		if k.recv == nil {
			k.recv, err = k.listener.Accept()
			c.must(err)
		}
		if k.send == nil || k.recv == nil {
			return false
		}
		k.handle.Free()
		c.must(k.listener.Close())
		k.out, err = k.send.RegMr(c.source, nccl.PointerHost)
		c.must(err)
		k.in, err = k.recv.RegMr(c.sink, nccl.PointerHost)
		c.must(err)
		return true
	})
	return all
}

// transfer moves one message on each connection, all at once.
func (c *crowd) transfer(all []connection, size int) {
	type state struct {
		request nccl.Request
		done    bool
	}
	drive := func(s *state, post func() (nccl.Request, error)) bool {
		var err error
		if !s.request.Posted() {
			s.request, err = post()
		} else if !s.done {
			s.done, err = s.request.Test(nil)
		}
		c.must(err)
		return s.done
	}
	states := make([][2]state, len(all))
	c.advance(len(all), func(i int) bool {
		k := &all[i]
		received := drive(&states[i][0], func() (nccl.Request, error) { return k.recv.Irecv(nccl.Buffer{Data: c.sink[:size], Region: k.in}) })
		sent := drive(&states[i][1], func() (nccl.Request, error) { return k.send.Isend(nccl.Buffer{Data: c.source[:size], Region: k.out}) })
		return received && sent
	})
}

// work gives each connection a large message.
func (c *crowd) work(all []connection) {
	clear(c.sink)
	c.transfer(all, large)
	require.True(c.t, bytes.Equal(c.source, c.sink))
}

// workThenIdle has connections dial their bulk paths and use them, and waits until those have closed again.
// It goes by the count of descriptors, so no other connection may have any.
func (c *crowd) workThenIdle(all []connection) {
	const ends = 2
	idle := c.descriptors()
	opened := idle + len(all)*ends*workers
	for deadline := time.Now().Add(patience); c.descriptors() < opened; c.work(all) {
		require.False(c.t, time.Now().After(deadline), "large traffic leaves %d descriptors open, not %d", c.descriptors(), opened)
	}
	c.work(all)
	c.settle(idle)
}

func (c *crowd) close(all []connection) {
	for _, k := range all {
		c.must(errors.Join(k.send.DeregMr(k.out), k.recv.DeregMr(k.in), k.send.Close(), k.recv.Close()))
	}
}

func (c *crowd) descriptors() int {
	entries, err := os.ReadDir("/proc/self/fd")
	c.must(err)
	return len(entries)
}

func (c *crowd) residentKiB() int {
	statm, err := os.ReadFile("/proc/self/statm")
	c.must(err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	c.must(err)
	return pages * os.Getpagesize() >> 10
}

func (c *crowd) cpuTime() time.Duration {
	var usage unix.Rusage
	c.must(unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// settle waits until no more than this many descriptors are open.
func (c *crowd) settle(descriptors int) {
	for deadline := time.Now().Add(patience); c.descriptors() > descriptors; time.Sleep(100 * time.Millisecond) {
		require.False(c.t, time.Now().After(deadline), "%d descriptors stay open, not %d", c.descriptors(), descriptors)
	}
}

// warmUp opens what all connections share, lanes and workers, and returns the connection that did.
func (c *crowd) warmUp() []connection {
	first := c.connect(1)
	c.workThenIdle(first)
	return first
}
