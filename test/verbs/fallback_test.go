package verbs

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// loadNode loads a copy of the plugin, which is a node of its own, under more settings.
// All copies write to one log.
func loadNode(t *testing.T, settings ...string) *plugin {
	t.Helper()
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		require.NoError(t, nccl.Setenv(name, value))
	}
	return loadFrom(t, harness.CopyLibrary(t, product("weft.so")))
}

func (p *plugin) connectTo(receiver *plugin) link {
	p.t.Helper()
	l, sendErr, recvErr := dial(p.t, p.Net, 0, receiver.Net, 0)
	if err := errors.Join(sendErr, recvErr); err != nil {
		require.NoError(p.t, err, "%q", p.takeWarnings())
	}
	return l
}

// group is one receive of several buffers, and a send for each.
type group struct {
	link
	messages []*message
	receive  nccl.Request
}

func (l link) postGroup(sizes ...int) group {
	l.t.Helper()
	g := group{link: l}
	var buffers []nccl.Buffer
	for tag, size := range sizes {
		m := l.newMessage(size)
		m.source.Tag, m.destination.Tag, m.received = tag, tag, true
		g.messages, buffers = append(g.messages, m), append(buffers, m.destination)
	}
	await(l.t, "room for a group", func() bool {
		var err error
		g.receive, err = l.recv.Irecv(buffers...)
		require.NoError(l.t, err)
		return g.receive.Posted()
	})
	return g
}

// deliver sends the last tag first, and requires that all arrive intact.
func (g group) deliver() {
	g.t.Helper()
	var received bool
	await(g.t, "a group", func() bool {
		var sendErr, recvErr error
		sent := true
		for i := range g.messages {
			m := g.messages[len(g.messages)-1-i]
			g.advance(m, &sendErr, &recvErr)
			sent = sent && m.sent
		}
		if !received {
			received, recvErr = g.receive.Test(nil)
		}
		require.NoError(g.t, errors.Join(sendErr, recvErr))
		return sent && received
	})
	g.link.deliver(g.messages...)
}

var groupSizes = []int{8, 100_000, 3000, 40_000}

func TestAHostWithBrokenRDMAJoinsOverTCP(t *testing.T) {
	// This value forces LL128 on, which a host that only ever has TCP would take out.
	process{double: "nothing", env: []string{"NCCL_PROTO=^LL", "NCCL_WEFT_GDR=on"}}.run(t, func() {
		sound, printed := load(t), captureStderr(t)
		sound.loggedOnce("back end ib,", "TCP as a last resort on lo")
		joins := func(cause ...string) {
			broken := loadNode(t)
			sound.warnedOnce(append(cause, "has RDMA hardware but uses TCP")...)
			assert.Equal(t, []string{"lo"}, broken.names())
			assert.Equal(t, sound.devices()[0].MaxRecvs, broken.devices()[0].MaxRecvs)
			for _, l := range []link{sound.connectTo(broken), broken.connectTo(sound)} {
				l.postGroup(groupSizes...).deliver()
			}
			sound.warnedOnce("route lo -> rxe0a", "ib/RoCE", "Using lo -> lo instead. Speed: TCP")
		}
		setDouble(t, "no-library")
		joins("cannot load libibverbs.so.1", "libibverbs1")
		assert.Regexp(t, "^weft: fell back to TCP, which is much slower: .*cannot load libibverbs.so.1.*\n", printed())

		setDouble(t, "nothing")
		overlay(t, "/sys/class/infiniband/rxe0a/ports/1/state", "1: DOWN")
		overlay(t, "/sys/class/infiniband/rxe0b/ports/1/state", "1: DOWN")
		joins("the port is DOWN")
		sound.warnedOnce("route rxe0a -> lo", "Using lo -> lo instead. Speed: TCP") // the two are one host
	})
}

