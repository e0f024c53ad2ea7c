package config

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readOne(name, value string) (IB, Reading) {
	s, readings := Read(only(name, value))
	return s.IB, readings[slices.IndexFunc(readings, func(r Reading) bool { return r.Name == name })]
}

func quietly(t *testing.T, name, value string) IB {
	t.Helper()
	ib, reading := readOne(name, value)
	require.NoError(t, ib.Err)
	assert.Empty(t, reading.Warning)
	return ib
}

func warned(t *testing.T, name, value, words string) IB {
	t.Helper()
	ib, reading := readOne(name, value)
	require.NoError(t, ib.Err)
	require.NotNil(t, reading.Warning)
	assert.Contains(t, reading.Warning.Error(), Show(name, value))
	assert.Contains(t, reading.Warning.Error(), words)
	return ib
}

func shown(name, value string) string {
	_, reading := readOne(name, value)
	return reading.Value
}

func TestEmptyOrMinusOneIsTheAutomaticGID(t *testing.T) {
	for _, value := range []string{"", "-1"} {
		assert.Equal(t, Auto, quietly(t, EnvIBGIDIndex, value).GIDIndex)
		assert.Equal(t, "auto", shown(EnvIBGIDIndex, value))
	}
}

func TestGIDIndexIsTheLeadingNumber(t *testing.T) {
	for _, value := range []string{"3", " 3", "3\r"} {
		assert.Equal(t, 3, quietly(t, EnvIBGIDIndex, value).GIDIndex)
	}
	assert.Equal(t, 3, warned(t, EnvIBGIDIndex, "3,5", "only the leading 3 counts").GIDIndex)
}

func TestGIDIndexThatNCCLReadsAsZero(t *testing.T) {
	assert.Equal(t, Auto, warned(t, EnvIBGIDIndex, "auto", "reads this as 0. weft reads it as meant. Unset NCCL_IB_GID_INDEX").GIDIndex)
	assert.Equal(t, 3, warned(t, EnvIBGIDIndex, `"3"`, "Write NCCL_IB_GID_INDEX=3").GIDIndex)
}

func TestTrafficClassIsShownAsDSCP(t *testing.T) {
	assert.Equal(t, 106, quietly(t, EnvIBTC, "106").TC)
	assert.Equal(t, 106, quietly(t, EnvIBTC, "0x6a").TC)
	assert.Equal(t, 106, warned(t, EnvIBTC, `"106"`, "reads this as 0").TC)
	assert.Equal(t, "106 (DSCP 26, ECN 2)", shown(EnvIBTC, "0x6a"))
}

func TestTrafficClassOutOfRange(t *testing.T) {
	ib, _ := readOne(EnvIBTC, "300")
	require.ErrorContains(t, ib.Err, `NCCL_IB_TC="300": out of range; expected a number in the range 0-255`)
	assert.Equal(t, Unset, ib.TC)
}

func TestTimeoutIsShownAsAWait(t *testing.T) {
	assert.Equal(t, 22, quietly(t, EnvIBTimeout, "22").Timeout)
	assert.Equal(t, 18, quietly(t, EnvIBTimeout, "022").Timeout)
	assert.Equal(t, "22 (17s a try, 2m0s for 7 retries)", shown(EnvIBTimeout, "22"))
	assert.Equal(t, "18 (1.1s a try, 7.5s for 7 retries)", shown(EnvIBTimeout, "022"))
}

func TestNoTimeoutGetsAWarning(t *testing.T) {
	for _, value := range []string{"0", "32"} {
		ib := warned(t, EnvIBTimeout, value, "never report a dead link")
		assert.Zero(t, ib.Timeout)
		assert.Zero(t, ib.AckWait())
	}
}

func TestTimeoutIsNotSeconds(t *testing.T) {
	assert.Equal(t, 20, warned(t, EnvIBTimeout, "20s", "an exponent (4.096 us x 2^n), not seconds").Timeout)
}

