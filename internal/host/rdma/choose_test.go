package rdma

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/host/sysroot/systree"
)

var four = []nic{
	{"mlx5_0", "0000:10:00.0", "ens1f0np0", 0x10},
	{"mlx5_1", "0000:20:00.0", "ens2f0np0", 0x20},
	{"mlx5_2", "0000:30:00.0", "ens3f0np0", 0x30},
	{"mlx5_10", "0000:40:00.0", "ens4f0np0", 0x40},
}

const allFour = "mlx5_0 mlx5_1 mlx5_2 mlx5_10"

func chooseHCA(t *testing.T, value string, changes ...systree.Files) (Selection, error) {
	t.Helper()
	return choose(t, append([]systree.Files{addressed(four...)}, changes...), "NCCL_IB_HCA="+value)
}

// selects wants no warning, or else one with all the words.
func selects(t *testing.T, value, want string, words ...string) {
	t.Helper()
	selection, err := chooseHCA(t, value)
	require.NoError(t, err, value)
	assert.Equal(t, want, selection.names(), value)
	require.Len(t, selection.Warnings, min(len(words), 1), value)
	for _, word := range words {
		assert.Contains(t, selection.Warnings[0].Error(), config.Show(config.EnvIBHCA, value))
		assert.Contains(t, selection.Warnings[0].Error(), word)
	}
}

func TestAnOpenListSelectsEveryDevice(t *testing.T) {
	selection, err := choose(t, []systree.Files{addressed(four...)})
	require.NoError(t, err)
	assert.Equal(t, allFour, selection.names())
	selects(t, "", allFour)
	selects(t, "mlx5", allFour)
}

func TestANameIsAPrefix(t *testing.T) {
	selects(t, "mlx5_1", "mlx5_1 mlx5_10", "also selects mlx5_10", "NCCL_IB_HCA==mlx5_1")
	selects(t, "mlx5_1:1", "mlx5_1 mlx5_10", "NCCL_IB_HCA==mlx5_1:1")
	selects(t, "mlx5_1,mlx5_10", "mlx5_1 mlx5_10")
}

func TestAnExactNameSelectsOneDevice(t *testing.T) { selects(t, "=mlx5_1:1", "mlx5_1") }

func TestACaretExcludesDevices(t *testing.T) {
	selects(t, "^mlx5_1", "mlx5_0 mlx5_2")
	selects(t, "^=mlx5_1", "mlx5_0 mlx5_2 mlx5_10")
}

func TestARepeatedEqualsSignIsReadAsMeant(t *testing.T) {
	selects(t, "=mlx5_0,=mlx5_1", "mlx5_0 mlx5_1", "NCCL_IB_HCA==mlx5_0,mlx5_1")
}

func TestARepeatedCaretIsReadAsMeant(t *testing.T) {
	selects(t, "^mlx5_0,^mlx5_2", "mlx5_1 mlx5_10", "NCCL_IB_HCA=^mlx5_0,mlx5_2")
}

func TestSpareCommasAreIgnored(t *testing.T) {
	selects(t, "mlx5_0,mlx5_2,", "mlx5_0 mlx5_2")
	selects(t, "mlx5_0,,mlx5_2", "mlx5_0 mlx5_2")
}

func TestSpaceOrCarriageReturnInAList(t *testing.T) {
	selects(t, "mlx5_0, mlx5_2", "mlx5_0 mlx5_2", "the space")
	selects(t, "mlx5_0,mlx5_2\r", "mlx5_0 mlx5_2", "the carriage return")
}

func TestCarriageReturnAfterAPort(t *testing.T) { selects(t, "mlx5_0:1\r", "mlx5_0") }

func TestWhiteSpaceThatHidesEveryDevice(t *testing.T) {
	selects(t, "mlx5_0\r", "mlx5_0", "carriage return")
	selects(t, " mlx5_0", "mlx5_0", "space")
	selects(t, "mlx5_0 mlx5_2", "mlx5_0 mlx5_2", "space")
}

func TestAQuotedListIsReadAsMeant(t *testing.T) {
	selects(t, `"mlx5_0,mlx5_2"`, "mlx5_0 mlx5_2", "quotes")
}

func TestWildcardAutoAndSwappedMarks(t *testing.T) {
	selects(t, "mlx5_*", allFour, "the *")
	selects(t, "auto", allFour, "Unset NCCL_IB_HCA")
	selects(t, "=^mlx5_0", "mlx5_1 mlx5_2 mlx5_10", "NCCL_IB_HCA=^=mlx5_0")
}

func TestPCIOrderNotListOrder(t *testing.T) { selects(t, "mlx5_2,mlx5_0", "mlx5_0 mlx5_2") }

