package rdma

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot"
	"weft/internal/host/sysroot/systree"
)

func TestNoProviderAndNoNodeAreToldApart(t *testing.T) {
	why := func(layers ...systree.Files) string {
		root := systree.Build(t, append(layers, card.files())...)
		return WhyUnlisted(root, ListDevices(root)[0]).Error()
	}
	verbs := systree.Files{verbsClassDir + "/uverbs0/ibdev": "mlx5_9\n", verbsClassDir + "/uverbs3/ibdev": "mlx5_0\n"}

	noProvider := why(verbs, systree.Files{nodeDir + "/uverbs3": ""})
	assert.Contains(t, noProvider, "no provider library for the mlx5 driver")
	assert.Contains(t, noProvider, "ibverbs-providers")
	assert.NotContains(t, noProvider, nodeDir)

	noNode := why(verbs, systree.Files{nodeDir + "/uverbs0": ""})
	assert.Contains(t, noNode, "/dev/infiniband/uverbs3 is missing. Pass the device into the container")
	assert.NotContains(t, noNode, "provider")

	assert.Contains(t, why(), "there is no /dev/infiniband")
	assert.Contains(t, why(systree.Files{nodeDir + "/rdma_cm": ""}), "modprobe ib_uverbs")
}

func process(t *testing.T, limit, capabilities, users string) sysroot.Root {
	t.Helper()
	return systree.Build(t, systree.Files{
		"/proc/self/limits":  "Max open files  1024  4096  files\nMax locked memory  " + limit + "  unlimited  bytes\n",
		"/proc/self/status":  "VmPin:\t      16 kB\nCapEff:\t" + capabilities + "\n",
		"/proc/self/uid_map": "         0          0 " + users + "\n",
	})
}

func TestTheLockedMemoryLimitIsExplained(t *testing.T) {
	for limit, words := range map[string]string{"65536": "only 64 KiB", "8388608": "only 8 MiB"} {
		err := ExplainLockedMemory(process(t, limit, "0", "4294967295"), fmt.Errorf("register: %w", unix.ENOMEM), 24<<20)
		require.ErrorIs(t, err, unix.ENOMEM)
		for _, word := range []string{words, "16 KiB pinned", "wants 24 MiB", "--ulimit memlock=-1", "LimitMEMLOCK=infinity", "slurm.conf"} {
			require.ErrorContains(t, err, word)
		}
	}
	require.ErrorContains(t, ExplainLockedMemory(process(t, "0", "0", "4294967295"), unix.EPERM, 1), "only 0 bytes")
	require.ErrorContains(t, ExplainLockedMemory(process(t, "65536", "1ffffffffff", "1"), unix.ENOMEM, 1<<20), "only 64 KiB",
		"the root of a user namespace is not exempt")
}

func TestTheLimitIsNotBlamedWhereItCannotBeTheCause(t *testing.T) {
	for _, root := range []sysroot.Root{
		process(t, "unlimited", "0", "4294967295"), process(t, "68719476736", "0", "4294967295"), process(t, "65536", "4000", "4294967295"),
	} {
		assert.Equal(t, unix.ENOMEM, ExplainLockedMemory(root, unix.ENOMEM, 1<<30))
	}
	assert.Equal(t, unix.EFAULT, ExplainLockedMemory(process(t, "65536", "0", "4294967295"), unix.EFAULT, 1<<30))
}

func TestTheLiveLimitIsTheKernels(t *testing.T) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	assert.Equal(t, limit.Cur, ReadLockedMemory(sysroot.Live).Limit)
}
