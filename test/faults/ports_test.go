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
	"weft/test/internal/harness"
)

func TestPortRangeBoundsEveryListener(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 1)
	for _, node := range []*harness.Host{alpha, beta} {
		node.Drop("tcp flags & (syn|ack) == syn tcp dport != 20000-20003")
	}
	// Two ports for each process, as the manual promises.
	env := []string{"NCCL_WEFT_PORT_RANGE=20000-20003", withWorkers}
	ranks := []*harness.Rank{startOn(t, alpha, env...), startOn(t, beta, env...), startOn(t, beta, env...)}
	for i, r := range ranks {
		exchange(t, ranks[(i+1)%len(ranks)], r)
	}
	for _, r := range ranks {
		listeners := r.Usage().Listeners
		assert.Len(t, listeners, 2)
		for _, listener := range listeners {
			assert.Contains(t, []uint16{20000, 20001, 20002, 20003}, listener.Port())
		}
	}
}

func TestPortRangeUsedUp(t *testing.T) {
	t.Parallel()
	for name, ports := range map[string]string{"no port left": "20000-20001", "one port left": "20000-20002"} {
		t.Run(name, func(t *testing.T) {
			node := harness.NewHost(t, "node")
			sender := startOn(t, node)
			exchange(t, sender, startOn(t, node, "NCCL_WEFT_PORT_RANGE="+ports))

			late := startOn(t, node, "NCCL_WEFT_PORT_RANGE="+ports)
			recv, err := late.TryListen(0)
			if err == nil {
				send := sender.Dial(0, recv.Handle)
				require.True(t, harness.Poll(promptly, send.Setup, recv.Setup))
				require.Error(t, send.Setup.Err)
				sender.WarnedOnce("NCCL_WEFT_PORT_RANGE")
				err = recv.Setup.Err
			}
			require.ErrorIs(t, err, nccl.InvalidUsage)
			late.WarnedOnce("NCCL_WEFT_PORT_RANGE", ports, "in use")
		})
	}
}

func TestStrangersOnEveryListeningPortDisturbNothing(t *testing.T) {
	t.Parallel()
	receiver := start(t, withWorkers)
	oldSend, oldRecv := warmUp(t, start(t, withWorkers), receiver)
	sender, recv := start(t, withWorkers), receiver.Listen(0)

	before := receiver.Usage()
	require.Len(t, before.Listeners, 2)
	var strangers []net.Conn
	for _, listener := range before.Listeners {
		dial := func(text string) net.Conn {
			conn, err := net.Dial("tcp", listener.String())
			require.NoError(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			_, err = conn.Write([]byte(text))
			require.NoError(t, err)
			return conn
		}
		for _, text := range []string{"", "abc", "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: health-check\r\n\r\n"} {
			require.NoError(t, dial(text).Close())
			strangers = append(strangers, dial(text))
		}
	}

	began := time.Now()
	send := sender.Dial(0, recv.Handle)
	require.NoError(t, tryExchange(t, send, recv))
	assert.Less(t, time.Since(began), promptly)
	require.NoError(t, tryExchange(t, oldSend, oldRecv))
	assertIdle(t, receiver)

	send.Close()
	recv.Close()
	for _, stranger := range strangers {
		require.NoError(t, stranger.Close())
	}
	holdsAtMost(t, receiver, before.Descriptors)
}

func TestFirewallDropsTheDataPorts(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 1)
	const timeout = "NCCL_WEFT_CONNECT_TIMEOUT=1"
	sender, receiver := startOn(t, alpha, timeout), startOn(t, beta, timeout)
	recv := receiver.Listen(0)
	control := decodeHandle(t, recv).Control
	beta.Drop(fmt.Sprintf("tcp dport != %d", control.Port()))

	harness.FailWithin(t, time.Second+promptly, nccl.RemoteError, sender.Dial(0, recv.Handle).Setup, recv.Setup)
	var dataPorts []string
	// Either end may be the one to dial.
	for _, listener := range slices.Concat(sender.Usage().Listeners, receiver.Usage().Listeners) {
		if listener != control {
			dataPorts = append(dataPorts, listener.String())
		}
	}
	for _, r := range []*harness.Rank{sender, receiver} {
		named := regexp.MustCompile(`10\.0\.0\.\d:\d+`).FindAllString(r.WarnedOnce("NCCL_WEFT_PORT_RANGE"), -1)
		assert.True(t, slices.ContainsFunc(named, func(at string) bool { return slices.Contains(dataPorts, at) }),
			"the warning names %v, not one of %v", named, dataPorts)
	}
}

func TestFirewallDropsTheControlPort(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 1)
	beta.Drop("meta l4proto tcp")
	sender, recv := startOn(t, alpha, "NCCL_WEFT_CONNECT_TIMEOUT=500ms"), startOn(t, beta).Listen(0)

	harness.FailWithin(t, promptly, nccl.RemoteError, sender.Dial(0, recv.Handle).Setup)
	sender.WarnedOnce(decodeHandle(t, recv).Control.String(), "NCCL_WEFT_PORT_RANGE")
}
