package verbs

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo/topotest"
	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// onBothRails makes four devices, of which 0 and 1 are still the ends of one cable.
var onBothRails = []string{"NCCL_IB_HCA=", "NCCL_WEFT_RAILS=none", "NCCL_WEFT_GDR=on"}

// placeOnPCI gives the process three PCI switches with a GPU each. rxe0a and rxe0b have
// one to themselves, and rxe1a and rxe1b share the third.
func placeOnPCI(t *testing.T, gpu topotest.Function) {
	var layers []systree.Files
	for i, names := range [][]string{{"rxe0a"}, {"rxe0b"}, {"rxe1a", "rxe1b"}} {
		bridges, slot := topotest.Switch(topotest.Bridge, 0x10*(i+1), 3)
		layers = append(layers, bridges, gpu.At(slot(0)))
		for n, name := range names {
			layers = append(layers, topotest.ConnectX.At(slot(1+n), name))
		}
	}
	tree := string(systree.Build(t, layers...))
	// The tree's links are absolute, so each must be led into the tree again.
	relink := func(pattern string) {
		links, err := filepath.Glob(tree + pattern)
		require.NoError(t, err)
		for _, link := range links {
			target, err := os.Readlink(link)
			require.NoError(t, err)
			require.NoError(t, os.Remove(link))
			require.NoError(t, os.Symlink(tree+target, link))
		}
	}
	relink("/sys/bus/pci/devices/*")
	relink("/sys/class/infiniband/*/device")
	shell(t, "cd "+tree+`/sys; for nic in rxe0a rxe0b rxe1a rxe1b; do ln -s /sys/devices/virtual/infiniband/$nic/* class/infiniband/$nic/; done
		for folder in class/infiniband bus/pci/devices; do mount --bind $folder /sys/$folder; done`)
}

// cutRailZero takes the link of devices 0 and 1 away, and returns once weft knows.
func (p *plugin) cutRailZero() (repair func()) {
	const up = `ip link set rail0b up; for end in a b; do until grep -q ACTIVE /sys/class/infiniband/rxe0$end/ports/1/state; do sleep 0.1; done; done`
	p.expectsWarnings = true // of the move, and of the ports' return
	change(p.t, "ip link set rail0b down", up)
	p.warnedOnce("rxe0a:1: the port went DOWN")
	p.warnedOnce("rxe0b:1: the port went DOWN")
	return func() { shell(p.t, up) }
}

// awaitsItsOwnLink requires that a message waits, for the given reason, until rail 0 is back.
func (p *plugin) awaitsItsOwnLink(l link, m *message, reason ...string) {
	repair := p.cutRailZero()
	var sendErr, recvErr error
	await(p.t, "the reason for the wait", func() bool {
		l.advance(m, &sendErr, &recvErr)
		require.NoError(p.t, sendErr)
		require.NoError(p.t, recvErr)
		require.False(p.t, m.received, "a standby has served")
		p.readLog()
		return len(harness.Containing(p.warnings, reason...)) > 0
	})
	repair()
	l.deliver(m)
}

func TestGPUMemoryWaitsForItsOwnLinkWhileLL128CanRun(t *testing.T) {
	process{double: "nothing", env: onBothRails}.run(t, func() {
		placeOnPCI(t, topotest.GPU)
		p := load(t)
		p.loggedOnce("failover on (standbys rxe1a: rxe1b; rxe1b: rxe1a) for receiving GPU memory", "set NCCL_PROTO=^LL128")
		l := p.connect()
		p.awaitsItsOwnLink(l, l.newGPUMessage(50_000, byAccessibleAddress), "Cannot stand in", "too far from the GPU", "set NCCL_PROTO=^LL128")
	})
}

func TestAFarStandbyWritesStrictlyAndIsFlushedUnasked(t *testing.T) {
	process{double: "nothing", env: slices.Concat(onBothRails, []string{"NCCL_PROTO=^LL128", "NCCL_GDR_FLUSH_DISABLE=1"})}.run(t, func() {
		placeOnPCI(t, topotest.GPU)
		p := load(t)
		l := p.connect()
		m := l.newGPUMessage(50_000, byAccessibleAddress)
		p.cutRailZero()
		l.deliver(m)
		calls := takeCalls(t)
		assert.Equal(t, []string{"relaxed=0"}, distinct(calls.whole("rxe1[ab] register .* bytes=50000 writable=1").like(`relaxed=\d`)))
		assert.NotEmpty(t, calls.like("rxe1[ab] read bytes=1 "))
	})
}

func TestAStandbyThatRefusesTheMemoryDoesNotEndTheJob(t *testing.T) {
	process{double: "nothing", env: append(slices.Clone(onBothRails), "NCCL_PROTO=^LL128")}.run(t, func() {
		p := load(t)
		l := p.connect()
		m := l.newGPUMessage(50_000, byAccessibleAddress)
		setDouble(t, "refuse-gpu=rxe1a refuse-gpu=rxe1b")
		p.awaitsItsOwnLink(l, m, "Cannot stand in", "the NIC cannot take this GPU memory")
	})
}

// A veth pair loses both ends at once, so the double fails the sender's port. Its
// first standby is the receiver's own NIC, which reaches itself.
func TestTheReceiverStaysWhenOnlyTheSendersPortFails(t *testing.T) {
	process{double: "port-down=rxe0a", env: onBothRails}.run(t, func() {
		p := load(t)
		l := p.connect()
		m := l.newGPUMessage(50_000, byAccessibleAddress)
		takeCalls(t)
		p.expectsWarnings = true
		change(t, "ip address add 10.99.0.1/32 dev rail0a", "ip address del 10.99.0.1/32 dev rail0a")
		p.warnedOnce("rxe0a:1: the port went DOWN")
		l.deliver(m)
		// Only the first route is sure, as a busy guest may take too long over it.
		assert.Equal(t, "rxe0b rtr", takeCalls(t).like(`\w+ rtr`)[0], "the receiver's end connects first")
	})
}

func TestADeviceWithAFarRailRunsWithoutLL128(t *testing.T) {
	env := slices.Concat(onBothRails, []string{"NCCL_WEFT_RAILS=rxe0a+rxe1a,rxe0b+rxe1b", noFailover})
	process{double: "nothing", env: env}.run(t, func() {
		placeOnPCI(t, topotest.GPU)
		p := load(t)
		p.loggedOnce("set NCCL_PROTO=^LL128")
		l := p.connect()
		m := l.newGPUMessage(50_000, byAccessibleAddress)
		assert.Equal(t, []string{"rxe0b register by=address relaxed=1", "rxe1b register by=address relaxed=0"},
			takeCalls(t).whole("bytes=50000 writable=1").like(`.* relaxed=\d`))
		for deadline, carried := time.Now().Add(timeout), false; !carried; {
			require.True(t, time.Now().Before(deadline), "the second rail carries nothing")
			m.sending, m.receiving, m.sent, m.received = nccl.Request{}, nccl.Request{}, false, false
			l.deliver(m)
			calls := takeCalls(t)
			carried = len(calls.like("rxe1a write-imm")) > 0
			assert.Equal(t, carried, len(calls.like("rxe1b read")) > 0)
		}
	})
}
