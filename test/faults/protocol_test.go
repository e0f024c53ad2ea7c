package faults

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

func TestAnUnsetProtocolIsLeftAloneWhereNCCLAvoidsLL128(t *testing.T) {
	t.Parallel()
	want := map[string]string{"amd64": "", "arm64": "^LL128"}[runtime.GOARCH]
	unset := start(t)
	assert.Equal(t, want, unset.Getenv("NCCL_PROTO"))
	exchange(t, unset, start(t, "NCCL_PROTO=^LL128"))
}

func TestLL128IsTakenOutOfTheUsersProtocols(t *testing.T) {
	t.Parallel()
	for given, want := range map[string]string{"^LL": "Simple", "LL,Simple;allreduce:^LL": "LL,Simple;allreduce:Simple"} {
		t.Run(given, func(t *testing.T) {
			r := start(t, "NCCL_PROTO="+given)
			assert.Equal(t, want, r.Getenv("NCCL_PROTO"))
			r.Init()
			r.WarnedOnce("narrowed", given, want)
			exchange(t, r, r)
		})
	}
}

func TestAProtocolSetBetweenCommunicatorsIsNarrowedToo(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.Setenv("NCCL_PROTO=LL128,Simple")
	r.Init()
	assert.Equal(t, "Simple", r.Getenv("NCCL_PROTO"))
	r.WarnedOnce("narrowed")
}

// Before 2.28, and for a split that shares resources, NCCL calls no init for a new
// communicator. It lists the devices, and then reads the variable.
func TestACommunicatorWithoutAnInitIsMadeSafeToo(t *testing.T) {
	t.Parallel()
	for _, abi := range []nccl.ABI{8, 11} {
		t.Run(fmt.Sprint(abi), func(t *testing.T) {
			r := harness.RankSpec{ABI: abi}.Start(t)
			newCommunicator := func(value string) {
				r.Setenv("NCCL_PROTO=" + value)
				r.ListDevices()
			}
			newCommunicator("^LL")
			assert.Equal(t, "Simple", r.Getenv("NCCL_PROTO"))
			r.WarnedOnce("narrowed")
			exchange(t, r, r)

			// The first of these may connect after the second was made.
			newCommunicator("LL128")
			r.WarnedOnce("a job on one host can run")
			newCommunicator("Simple")
			refuse(t, r, r)
			r.WarnedOnce(`NCCL_PROTO="LL128" allows LL128`)
		})
	}
}

func TestACommunicatorWithAContextAnswersOnlyForItsOwnValue(t *testing.T) {
	t.Parallel()
	r := start(t, "NCCL_PROTO=LL128")
	r.WarnedOnce("a job on one host can run")
	r.Setenv("NCCL_PROTO=Simple")
	r.Init()
	exchange(t, r, r)
}

func TestAJobOnAnotherNetworkKeepsItsProtocols(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "^LL", start(t, "NCCL_NET=Socket", "NCCL_PROTO=^LL").Getenv("NCCL_PROTO"))
}

// refuse requires that both connect and accept fail.
func refuse(t *testing.T, sender, receiver *harness.Rank) {
	t.Helper()
	recv := receiver.Listen(0)
	harness.FailWithin(t, promptly, nccl.InvalidUsage, sender.Dial(0, recv.Handle).Setup, recv.Setup)
}

func TestAForcedLL128LetsOneHostRunAndRefusesTheNetwork(t *testing.T) {
	t.Parallel()
	for _, setting := range []string{"NCCL_PROTO=LL128", "NCCL_PROTO=Simple;allreduce:LL128", "RCCL_LL128_FORCE_ENABLE=1"} {
		t.Run(setting, func(t *testing.T) {
			name, value, _ := strings.Cut(setting, "=")
			forced, plain := start(t, setting), start(t)
			assert.Equal(t, []string{"lo"}, forced.Devices)
			assert.Equal(t, value, forced.Getenv(name))
			forced.WarnedOnce("a job on one host can run")

			cause := []string{"refuses network connections", name, "LL128, which may corrupt data over tcp"}
			refuse(t, forced, plain)
			forced.WarnedOnce(cause...)
			plain.WarnedOnce(cause...)
			refuse(t, plain, forced)
			plain.WarnedOnce(cause...)
		})
	}
}

func TestRanksThatDifferInProtocolsAreRefused(t *testing.T) {
	t.Parallel()
	sender, receiver := start(t), start(t, "NCCL_PROTO=Simple")
	refuse(t, sender, receiver)
	for _, r := range []*harness.Rank{sender, receiver} {
		require.Contains(t, r.WarnedOnce("differ in NCCL_PROTO", "runs LL,Simple"), "Set NCCL_PROTO=Simple on every rank")
	}
}
