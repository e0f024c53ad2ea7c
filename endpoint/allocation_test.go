package endpoint_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint"
	"weft/endpoint/transport/memnet"
	"weft/internal/sys/alloctest"
	"weft/internal/wire"
)

// The engine is simulated, so its lanes' and timers' work counts too.
func TestNoWarmMessageAllocates(t *testing.T) {
	withWorkers := withStandby
	withWorkers.workers = 2
	twoRails, twoStreams := oneRail, streaming
	twoRails.deviceRails, twoStreams.deviceRails = 2, 2
	for name, both := range map[string]shape{
		"sockets": withStandby, "workers": withWorkers, "streams": streaming, "GPU memory": gpuWithStandby, "NIC": offloading,
		"two rails": twoRails, "two rails that stream": twoStreams,
	} {
		for _, size := range []int{0, 8, wire.MaxSmall, 512 << 10} {
			t.Run(fmt.Sprint(name, " ", size), func(t *testing.T) {
				s := &scenario{world: newWorld(1, memnet.Options{NoCopy: true}, both, both), t: t}
				t.Cleanup(func() { require.NoError(t, s.world.close()) })
				s.restart(plan{sizes: []int{size}})
				require.NoError(t, s.connect(s.random, s.settle))
				var err error
				s.exchange(200, s.settle, &err) // which lets the bulk paths come up
				lanes := append(s.a.engine.Steppers(), s.b.engine.Steppers()...)
				step := func() {
					for _, step := range lanes {
						step()
					}
				}
				s.exchange(2000, step, &err)
				assert.Empty(t, alloctest.Places(func() { s.exchange(5000, step, &err) }))
				require.NoError(t, err)
			})
		}
	}
}

// exchange moves count messages one after another, flushes each, and lets time pass.
func (s *scenario) exchange(count int, step func(), failure *error) {
	var sizes [endpoint.MaxGroup]int32
	group := [...]endpoint.Posting{{Buffer: s.inBuffer, Data: s.landing}}
	for ; count > 0 && *failure == nil; count-- {
		in, recvErr := s.receiver.Receive(group[:])
		out, sendErr := s.sender.Send(s.outBuffer, s.sources, 0)
		s.tick()
		for flushed := false; (in != endpoint.NoRequest || out != endpoint.NoRequest) && sendErr == nil && recvErr == nil; step() {
			var done bool
			if in != endpoint.NoRequest {
				if _, done, recvErr = s.receiver.Test(in, &sizes); done && flushed {
					in = endpoint.NoRequest
				} else if done {
					flushed = true
					in, recvErr = s.receiver.Flush(group[:])
				}
			}
			if out != endpoint.NoRequest {
				if _, done, sendErr = s.sender.Test(out); done {
					out = endpoint.NoRequest
				}
			}
		}
		*failure = errors.Join(sendErr, recvErr)
	}
}
