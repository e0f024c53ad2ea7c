package cluster

// Plain sockets, which show what the kernel joins, and crowd a link.

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/test/cluster/layout"
	"weft/test/internal/harness"
)

// sinkPort is the same on every host, each of which is a namespace of the test's.
const sinkPort = 5001

// The other tests, and the simulation, judge weft by what the layout says of plain sockets.
func TestTheLayoutAgreesWithTheKernel(t *testing.T) {
	onEachCluster(t, func(t *testing.T, c *harness.Cluster) {
		sockets := map[*layout.Host]*harness.Process{}
		for _, h := range c.Hosts {
			sockets[h] = startSockets(t, c.Host(h))
		}
		joined := map[*layout.Host][]bool{}
		for _, from := range c.Hosts {
			var dials []dial
			for _, to := range othersNICs(c.Cluster, from) {
				d := dial{To: to.Address.Addr(), Limit: 500*time.Millisecond + 4*c.RoundTrip}
				works := c.Socket(from, to).Works()
				if works {
					d.Limit = patience
				}
				dials, joined[from] = append(dials, d), append(joined[from], works)
			}
			require.NoError(t, child.Send(sockets[from].Link, dials))
		}
		for _, from := range c.Hosts {
			connected, err := child.Receive[[]bool](t.Context(), sockets[from].Link, 2*patience)
			require.NoError(t, err)
			for i, to := range othersNICs(c.Cluster, from) {
				assert.Equal(t, joined[from][i], connected[i], "whether a socket joins %s to %v", from.Name, to)
			}
		}
	})
}

func othersNICs(c *layout.Cluster, h *layout.Host) (nics []*layout.NIC) {
	for _, other := range c.Hosts {
		for _, n := range other.NICs {
			if !h.Holds(n.Address.Addr()) {
				nics = append(nics, n)
			}
		}
	}
	return nics
}

// prepareCrowd returns a function that fills the queue to the measured receiver until the test ends.
func prepareCrowd(t testing.TB, c *harness.Cluster) (start func()) {
	if c.Crowd == 0 {
		return func() {}
	}
	to := c.Measured().To
	startSockets(t, c.Host(to))
	crowd, dials := startSockets(t, c.AddBeside(to.Chosen, "crowd")), make([]dial, c.Crowd)
	for i := range dials {
		dials[i] = dial{To: to.Chosen.Address.Addr(), Limit: patience, Flood: true}
	}
	return func() {
		require.NoError(t, child.Send(crowd.Link, dials))
		connected, err := child.Receive[[]bool](t.Context(), crowd.Link, 2*patience)
		require.NoError(t, err)
		require.NotContains(t, connected, false)
	}
}

func startSockets(t testing.TB, h *harness.Host) *harness.Process {
	t.Helper()
	p := harness.StartProcess(t, "the sockets of "+h.Name, harness.Timeout, child.Spec{Role: socketsRole, Wrapper: h.Enter()})
	_, err := child.Receive[struct{}](t.Context(), p.Link, harness.Timeout)
	require.NoError(t, err)
	return p
}

type dial struct {
	To    netip.Addr
	Limit time.Duration
	Flood bool
}

// socketsRole discards what is sent to it, and answers each list of dials with whether they connected.
var socketsRole = child.Role{Name: "sockets", Run: func(test child.Link) error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: sinkPort})
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go io.Copy(io.Discard, conn) //nolint:errcheck // it ends with the sender
		}
	}()
	for err = child.Send(test, struct{}{}); err == nil; {
		dials, closed := child.Receive[[]dial](context.Background(), test, 0)
		if closed != nil {
			break
		}
		connected := make([]bool, len(dials))
		var dialing sync.WaitGroup
		for i, d := range dials {
			dialing.Go(func() { connected[i] = d.connect() })
		}
		dialing.Wait()
		err = child.Send(test, connected)
	}
	return err
}}

func (d dial) connect() bool {
	dialer := net.Dialer{Timeout: d.Limit, Control: func(_, _ string, raw syscall.RawConn) error {
		// Reno fills a queue, and any user may ask for it.
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
	}}
	conn, err := dialer.Dial("tcp", netip.AddrPortFrom(d.To, sinkPort).String())
	if err == nil && d.Flood {
		go func() {
			for block := make([]byte, 256<<10); ; {
				if _, err := conn.Write(block); err != nil {
					return
				}
			}
		}()
	}
	return err == nil
}
