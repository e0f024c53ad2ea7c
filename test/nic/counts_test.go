package nic

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

// steps is how many messages NCCL keeps in flight on a comm.
const steps = 8

// localComm has both ends in this process, on the first two devices.
type localComm struct {
	t        *testing.T
	send     *nccl.SendComm
	receive  *nccl.RecvComm
	from, to nccl.Buffer
}

// runWithPlugin runs body on the host. The parent finds the library, which takes a while.
func runWithPlugin(t *testing.T, host *softnic.Host, settings []string, body func(*nccl.Net)) {
	t.Helper()
	const variable = "LIBRARY_UNDER_TEST"
	if !harness.IsIsolated() {
		settings = append(settings, variable+"="+harness.Library(t))
	}
	host.Run(t, settings, func() {
		library, err := nccl.Open(os.Getenv(variable), nccl.NewestFirst)
		require.NoError(t, err)
		net, err := library.Init(nccl.Config{})
		require.NoError(t, err)
		body(net)
	})
}

func connectHere(t *testing.T, net *nccl.Net, kind nccl.PointerType, from, to []byte) *localComm {
	t.Helper()
	c, handle := &localComm{t: t, from: nccl.Buffer{Data: from}, to: nccl.Buffer{Data: to}}, nccl.NewHandle()
	defer handle.Free()
	listener, err := net.Listen(1, handle)
	require.NoError(t, err)
	harness.Await(t, harness.Timeout, "a connection", func() bool {
		if c.send == nil {
			c.send, err = net.Connect(0, handle)
		}
		if c.receive == nil && err == nil {
			c.receive, err = listener.Accept()
		}
		require.NoError(t, err)
		return c.send != nil && c.receive != nil
	})
	require.NoError(t, listener.Close())
	c.from.Region, err = c.send.RegMr(from, kind)
	require.NoError(t, err)
	c.to.Region, err = c.receive.RegMr(to, kind)
	require.NoError(t, err)
	return c
}

func hostMemory(t *testing.T, size int) []byte {
	t.Helper()
	memory, err := nccl.Alloc(size)
	require.NoError(t, err)
	return memory.Bytes()
}

func cut(b nccl.Buffer, size int) nccl.Buffer {
	b.Data = b.Data[:size]
	return b
}

func (c *localComm) posted(request nccl.Request, err error) nccl.Request {
	require.NoError(c.t, err)
	require.True(c.t, request.Posted())
	return request
}

func (c *localComm) isDone(request nccl.Request) bool {
	done, err := request.Test(nil)
	require.NoError(c.t, err)
	return done
}

func (c *localComm) await(requests ...nccl.Request) {
	for deadline := time.Now().Add(harness.Timeout); len(requests) > 0; requests = slices.DeleteFunc(requests, c.isDone) {
		require.True(c.t, time.Now().Before(deadline), "%d requests hang", len(requests))
	}
}

// postReceives also sends their grants.
func (c *localComm) postReceives(count, size int) (requests []nccl.Request) {
	for range count {
		requests = append(requests, c.posted(c.receive.Irecv(cut(c.to, size))))
	}
	require.False(c.t, c.isDone(requests[0]))
	return requests
}

func (c *localComm) postSends(count, size int) (requests []nccl.Request) {
	for range count {
		requests = append(requests, c.posted(c.send.Isend(cut(c.from, size))))
	}
	return requests
}

func (c *localComm) exchange(count, size int) {
	receives := c.postReceives(count, size)
	c.await(append(c.postSends(count, size), receives...)...)
}

// count returns what the NICs did, less the most that the plugin's timers can have added:
// every 125 ms a late acknowledgement, or a probe and its answer.
func count(fabric *softnic.Fabric, work func()) softnic.Counters {
	before, start := fabric.Counters(), time.Now()
	work()
	counted, ticks := fabric.Counters().Since(before), int(time.Since(start)/(125*time.Millisecond))+1
	counted.Doorbells -= 3 * ticks
	counted.Completions -= 3 * ticks
	return counted
}

// NCCL's own transport takes 2 doorbells and 2 completions for each message.
func TestDoorbellsAndCompletionsOfAMessage(t *testing.T) {
	const messages = 1024
	for name, spec := range map[string]softnic.HostSpec{
		"mlx5": softnic.Server(softnic.MLX5, 2), "irdma": softnic.Server(softnic.IRDMA, 2), "no GPU": softnic.WithoutGPUs(softnic.BnxtRE, 2),
	} {
		t.Run(name, func(t *testing.T) {
			fabric := softnic.New(t, spec)
			fabric.Set(softnic.TakeNoTime)
			runWithPlugin(t, fabric.Hosts[0], nil, func(net *nccl.Net) {
				const largest = 8 << 20
				c := connectHere(t, net, nccl.PointerHost, hostMemory(t, largest), hostMemory(t, largest))
				for _, size := range []int{8, 128 << 10, 1 << 20, largest} {
					run := func(atOnce int) softnic.Counters {
						c.exchange(atOnce, size)
						return count(fabric, func() {
							for range messages / atOnce {
								c.exchange(atOnce, size)
							}
						})
					}
					lone, loaded := run(1), run(steps)
					// As NCCL's, a send queue needs a completion now and then.
					assert.LessOrEqual(t, lone.Doorbells, 2*messages, "%d B", size)
					assert.LessOrEqual(t, lone.Completions, 3*messages+messages/64, "%d B", size)
					assert.Less(t, loaded.Doorbells, 2*messages, "%d B", size)
					assert.Less(t, loaded.Completions, 2*messages, "%d B", size)
				}
			})
		})
	}
}

func TestAMessageTouchesGPUMemoryAsOftenAsNCCLs(t *testing.T) {
	fabric := softnic.New(t, softnic.Server(softnic.MLX5, 2))
	host := fabric.Hosts[0]
	runWithPlugin(t, host, nil, func(net *nccl.Net) {
		const largest = 8 << 20
		from, to := host.GPUs[0].Alloc(largest), host.GPUs[1].Alloc(largest)
		c := connectHere(t, net, nccl.PointerCUDA, from.Memory, to.Memory)
		for turn, size := range []int{8, 4 << 10, 512 << 10, largest} {
			copy(from.Contents, bytes.Repeat([]byte{byte(turn + 1)}, size))
			counted := count(fabric, func() {
				c.exchange(1, size)
				c.await(c.posted(c.receive.Iflush(cut(c.to, size))))
			})
			// The second read is the flush.
			assert.Equal(t, [3]int{2, 1, 1}, [3]int{counted.GPUReads, counted.GPUWrites, counted.GPUFlushes}, "%d B", size)
			assert.True(t, bytes.Equal(from.Contents, to.Contents), "%d B", size)
		}
	})
}