func TestAnEntryMayNameARailAndAPlane(t *testing.T) {
	selects(t, "mlx5_0:1:0:1,mlx5_2", "mlx5_0 mlx5_2")
}

func TestNamesThatMatchNothingAreReported(t *testing.T) {
	_, err := chooseHCA(t, "rdma0,rdma1")
	require.EqualError(t, err, `NCCL_IB_HCA="rdma0,rdma1" matches nothing: there is no device "rdma0"; `+
		`there is no device "rdma1". This host has mlx5_0, mlx5_1, mlx5_2, mlx5_10. Set NCCL_IB_HCA==mlx5_0,mlx5_1`)
	selects(t, "mlx5_0,rdma1", "mlx5_0", `no device "rdma1"`)
	selects(t, "^rdma1", allFour)
}

func TestAnInterfaceNameIsTracedToItsDevice(t *testing.T) {
	_, err := chooseHCA(t, "ens1f0np0")
	require.ErrorContains(t, err, "ens1f0np0 is a network interface; its device is mlx5_0")
	selects(t, "^ens1f0np0", allFour, "its device is mlx5_0")
}

func TestAListedPortIsNotActive(t *testing.T) {
	for state, words := range map[string]string{"1: DOWN": "DOWN. Check that ens3f0np0 is up", "2: INIT": "INIT: it has a link, but no subnet manager"} {
		inactive := four[2].with(systree.Files{"ports/1/state": state})
		selection, err := chooseHCA(t, "mlx5_0,mlx5_2", inactive)
		require.NoError(t, err)
		assert.Equal(t, "mlx5_0", selection.names())
		require.Len(t, selection.Warnings, 1)
		assert.Contains(t, selection.Warnings[0].Error(), "mlx5_2:1: left out: the port is "+words)

		selection, err = chooseHCA(t, "mlx5", inactive)
		require.NoError(t, err)
		assert.Empty(t, selection.Warnings, "a spare port that nobody named is no news")

		_, err = chooseHCA(t, "mlx5_2", inactive)
		require.ErrorContains(t, err, "no RDMA port is usable: mlx5_2:1: the port is "+words)
	}
}

func TestOtherReasonsForNoPort(t *testing.T) {
	for value, words := range map[string]string{
		"mlx5_0:2": "mlx5_0 has no port 2", "MLX5_0": "is spelt mlx5_0", "10.0.1.5": "belongs to mlx5_1",
		"^mlx5": "excludes every port", "mlx5_0,^mlx5_1": "cannot start in the middle",
	} {
		_, err := chooseHCA(t, value)
		require.ErrorContains(t, err, words)
	}
}

func TestHostsThatVerbsIsNotFor(t *testing.T) {
	efa := four[0].with(systree.Files{"ports/1/link_layer": "Unknown"})
	iwarp := four[0].with(systree.Files{"node_type": "4: RNIC"})
	for _, layers := range [][]systree.Files{nil, {addressed(four[0]), efa}, {addressed(four[0]), iwarp}} {
		_, err := choose(t, layers, "NCCL_IB_TC=300")
		require.ErrorIs(t, err, ErrNoDevices)
	}
	_, err := choose(t, []systree.Files{addressed(four[0])}, "NCCL_IB_DISABLE=1", "NCCL_IB_TC=300")
	require.ErrorIs(t, err, ErrDisabled)
}

func TestAnEntryGivesItsPortsAPlane(t *testing.T) {
	selection, err := chooseHCA(t, "mlx5_0:1:0:1,mlx5_2:::0,mlx5")
	require.NoError(t, err)
	var planes []string
	for _, choice := range selection.Chosen {
		planes = append(planes, choice.Plane)
	}
	assert.Equal(t, []string{"1", "", "0", ""}, planes)
}

func TestAPortWithoutALinkOrAnAddressWaits(t *testing.T) {
	elsewhere := systree.Files{"/sys/class/net/" + four[3].netdev + "/mtu": ""}
	selection, err := chooseHCA(t, "", four[1].with(systree.Files{"ports/1/state": "1: DOWN"}), four[2].gids("", ""), four[3].gids("", ""), elsewhere)
	require.NoError(t, err)
	assert.Equal(t, "mlx5_0", selection.names())
	assert.Equal(t, "mlx5_1 mlx5_2", Selection{Chosen: selection.Waiting}.names())
	assert.Empty(t, selection.Warnings)
}

func TestAnInfiniBandCardShowsWithoutItsDriver(t *testing.T) {
	for class, want := range map[string]bool{"0x020700\n": true, "0x020000\n": false} {
		assert.Equal(t, want, LacksDriver(systree.Build(t, systree.Files{"/sys/bus/pci/devices/0000:10:00.0/class": class})))
	}
}
