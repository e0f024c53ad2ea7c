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

func TestForcedVerbsDeclinesWithTheCause(t *testing.T) {
	for name, c := range map[string]struct {
		hidden, setting string
		words           []string
	}{
		"no provider":    {hidden: "/etc/libibverbs.d", words: []string{"rxe0a is in sysfs", "no provider", "ibverbs-providers"}},
		"no device node": {hidden: "/dev/infiniband", words: []string{"rxe0a is in sysfs", "/dev/infiniband/uverbs0", "container"}},
		"interface name": {setting: "NCCL_IB_HCA=rail0a", words: []string{"interface", "rxe0a"}},
		"disabled":       {setting: "NCCL_IB_DISABLE=1", words: []string{"NCCL_IB_DISABLE turns verbs off"}},
	} {
		t.Run(name, func(t *testing.T) {
			process{env: append([]string{"NCCL_WEFT_BACKEND=ib"}, strings.Fields(c.setting)...)}.run(t, func() {
				if c.hidden != "" {
					hide(t, c.hidden)
				}
				p := load(t)
				assert.Empty(t, p.names())
				p.warnedOnce(c.words...)
			})
		})
	}
}

func withLockLimit(bytes string, env ...string) process {
	return process{env: env, wrapper: []string{"setpriv", "--bounding-set", "-ipc_lock", "prlimit", "--memlock=" + bytes}}
}

func TestLockedMemoryLimit(t *testing.T) {
	limited := func(bytes string) process {
		return withLockLimit(bytes, "NCCL_WEFT_BACKEND=ib", "NCCL_WEFT_CONNECT_TIMEOUT=600") // the error must not wait for it
	}
	t.Run("64KiB", func(t *testing.T) {
		limited("65536").run(t, func() {
			p, handle := load(t), nccl.NewHandle()
			_, err := p.Listen(1, handle)
			require.NoError(t, err)
			await(t, "connect to fail", func() bool {
				_, err = p.Connect(0, handle)
				return err != nil
			})
			p.warnedOnce("rxe0a", "may lock only 64 KiB", "wants 1 MiB", "Docker", "systemd", "Slurm")
		})
	})
	t.Run("8MiB", func(t *testing.T) {
		limited("8388608").run(t, func() {
			p := load(t)
			l := p.connect()
			memory, err := nccl.Alloc(9 << 20)
			require.NoError(t, err)
			_, err = l.recv.RegMr(memory.Bytes(), nccl.PointerHost)
			require.Error(t, err)
			p.warnedOnce("rxe0b", "may lock only 8 MiB", "wants 9 MiB", "--ulimit memlock=-1")
			l.carry(1 << 20)
		})
	})
}

const dropRoCE = `nft 'add table inet loss; add chain inet loss in { type filter hook input priority 0; }; add rule inet loss in udp dport 4791 drop'`

func dropPackets(t *testing.T) { change(t, dropRoCE, "nft delete table inet loss") }

func TestNeverReachedAndLostReadDifferently(t *testing.T) {
	process{env: []string{"NCCL_IB_HCA=rxe0,rxe1b", "NCCL_IB_TIMEOUT=15", "NCCL_IB_MQP_RETRY_CNT=1", noFailover}}.run(t, func() {
		p := load(t)
		neverReached := func(device int, words ...string) {
			_, sendErr, recvErr := dial(t, p.Net, 0, p.Net, device)
			require.Error(t, sendErr)
			require.Error(t, recvErr)
			warnings := p.takeWarnings()
			assert.Len(t, warnings, 2, "one at each end")
			assert.Equal(t, warnings, harness.Containing(warnings, append(words, "never reached", "10.77.0.1")...))
		}
		neverReached(2, "10.77.1.2", "nothing answers")

		l := p.connect()
		l.carry(64 << 10)
		var messages []*message
		for range 16 {
			m := l.newMessage(64 << 10)
			m.receiving, _ = l.recv.Irecv(m.destination) // try posts it if this did not
			messages = append(messages, m)
		}
		time.Sleep(200 * time.Millisecond) // for the grants, so that many writes are flushed
		dropPackets(t)
		sendErr, recvErr := l.try(messages...)
		require.Error(t, sendErr)
		require.Error(t, recvErr)
		warnings := p.takeWarnings()
		assert.Len(t, warnings, 2, "one at each end, and none for the flushes")
		assert.Equal(t, warnings, harness.Containing(warnings, "was working", "lost at", "status 12", "the local port is ACTIVE", "NCCL_IB_TIMEOUT"))
		assert.Empty(t, harness.Containing(warnings, "never reached"))

		neverReached(1, "10.77.0.2", "status 12", "NCCL_CROSS_NIC=0")
	})
}

