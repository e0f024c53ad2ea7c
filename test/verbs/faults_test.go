package verbs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
)

func TestForcedVerbsDeclinesWithTheCause(t *testing.T) {
	for name, c := range map[string]struct {
		hidden, setting string
		noLibrary       bool
		words           []string
	}{
		"no provider":    {hidden: "/etc/libibverbs.d", words: []string{"rxe0a is in sysfs", "no provider", "ibverbs-providers"}},
		"no device node": {hidden: "/dev/infiniband", words: []string{"rxe0a is in sysfs", "/dev/infiniband/uverbs0", "container"}},
		"no library":     {noLibrary: true, words: []string{"cannot load libibverbs.so.1", "libibverbs1"}},
		"interface name": {setting: "NCCL_IB_HCA=rail0a", words: []string{"interface", "rxe0a"}},
	} {
		t.Run(name, func(t *testing.T) {
			if c.noLibrary {
				c.setting = harness.BreakLibraries(t, "libibverbs")
			}
			process{env: append([]string{"NCCL_WEFT_BACKEND=ib"}, strings.Fields(c.setting)...)}.run(t, func() {
				if c.hidden != "" {
					hide(t, c.hidden)
				}
				p := load(t)
				assert.Empty(t, p.Names())
				p.WarnedOnce(c.words...)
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
			inprocess.Await(t, "connect to fail", func() bool {
				_, err = p.Connect(0, handle)
				return err != nil
			})
			p.WarnedOnce("rxe0a", "may lock only 64 KiB", "wants 1 MiB", "Docker", "systemd", "Slurm")
		})
	})
	t.Run("8MiB", func(t *testing.T) {
		limited("8388608").run(t, func() {
			p := load(t)
			l := p.Link()
			memory, err := nccl.Alloc(9 << 20)
			require.NoError(t, err)
			_, err = l.Recv.RegMr(memory.Bytes(), nccl.PointerHost)
			require.Error(t, err)
			p.WarnedOnce("rxe0b", "may lock only 8 MiB", "wants 9 MiB", "--ulimit memlock=-1")
			l.Carry(1 << 20)
		})
	})
}

func TestDifferentSubnetsWithARouteConnect(t *testing.T) {
	process{env: []string{"NCCL_IB_ADDR_RANGE=10.88.0.0/16"}}.run(t, func() {
		change(t, `ip address add 10.88.1.1/24 dev rail0a; ip address add 10.88.2.1/24 dev rail0b
			ip route append 10.88.2.0/24 dev rail0a
			ip route append 10.88.1.0/24 dev rail0b`,
			"ip route flush root 10.88.0.0/16; ip address flush dev rail0a to 10.88.0.0/16; ip address flush dev rail0b to 10.88.0.0/16")
		p := load(t)
		p.LoggedOnce("rxe0b:1 is RoCE", "10.88.2.1")
		p.Link().Carry(64 << 10)
	})
}

func TestIPv6Connects(t *testing.T) {
	process{env: []string{"NCCL_IB_ADDR_FAMILY=AF_INET6"}}.run(t, func() {
		// The kernel fills the GID tables in the background.
		change(t, `ip address add fd00::1/64 dev rail0a; ip address add fd00::2/64 dev rail0b
			for end in a b; do until grep -qs ^fd00 /sys/class/infiniband/rxe0$end/ports/1/gids/?; do sleep 0.1; done; done`,
			"ip address flush dev rail0a to fd00::/16; ip address flush dev rail0b to fd00::/16")
		p := load(t)
		p.ExpectsWarnings = true // of the addresses' removal
		p.LoggedOnce("rxe0b:1 is RoCE", "fd00::2 at index")
		p.Link().Carry(64 << 10)
		assert.Empty(t, p.TakeWarnings())
	})
}