func TestAHostWithoutDevicesJoinsButTakesNoGPUMemory(t *testing.T) {
	process{env: []string{"NCCL_WEFT_GDR=on", "NCCL_WEFT_OUTAGE_TIMEOUT=600"}}.run(t, func() { // the error must not wait for it
		sound := load(t)
		hide(t, "/sys/class/infiniband")
		plain := loadNode(t)
		for _, sends := range []bool{true, false} {
			l := sound.connectTo(plain)
			comm := &l.send.Comm
			if !sends {
				l = plain.connectTo(sound)
				comm = &l.recv.Comm
			}
			l.carry(8, 100_000)
			sound.takeWarnings() // of the detour

			m := l.newMessage(8)
			_, err := newGPUMemory(t, 50_000).register(t, comm, byAccessibleAddress)
			if err == nil {
				sendErr, recvErr := l.try(m)
				err = errors.Join(sendErr, recvErr)
			}
			require.Error(t, err)
			assert.NotEmpty(t, harness.Containing(sound.takeWarnings(), "GPU memory cannot go over TCP", "NCCL_WEFT_GDR=off"))
		}
		sound.expectsWarnings, plain.expectsWarnings = true, true // of the other ends
	})
}

func TestTooLittleLockedMemoryMeansTCP(t *testing.T) {
	withLockLimit("8388608").run(t, func() {
		p := load(t)
		p.warnedOnce("has RDMA hardware but uses TCP", "may lock only 8 MiB", "--ulimit memlock=-1")
		assert.Equal(t, []string{"lo"}, p.names())
	})
}

func TestNamingTheBackEndForbidsTCP(t *testing.T) {
	process{env: []string{"NCCL_WEFT_BACKEND=ib"}}.run(t, func() {
		verbs, tcp := load(t), loadNode(t, "NCCL_WEFT_BACKEND=tcp")
		_, sendErr, recvErr := dial(t, verbs.Net, 0, tcp.Net, 0)
		require.Error(t, sendErr)
		require.Error(t, recvErr)
		assert.Len(t, harness.Containing(verbs.takeWarnings(), "different transports", "has tcp", "ib/RoCE"), 2, "one at each end")
	})
}

// usesRDMA sends a group, and reports whether it crossed a cable.
func (l link) usesRDMA(cable string) bool {
	l.t.Helper()
	before := statistic(l.t, cable, "tx_bytes")
	l.postGroup(groupSizes...).deliver()
	return statistic(l.t, cable, "tx_bytes")-before >= groupSizes[1]
}

func TestRDMAFailsOverToTCPAndComesBack(t *testing.T) {
	// With this limit, to wait out a silence is to hang.
	process{env: []string{"NCCL_IB_HCA=rxe0a", "NCCL_PROTO=^LL", "NCCL_WEFT_OUTAGE_TIMEOUT=600", "NCCL_IB_TIMEOUT=15"}}.run(t, func() {
		p := load(t)
		receiver := loadNode(t, "NCCL_IB_HCA=rxe0b")
		// This one's NIC keeps trying, so it meets only silence.
		silent := loadNode(t, "NCCL_IB_HCA=rxe0a", "NCCL_IB_TIMEOUT=0", "NCCL_WEFT_OUTAGE_TIMEOUT=6")
		receiver.expectsWarnings, silent.expectsWarnings = true, true
		survive := func(fault func() (repair func()), links ...link) (pause time.Duration) {
			var groups []group
			for _, l := range links {
				await(t, "RDMA", func() bool { return l.usesRDMA("rail0a") })
				groups = append(groups, l.postGroup(groupSizes...)) // its grants are for RDMA
			}
			began, repair := time.Now(), fault()
			for _, g := range groups {
				g.deliver()
				require.False(t, g.usesRDMA("rail0a"))
			}
			pause = time.Since(began)
			repair()
			for _, l := range links {
				await(t, "RDMA to come back", func() bool { return l.usesRDMA("rail0a") })
			}
			return pause
		}
		const moved = "Moving its connections to lo -> lo, nothing lost. Speed: TCP"
		l := p.connectTo(receiver)
		survive(p.cutRailZero, l)
		p.warnedOnce("link is down", moved)
		p.warnedOnce("route rxe0a -> rxe0b works again")

		pause := survive(func() func() {
			change(t, dropRoCE, clearRules)
			return func() { shell(t, clearRules) }
		}, l, silent.connectTo(receiver))
		p.warnedOnce("nothing came back", moved)
		assert.GreaterOrEqual(t, pause, 3*time.Second, "a silent route gets half of the outage limit")
	})
}