func TestDifferentSubnetsWithARouteConnect(t *testing.T) {
	process{env: []string{"NCCL_IB_ADDR_RANGE=10.88.0.0/16"}}.run(t, func() {
		change(t, `ip address add 10.88.1.1/24 dev rail0a; ip address add 10.88.2.1/24 dev rail0b
			ip route append 10.88.2.0/24 dev rail0a
			ip route append 10.88.1.0/24 dev rail0b`,
			"ip route flush root 10.88.0.0/16; ip address flush dev rail0a to 10.88.0.0/16; ip address flush dev rail0b to 10.88.0.0/16")
		p := load(t)
		p.loggedOnce("rxe0b:1 is RoCE", "10.88.2.1")
		p.connect().carry(64 << 10)
	})
}

func TestPortEvents(t *testing.T) {
	process{env: []string{"NCCL_IB_TIMEOUT=18", noFailover}}.run(t, func() {
		p := load(t)
		l := p.connect()
		m := l.newMessage(64 << 10)
		l.carry(8)

		// The link goes down under a transfer for two seconds.
		var sendErr, recvErr error
		m.receiving, recvErr = l.recv.Irecv(m.destination)
		time.Sleep(200 * time.Millisecond)
		change(t, "ip link set rail0b down", "ip link set rail0b up")
		l.advance(m, &sendErr, &recvErr)
		require.NoError(t, errors.Join(sendErr, recvErr))
		time.Sleep(2 * time.Second)
		p.warnedOnce("rxe0a:1: the port went DOWN", "rail0a")
		p.warnedOnce("rxe0b:1: the port went DOWN", "rail0b")
		shell(t, "ip link set rail0b up")
		p.warnedOnce("rxe0a:1: the port is ACTIVE again")
		p.warnedOnce("rxe0b:1: the port is ACTIVE again")
		shell(t, "ip link set rail1b down; ip link set rail1b up")
		l.deliver(m)
		assert.Empty(t, p.takeWarnings(), "another port's flap")

		shell(t, `for i in $(seq 100); do echo link set rail0b down; echo link set rail0b up; done | ip -b -`)
		p.warnedOnce("rxe0b:1: the port is flapping", "more times", "is ACTIVE now")
		p.warnedOnce("rxe0a:1: the port is flapping")
		assert.LessOrEqual(t, len(p.takeWarnings()), 4, "a down and an up at each end")
		l.carry(64 << 10)
	})
}

func TestFatalEvents(t *testing.T) {
	process{double: "pair-fatal=rxe0b", env: []string{noFailover}}.run(t, func() {
		p := load(t)
		spared, failing := p.connect(), p.connect()
		fails := func(l link, address string, words ...string) {
			receive, err := l.recv.Irecv(l.newMessage(8).destination)
			require.NoError(t, err)
			change(t, "ip address add "+address+" dev rail0b", "ip address del "+address+" dev rail0b")
			await(t, "the receive to fail", func() bool {
				_, err := receive.Test(nil)
				return err != nil
			})
			p.warnedOnce(words...)
			setDouble(t, "nothing")
		}
		fails(failing, "10.99.0.1/32", "could not place the peer's data", "the local port is ACTIVE")
		spared.carry(64 << 10)
		setDouble(t, "device-fatal=rxe0b")
		fails(spared, "10.99.0.2/32", "fatal error of the whole device", "dmesg")
	})
}
