package rdma

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
)

func pair(addr string) []string { return []string{addr + " v1", addr + " v2"} }

func holes(count int) []string { return make([]string, count) }

var (
	card      = four[0]
	linkLocal = pair("fe80::1")
	plain     = slices.Concat(linkLocal, pair("10.0.0.5"))
	withVLAN  = slices.Concat(plain, []string{"10.1.0.5 v1 vlan7", "10.1.0.5 v2 vlan7"})
	flapped   = slices.Concat(linkLocal, []string{"10.0.0.5 v1", "", "10.0.0.5 v2"})
)

func withTable(table []string) []systree.Files {
	return []systree.Files{card.files(), card.gids(table...), {"/sys/class/net/vlan7/mtu": "1500\n"}}
}

func picks(t *testing.T, table []string, want int, assignments ...string) Choice {
	t.Helper()
	selection, err := choose(t, withTable(table), assignments...)
	require.NoError(t, err)
	assert.Empty(t, selection.Warnings)
	assert.Equal(t, want, selection.Chosen[0].GID.Index)
	return selection.Chosen[0]
}

func picksAndWarns(t *testing.T, table []string, want int, words string, assignments ...string) {
	t.Helper()
	selection, err := choose(t, withTable(table), assignments...)
	require.NoError(t, err)
	assert.Equal(t, want, selection.Chosen[0].GID.Index)
	require.Len(t, selection.Warnings, 1)
	assert.Contains(t, selection.Warnings[0].Error(), words)
}

func TestIPv4AndRoCEv2ArePreferred(t *testing.T) {
	picks(t, plain, 3)
	picks(t, plain, 2, "NCCL_IB_ROCE_VERSION_NUM=1")
}

func TestATableMayHaveOnlyRoCEv2(t *testing.T) {
	table := []string{"fe80::1 v2", "10.0.0.5 v2", "198.51.100.5 v2"}
	picks(t, table, 1)
	picks(t, table, 1, "NCCL_IB_ROCE_VERSION_NUM=1")
}

func TestHolesInAMacvlanPodsTableAreSkipped(t *testing.T) {
	picks(t, slices.Concat(holes(4), plain), 7)
}

func TestTheEndsNeedNotAgree(t *testing.T) {
	picks(t, slices.Concat(holes(6), pair("10.0.0.5"), linkLocal), 7)
	picks(t, slices.Concat(holes(8), linkLocal, pair("10.0.0.6")), 11)
}

func TestTheLowerIndexWinsThoughItsNameSortsLater(t *testing.T) {
	picks(t, slices.Concat(plain, holes(6), pair("10.0.0.6")), 3)
}

func TestIPv6IsUsedWhereThereIsNoIPv4(t *testing.T) {
	picks(t, slices.Concat(linkLocal, pair("fd00::5")), 3)
}

func TestTheFamilySettingChoosesBetweenBoth(t *testing.T) {
	table := slices.Concat(linkLocal, pair("fd00::5"), pair("10.0.0.5"))
	picks(t, table, 5)
	picks(t, table, 3, "NCCL_IB_ADDR_FAMILY=AF_INET6")
	picksAndWarns(t, plain, 3, "no address fits", "NCCL_IB_ADDR_FAMILY=AF_INET6")
}

func TestAVLANBesideTheInterface(t *testing.T) {
	assert.Equal(t, "10.0.0.5 at index 3 (RoCE v2, ens1f0np0), passing over 10.1.0.5 at index 5 (RoCE v2, vlan7)",
		picks(t, withVLAN, 3).GID.String())
	choice := picks(t, withVLAN, 5, "NCCL_IB_ADDR_RANGE=10.1.0.0/16")
	assert.Equal(t, "vlan7", choice.Netdev)
	assert.Equal(t, 1500, choice.NetdevMTU)
}

func TestNoAddressInTheRangeIsAnError(t *testing.T) {
	_, err := choose(t, withTable(withVLAN), "NCCL_IB_ADDR_RANGE=10.9.0.0/16")
	require.ErrorContains(t, err, `mlx5_0:1: NCCL_IB_ADDR_RANGE="10.9.0.0/16": no address in that range; the port has 10.0.0.5`)
	require.ErrorContains(t, err, "10.1.0.5")
}

func TestALinkLocalGIDIsTheLastResort(t *testing.T) {
	picksAndWarns(t, linkLocal, 0, "mlx5_0:1: ens1f0np0 has no IP address")
}

func TestFunctionsOfOtherPodsAreLeftOut(t *testing.T) {
	selection, err := choose(t, append(withTable(plain), four[1].files(), four[1].gids(holes(8)...)))
	require.NoError(t, err)
	assert.Equal(t, "mlx5_0", selection.names())
	assert.Empty(t, selection.Warnings)
	require.Len(t, selection.LeftOut, 1)
	assert.Equal(t, "mlx5_1", selection.LeftOut[0].Port.Device)
	assert.Contains(t, selection.LeftOut[0].Reason, "GID table is empty")
}

func TestTheSameAddressAfterAFlap(t *testing.T) {
	was := picks(t, plain, 3)
	find := func(table []string) (GID, error) {
		return FindGID(systree.Build(t, withTable(table)...), was.Port, was.GID.GID)
	}
	for want, table := range map[int][]string{3: plain, 4: flapped, 5: slices.Concat(linkLocal, pair("10.9.9.9"), pair("10.0.0.5"))} {
		now, err := find(table)
		require.NoError(t, err)
		assert.Equal(t, GID{want, netip.MustParseAddr("10.0.0.5"), 2, card.netdev}, now)
	}
	_, err := find(flapped[:4])
	require.ErrorContains(t, err, "mlx5_0:1 no longer has the address 10.0.0.5")
}