func TestRetryCountIsCappedAndNeverRefused(t *testing.T) {
	for _, value := range []string{"10", "15"} {
		assert.Equal(t, 7, warned(t, EnvIBRetryCount, value, "only 0-7").RetryCount)
	}
}

func TestAnyNumberButZeroDisablesVerbs(t *testing.T) {
	for value, want := range map[string]bool{"1": true, "2": true, "0": false, "false": false} {
		assert.Equal(t, want, quietly(t, EnvIBDisable, value).Disable, value)
	}
}

func TestAWordDisablesVerbsWithAWarning(t *testing.T) {
	for _, value := range []string{"true", "yes"} {
		assert.True(t, warned(t, EnvIBDisable, value, "NCCL itself takes only a bare number").Disable)
	}
}

func TestEachVerbsVariableSetsItsOwnField(t *testing.T) {
	cases := map[string]func(*IB){
		EnvIBDisable + "=1":              func(ib *IB) { ib.Disable = true },
		EnvIBHCA + "=a:1":                func(ib *IB) { ib.HCA.Entries = []NameEntry{{"a", 1, Unset, Unset}} },
		EnvIBMergeVFs + "=0":             func(ib *IB) { ib.MergeVFs = false },
		EnvIBMergeNICs + "=0":            func(ib *IB) { ib.MergeNICs = false },
		EnvIBGIDIndex + "=0":             func(ib *IB) { ib.GIDIndex = 0 },
		EnvIBAddrFamily + "=AF_INET6":    func(ib *IB) { ib.AddrFamily = FamilyIPv6 },
		EnvIBAddrRange + "=10.1.2.3/16":  func(ib *IB) { ib.AddrRange = netip.MustParsePrefix("10.1.0.0/16") },
		EnvIBRoCEVersion + "=1":          func(ib *IB) { ib.RoCEVersion = 1 },
		EnvIBRoutableFLIDGIDIndex + "=2": func(ib *IB) { ib.RoutableFLIDGIDIndex = 2 },
		EnvIBPKey + "=1":                 func(ib *IB) { ib.PKeyIndex = 1 },
		EnvIBSL + "=0":                   func(ib *IB) { ib.SL = 0 },
		EnvIBTC + "=0":                   func(ib *IB) { ib.TC = 0 },
		EnvIBFifoTC + "=192":             func(ib *IB) { ib.FifoTC = 192 },
		EnvIBQPsPerConnection + "=4":     func(ib *IB) { ib.QPsPerConnection = 4 },
		EnvIBSplitDataOnQPs + "=1":       func(ib *IB) { ib.SplitDataOnQPs = true },
		EnvIBAdaptiveRouting + "=0":      func(ib *IB) { ib.AdaptiveRouting = SwitchOff },
		EnvIBARThreshold + "=0":          func(ib *IB) { ib.ARThreshold = 0 },
		EnvIBRelaxedOrdering + "=0":      func(ib *IB) { ib.RelaxedOrdering = false },
		EnvIBECE + "=0":                  func(ib *IB) { ib.ECE = false },
		EnvFlushDisable + "=1":           func(ib *IB) { ib.FlushDisable = true },
		EnvIBDataDirect + "=0":           func(ib *IB) { ib.DataDirect = false },
		EnvIBTimeout + "=14":             func(ib *IB) { ib.Timeout = 14 },
		EnvIBRetryCount + "=1":           func(ib *IB) { ib.RetryCount = 1 },
		EnvIBReturnAsyncEvents + "=0":    func(ib *IB) { ib.ReturnAsyncEvents = false },
		EnvIBModifyRetryCount + "=3":     func(ib *IB) { ib.ModifyRetryCount = 3 },
		EnvIBModifyRetrySleep + "=5":     func(ib *IB) { ib.ModifyRetrySleep = 5 * time.Millisecond },
	}
	require.Len(t, cases, len(declaredIB()))
	for assignment, apply := range cases {
		name, value, _ := strings.Cut(assignment, "=")
		want := defaultIB()
		apply(&want)
		assert.Equal(t, want, quietly(t, name, value), assignment)
	}
}

