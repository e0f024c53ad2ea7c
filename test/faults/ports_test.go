package faults

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/netns"
)

func TestPortRangeBoundsEveryListener(t *testing.T) {
	alpha, beta := twoHosts(t)
	for _, node := range []*netns.Host{alpha, beta} {
		node.Drop("tcp flags & (syn|ack) == syn tcp dport != 20000-20003")
	}
	// Two ports for each process, as the manual promises.
	env := []string{"NCCL_WEFT_PORT_RANGE=20000-20003", withWorkers}
	ranks := []*rank{startOn(t, alpha, env...), startOn(t, beta, env...), startOn(t, beta, env...)}
	for i, r := range ranks {
		exchange(t, ranks[(i+1)%len(ranks)], r)
	}
	for _, r := range ranks {
		listeners := r.usage().Listeners
		assert.Len(t, listeners, 2)
		for _, listener := range listeners {
			assert.Contains(t, []uint16{20000, 20001, 20002, 20003}, listener.Port())
		}
	}
}

func TestPortRangeUsedUp(t *testing.T) {
	for name, ports := range map[string]string{"no port left": "20000-20001", "one port left": "20000-20002"} {
		t.Run(name, func(t *testing.T) {
			node := netns.New(t, "node")
			sender := startOn(t, node)
			exchange(t, sender, startOn(t, node, "NCCL_WEFT_PORT_RANGE="+ports))

			late := startOn(t, node, "NCCL_WEFT_PORT_RANGE="+ports)
			recv, err := late.tryListen(0)
			if err == nil {
				send := sender.dial(0, recv.handle)
				require.True(t, poll(promptly, send.complete, recv.complete))
				require.Error(t, send.complete.err)
				sender.warnedOnce("NCCL_WEFT_PORT_RANGE")
				err = recv.complete.err
			}
			require.ErrorIs(t, err, nccl.InvalidUsage)
			late.warnedOnce("NCCL_WEFT_PORT_RANGE", ports, "in use")
		})
	}
}

func TestF12StrangersOnEveryListeningPort(t *testing.T) {
	receiver := start(t, withWorkers)
	oldSend, oldRecv := warmUp(t, start(t, withWorkers), receiver)
	sender, recv := start(t, withWorkers), receiver.listen(0)

	before := receiver.usage()
	require.Len(t, before.Listeners, 2)
	var strangers []net.Conn
	for _, listener := range before.Listeners {
		visit := func(greeting string) net.Conn {
			conn, err := net.Dial("tcp", listener.String())
			require.NoError(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			_, err = conn.Write([]byte(greeting))
			require.NoError(t, err)
			return conn
		}
		for _, greeting := range []string{"", "abc", "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: health-check\r\n\r\n"} {
			require.NoError(t, visit(greeting).Close())
			strangers = append(strangers, visit(greeting))
		}
	}

	began := time.Now()
	send := sender.dial(0, recv.handle)
	require.NoError(t, tryExchange(t, send, recv))
	assert.Less(t, time.Since(began), promptly)
	require.NoError(t, tryExchange(t, oldSend, oldRecv))
	receiver.isIdle()

	send.close()
	recv.close()
	for _, stranger := range strangers {
		require.NoError(t, stranger.Close())
	}
	receiver.holdsAtMost(before.Descriptors)
}

func TestF20FirewallDropsTheDataPorts(t *testing.T) {
	alpha, beta := twoHosts(t)
	const timeout = "NCCL_WEFT_CONNECT_TIMEOUT=1"
	sender, receiver := startOn(t, alpha, timeout), startOn(t, beta, timeout)
	recv := receiver.listen(0)
	control := recv.decodedHandle().Control
	beta.Drop(fmt.Sprintf("tcp dport != %d", control.Port()))

	failWithin(t, time.Second+promptly, nccl.RemoteError, sender.dial(0, recv.handle).complete, recv.complete)
	var dataPorts []string
	for _, listener := range receiver.usage().Listeners {
		if listener != control {
			dataPorts = append(dataPorts, listener.String())
		}
	}
	for _, r := range []*rank{sender, receiver} {
		named := regexp.MustCompile(`10\.0\.0\.2:\d+`).FindAllString(r.warnedOnce("NCCL_WEFT_PORT_RANGE"), -1)
		assert.True(t, slices.ContainsFunc(named, func(at string) bool { return slices.Contains(dataPorts, at) }),
			"the warning names %v, not one of %v", named, dataPorts)
	}
}

func TestFirewallDropsTheControlPort(t *testing.T) {
	alpha, beta := twoHosts(t)
	beta.Drop("meta l4proto tcp")
	sender, recv := startOn(t, alpha, "NCCL_WEFT_CONNECT_TIMEOUT=500ms"), startOn(t, beta).listen(0)

	failWithin(t, promptly, nccl.RemoteError, sender.dial(0, recv.handle).complete)
	sender.warnedOnce(recv.decodedHandle().Control.String(), "NCCL_WEFT_PORT_RANGE")
}