func TestAFixedIndexThatIsEmpty(t *testing.T) {
	_, err := choose(t, withTable(flapped), "NCCL_IB_GID_INDEX=3")
	require.ErrorContains(t, err, "entry 3 is empty, and the address is 10.0.0.5 at index 4")
	require.ErrorContains(t, err, "Unset NCCL_IB_GID_INDEX")
	picksAndWarns(t, flapped, 2, "RoCE v1", "NCCL_IB_GID_INDEX=2")
	picks(t, flapped, 2, "NCCL_IB_GID_INDEX=2", "NCCL_IB_ROCE_VERSION_NUM=1")
	picksAndWarns(t, flapped, 1, "link-local", "NCCL_IB_GID_INDEX=1")
}

func infiniBandGID(t *testing.T, table []string, assignments ...string) GID {
	t.Helper()
	port := card.with(systree.Files{"ports/1/link_layer": "InfiniBand", "ports/1/lid": "0x1a"})
	selection, err := choose(t, append(withTable(table), port), assignments...)
	require.NoError(t, err)
	assert.Empty(t, selection.Warnings)
	assert.Equal(t, uint16(26), selection.Chosen[0].LID)
	return selection.Chosen[0].GID.GID
}

func TestInfiniBandIgnoresTheIndex(t *testing.T) {
	assert.Zero(t, infiniBandGID(t, []string{"fe80::1 v1", "fe80:: v1", "fe80:: v1", "fe80:: v1"}, "NCCL_IB_GID_INDEX=3").Index)
}

func TestInfiniBandPrefersARoutableFLID(t *testing.T) {
	table := []string{"fec0:0:0:2::1 v1", "fec0:0:c001:2::1 v1", "fec0:0:0:3::1 v1"}
	routable := infiniBandGID(t, table)
	assert.Equal(t, 1, routable.Index)
	assert.Equal(t, uint16(0xc001), FLID(routable.Addr.As16()))
	assert.Zero(t, infiniBandGID(t, table, "NCCL_IB_ROUTABLE_FLID_GID_INDEX=2").Index)
	assert.Zero(t, infiniBandGID(t, table, "NCCL_IB_ROUTABLE_FLID_GID_INDEX=200").Index)
	assert.True(t, SameSubnet(routable.Addr.As16(), netip.MustParseAddr("fec0:0:0:2::9").As16()))
	assert.False(t, SameSubnet(routable.Addr.As16(), netip.MustParseAddr("fec0:0:c001:3::9").As16()))
}

func TestOneWarningCoversEveryPortItIsTrueOf(t *testing.T) {
	selection, err := choose(t, []systree.Files{
		addressed(four[0]), four[1].files(), four[1].gids(holes(2)...), four[2].files(), four[2].gids(holes(2)...),
	}, "NCCL_IB_HCA==mlx5_0,mlx5_1,mlx5_2")
	require.NoError(t, err)
	require.Len(t, selection.Warnings, 1)
	assert.Contains(t, selection.Warnings[0].Error(), "mlx5_1:1, mlx5_2:1: left out")
}

func TestASelfAssignedAddressComesAfterAConfiguredOne(t *testing.T) {
	selfAssigned := slices.Concat(linkLocal, pair("169.254.3.4"))
	picks(t, selfAssigned, 3)
	picks(t, slices.Concat(selfAssigned, pair("10.0.0.5")), 5)
	picks(t, slices.Concat(selfAssigned, pair("fd00::5")), 5)
}

func TestAPortFollowsItsAddress(t *testing.T) {
	s, _ := settings(t)
	for name, c := range map[string]struct {
		before, after []string
		want          string
	}{
		"a new address":              {plain, slices.Concat(linkLocal, pair("10.0.0.6")), "10.0.0.6"},
		"another beside it":          {plain, slices.Concat(linkLocal, pair("10.0.0.6"), pair("10.0.0.5")), "10.0.0.5"},
		"a first configured one":     {linkLocal, plain, "10.0.0.5"},
		"only a link-local one left": {plain, linkLocal, ""},
		"only RoCE v1 left":          {plain, plain[:3], ""},
	} {
		first := picksFrom(t, c.before)
		root := systree.Build(t, withTable(c.after)...)
		gid, err := FollowGID(root, ReadPort(root, card.name, 1), s, first)
		if c.want == "" {
			require.ErrorContains(t, err, "no longer has the address", name)
		} else {
			require.NoError(t, err, name)
			assert.Equal(t, GID{gid.Index, netip.MustParseAddr(c.want), 2, card.netdev}, gid, name)
		}
	}
}

func picksFrom(t *testing.T, table []string) GID {
	selection, err := choose(t, withTable(table))
	require.NoError(t, err)
	return selection.Chosen[0].GID.GID
}

func TestOnlyAChosenPrefixNamesAnInfiniBandSubnet(t *testing.T) {
	subnet := func(gid string) netip.Prefix { return GID{Addr: netip.MustParseAddr(gid)}.Subnet().Masked() }
	assert.False(t, subnet("fe80::5").IsValid())
	assert.Equal(t, "fec0:0:0:1::/64", subnet("fe80:0:0:1::5").String())
	assert.Equal(t, subnet("fec0:0:7:2::5"), subnet("fec0:0:9:2::6"), "the FLID is no part of it")
}