func TestDeclaredNumbersAreTheDefaults(t *testing.T) {
	for _, setting := range declaredIB() {
		if _, isNumber := leadingInteger(setting.Default); isNumber {
			assert.Equal(t, defaultIB(), quietly(t, setting.Name, setting.Default), setting.Name)
		}
	}
}

func TestOtherMistakesWithOneMeaning(t *testing.T) {
	assert.Equal(t, 18, warned(t, EnvIBTimeout, "018", "reads this as 1").Timeout)
	assert.Equal(t, 8192, warned(t, EnvIBARThreshold, "8K", "ignores the unit").ARThreshold)
	assert.Equal(t, 1, warned(t, EnvIBRoCEVersion, "v1", "reads this as 0").RoCEVersion)
	assert.Equal(t, SwitchAuto, warned(t, EnvIBAdaptiveRouting, "auto", "Unset NCCL_IB_ADAPTIVE_ROUTING").AdaptiveRouting)
	assert.True(t, warned(t, EnvIBAddrRange, `"10.0.0.0/8"`, "quotes").AddrRange.IsValid())
	assert.True(t, warned(t, EnvIBAddrRange, "fd00::/8", "AF_INET6").AddrRange.IsValid())
}

func TestAMalformedVerbsVariableLeavesOtherTransportsAlone(t *testing.T) {
	for name, value := range map[string]string{
		EnvIBHCA: "mlx5_0,^mlx5_1", EnvIBSL: "16", EnvIBPKey: "0x8001", EnvIBAddrRange: "10.0.0.5", EnvIBDisable: "perhaps",
		EnvIBQPsPerConnection: "0", EnvIBRoCEVersion: "3", EnvIBTimeout: "99999999999999999999", EnvIBARThreshold: "big",
	} {
		s, _, err := Load(only(name, value))
		require.NoError(t, err)
		require.ErrorContains(t, s.IB.Err, Show(name, value))
		s.IB.Err = nil
		assert.Equal(t, defaults(), s)

		_, reading := readOne(name, value)
		require.Error(t, reading.Err, "weft env fails on a reading's error")
	}
}

func TestGDR(t *testing.T) {
	for value, want := range map[string]Switch{"auto": SwitchAuto, "ON": SwitchOn, "1": SwitchOn, `"off"`: SwitchOff, "0": SwitchOff} {
		s, warnings, err := Load(only(EnvGDR, value))
		require.NoError(t, err)
		assert.Empty(t, warnings)
		assert.Equal(t, want, s.GDR)
		assert.Equal(t, want != SwitchOff, s.GDR.Or(true))
		assert.Equal(t, want == SwitchOn, s.GDR.Or(false))
	}
	_, _, err := Load(only(EnvGDR, "dmabuf"))
	require.ErrorContains(t, err, "auto, on or off")
}

func TestVariablesWithNoEffectTakeAnyValue(t *testing.T) {
	for _, name := range []string{"NCCL_IB_USE_INLINE", "NCCL_IB_RESILIENCY_PORT_FAILOVER", "NCCL_IB_RESILIENCY_PORT_RECOVERY"} {
		for _, value := range []string{"0", "1", "maybe"} {
			s, warnings, err := Load(only(name, value))
			require.NoError(t, err)
			assert.Empty(t, warnings)
			assert.Equal(t, defaults(), s)
		}
		assert.Empty(t, Misspelt([]string{name}))
	}
}

func TestANICThatWouldGiveUpTooSoon(t *testing.T) {
	assert.Equal(t, 2, warned(t, EnvIBTimeout, "2", "only 16µs a try, and a busy network will end the job. Set NCCL_IB_TIMEOUT=20").Timeout)
	warned(t, EnvIBTimeout, "10s", "Set NCCL_IB_TIMEOUT=20")
	warned(t, EnvIBRetryCount, "0", "Set NCCL_IB_RETRY_CNT=7")
	assert.Equal(t, 14, quietly(t, EnvIBTimeout, "14 # as in old releases").Timeout)
}
