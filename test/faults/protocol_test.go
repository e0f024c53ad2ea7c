package faults

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/built"
)

func TestAnUnsetProtocolIsLeftAloneWhereNCCLAvoidsLL128(t *testing.T) {
	want := map[string]string{"amd64": "", "arm64": "^LL128"}[runtime.GOARCH]
	unset := start(t)
	assert.Equal(t, want, unset.getenv("NCCL_PROTO"))
	exchange(t, unset, start(t, "NCCL_PROTO=^LL128"))
}

func TestLL128IsTakenOutOfTheUsersProtocols(t *testing.T) {
	for given, want := range map[string]string{"^LL": "Simple", "LL,Simple;allreduce:^LL": "LL,Simple;allreduce:Simple"} {
		t.Run(given, func(t *testing.T) {
			r := start(t, "NCCL_PROTO="+given)
			assert.Equal(t, want, r.getenv("NCCL_PROTO"))
			r.must(order{Verb: doInit, Text: built.Library(t)})
			r.warnedOnce("narrowed", given, want)
			exchange(t, r, r)
		})
	}
}

func TestAProtocolSetBetweenCommunicatorsIsNarrowedToo(t *testing.T) {
	r := start(t)
	r.must(order{Verb: doSetenv, Text: "NCCL_PROTO=LL128,Simple"})
	r.must(order{Verb: doInit, Text: built.Library(t)})
	assert.Equal(t, "Simple", r.getenv("NCCL_PROTO"))
	r.warnedOnce("narrowed")
}

// Before 2.28, and for a split that shares resources, NCCL calls no init for a new
// communicator. It lists the devices, and then reads the variable.
func TestACommunicatorWithoutAnInitIsMadeSafeToo(t *testing.T) {
	for _, abi := range []nccl.ABI{8, 11} {
		t.Run(fmt.Sprint(abi), func(t *testing.T) {
			r := setup{abi: abi}.start(t)
			newCommunicator := func(value string) {
				r.must(order{Verb: doSetenv, Text: "NCCL_PROTO=" + value})
				r.must(order{Verb: doDevices})
			}
			newCommunicator("^LL")
			assert.Equal(t, "Simple", r.getenv("NCCL_PROTO"))
			r.warnedOnce("narrowed")
			exchange(t, r, r)

			// The first of these may connect after the second was made.
			newCommunicator("LL128")
			r.warnedOnce("a job on one host can run")
			newCommunicator("Simple")
			refuse(t, r, r)
			r.warnedOnce(`NCCL_PROTO="LL128" allows LL128`)
		})
	}
}

func TestACommunicatorWithAContextAnswersOnlyForItsOwnValue(t *testing.T) {
	r := start(t, "NCCL_PROTO=LL128")
	r.warnedOnce("a job on one host can run")
	r.must(order{Verb: doSetenv, Text: "NCCL_PROTO=Simple"})
	r.must(order{Verb: doInit, Text: built.Library(t)})
	exchange(t, r, r)
}

func TestAJobOnAnotherNetworkKeepsItsProtocols(t *testing.T) {
	assert.Equal(t, "^LL", start(t, "NCCL_NET=Socket", "NCCL_PROTO=^LL").getenv("NCCL_PROTO"))
}

// refuse requires that both connect and accept fail.
func refuse(t *testing.T, sender, receiver *rank) {
	t.Helper()
	recv := receiver.listen(0)
	failWithin(t, promptly, nccl.InvalidUsage, sender.dial(0, recv.handle).complete, recv.complete)
}

func TestAForcedLL128LetsOneHostRunAndRefusesTheNetwork(t *testing.T) {
	for _, setting := range []string{"NCCL_PROTO=LL128", "NCCL_PROTO=Simple;allreduce:LL128", "RCCL_LL128_FORCE_ENABLE=1"} {
		t.Run(setting, func(t *testing.T) {
			name, value, _ := strings.Cut(setting, "=")
			forced, plain := start(t, setting), start(t)
			assert.Equal(t, []string{"lo"}, forced.devices)
			assert.Equal(t, value, forced.getenv(name))
			forced.warnedOnce("a job on one host can run")

			cause := []string{"refuses network connections", name, "LL128, which may corrupt data over tcp"}
			refuse(t, forced, plain)
			forced.warnedOnce(cause...)
			plain.warnedOnce(cause...)
			refuse(t, plain, forced)
			plain.warnedOnce(cause...)
		})
	}
}

func TestRanksThatDifferInProtocolsAreRefused(t *testing.T) {
	sender, receiver := start(t), start(t, "NCCL_PROTO=Simple")
	refuse(t, sender, receiver)
	for _, r := range []*rank{sender, receiver} {
		require.Contains(t, r.warnedOnce("differ in NCCL_PROTO", "runs LL,Simple"), "Set NCCL_PROTO=Simple on every rank")
	}
}
