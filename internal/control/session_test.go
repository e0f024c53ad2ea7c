package control

import (
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/wire"
)

// reset makes both ends of the connection see a reset, as from the network.
func reset(l *link) {
	if socket, err := l.conn.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) {
			nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
			_, _, _ = unix.Syscall(unix.SYS_CONNECT, fd, uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
		})
	}
}

// exchange has each peer say count things, and requires that the other hears each once and in order.
func exchange(t *testing.T, a, b *peer, count int, before func(nth int)) {
	t.Helper()
	for nth := range count + 1 {
		before(nth)
		a.Send(wire.Message{Stall: strconv.Itoa(nth)})
		b.Send(wire.Message{Stall: strconv.Itoa(nth)})
	}
	for _, p := range []*peer{a, b} {
		for nth := range count + 1 {
			require.Equal(t, strconv.Itoa(nth), next(t, p.received))
		}
		assert.Empty(t, p.lost)
	}
}

func TestTwoConnectionsDeliverEachMessageOnce(t *testing.T) {
	t.Parallel()
	caller, called := converse(t)
	exchange(t, caller, called, 1000, func(int) {})
	exchange(t, caller, called, 1, func(int) {})
}

func TestAcknowledgedMessagesAreFreed(t *testing.T) {
	t.Parallel()
	caller, _ := converse(t)
	for range 1000 {
		caller.Send(wire.Message{Ping: true})
	}
	require.Eventually(t, func() (few bool) {
		caller.eachLink(func(l *link) { few = len(l.session.unacked) <= ackEvery })
		return few
	}, hang, time.Millisecond)
}

func TestResetIsDialedAgainAndLosesNothing(t *testing.T) {
	t.Parallel()
	caller, called := converse(t)
	for _, struck := range []*peer{caller, called, caller, called} {
		exchange(t, caller, called, 400, func(nth int) {
			if nth == 200 {
				struck.eachLink(reset)
			}
		})
		caller.awaitLinks(t)
	}
	time.Sleep(2 * redialGrace)
	exchange(t, caller, called, 1, func(int) {})
}

func TestResetDuringTheHelloIsDialedAgain(t *testing.T) {
	t.Parallel()
	caller, called := newPeer(t, "caller"), newPeer(t, "called")
	firewall, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer firewall.Close()
	handle := called.handle(t)
	handle.Control = addressOf(firewall.Addr())
	caller.callLocked(t, handle)

	conn, err := firewall.AcceptTCP()
	require.NoError(t, err)
	_, err = readHello(conn)
	require.NoError(t, err)
	require.NoError(t, conn.SetLinger(0))
	require.NoError(t, conn.Close())

	called.Conversation = next(t, called.answered)
	exchange(t, caller, called, 1, func(int) {})
}

func TestAPeerThatIsGoneIsLost(t *testing.T) {
	// A process that dies with input unread resets its connections.
	killed := func(p *peer) {
		p.node.ports.close()
		p.node.mu.Lock()
		defer p.node.mu.Unlock()
		for _, s := range p.node.sessions {
			for _, l := range s.links {
				reset(l)
			}
			s.retireLocked()
		}
	}
	for fate, end := range map[string]func(*peer){"exits": func(p *peer) { p.node.Close() }, "is killed": killed} {
		for _, who := range []string{"caller", "called"} {
			t.Run(who+" "+fate, func(t *testing.T) {
				t.Parallel()
				victim, survivor := converse(t)
				if who == "called" {
					victim, survivor = survivor, victim
				}
				end(victim)
				assert.ErrorContains(t, next(t, survivor.lost), "exited or was killed")
			})
		}
	}
}

func TestQueuedMessagesArriveBeforeTheEnd(t *testing.T) {
	t.Parallel()
	caller, called := converse(t)
	for nth := range 1000 {
		caller.Send(wire.Message{Stall: strconv.Itoa(nth)})
	}
	caller.End()
	require.Error(t, next(t, called.lost))
	assert.Len(t, called.received, 1000)
}

func TestACallBackNeedsTheSecretThatWasCalledWith(t *testing.T) {
	t.Parallel()
	caller, called := converse(t)
	var hello wire.Hello
	called.eachLink(func(l *link) { hello = l.session.hello })
	hello.Resumes = true
	greet := func() error {
		conn, err := called.node.connect(t.Context(), route{to: caller.handle(t).Control}, hang)
		require.NoError(t, err)
		defer abort(conn)
		_, err = called.node.greet(t.Context(), conn, hello)
		return err
	}
	require.NoError(t, greet())
	hello.Secret[0]++
	require.ErrorIs(t, greet(), ErrGone)
	exchange(t, caller, called, 1, func(int) {})
}

func TestAnAddressThatRefusesDoesNotFailTheOthers(t *testing.T) {
	t.Parallel()
	caller, called := newPeer(t, "caller"), newPeer(t, "called")
	handle := called.handle(t)
	handle.Control = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.3"), handle.Control.Port())
	caller.callLocked(t, handle)
	called.Conversation = next(t, called.answered)
	exchange(t, caller, called, 1, func(int) {})
}
