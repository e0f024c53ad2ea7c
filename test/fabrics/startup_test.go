package fabrics

import (
	"os"
	"os/signal"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/log"
	"weft/internal/sys/cenv"
	"weft/plugin"
	"weft/test/internal/harness"
)

func TestChoiceOfProvider(t *testing.T) {
	const unset = ""
	onHostMemory := map[string]string{"amd64": unset, "arm64": "^LL128"}[runtime.GOARCH]
	strict := func(p harness.Provider, more ...string) []string { return append(layer(t).Env(p), more...) }
	for name, c := range map[string]struct {
		env                  []string
		info, proto, warning string
	}{
		"opx asked for LL": {strict(harness.OPX, "NCCL_PROTO=LL,Simple"), `provider opx `, "Simple", "LL may corrupt data over opx"},
		"cxi":              {strict(harness.CXI), `provider cxi .* tagged transfers`, onHostMemory, ""},
		"cxi with a GPU":   {strict(harness.CXI, append(layer(t).CUDA(), "NCCL_WEFT_GDR=on")...), `provider cxi `, "^LL128", ""},
		"cxi no service":   {strict(harness.CXI, harness.StrictNoService), `provider (tcp|net) \(libfabric [\d.]+\), devices`, onHostMemory, "--network=single_node_vni"},
		"opx":              {strict(harness.OPX), `provider opx .* tagged transfers`, "^LL,LL128", ""},
		"opx left out":     {strict(harness.OPX, "FI_PROVIDER=^opx"), `provider (tcp|net) \(libfabric [\d.]+\), devices`, onHostMemory, ""},
		"tcp under RCCL":   {layer(t).ROCm(), `provider (tcp|net) `, "^LL128", ""},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t, c.env, func() {
				r := startRank(t)
				assert.Regexp(t, c.info, r.logged(log.Info))
				proto, _ := cenv.Lookup("NCCL_PROTO")
				assert.Equal(t, c.proto, proto)
				assert.Contains(t, r.logged(log.Warn), c.warning)
				assert.Equal(t, c.warning == "", r.logged(log.Warn) == "")
			})
		})
	}
}

func TestImpossibleChoicesLeaveNoDevice(t *testing.T) {
	for warning, env := range map[string][]string{
		"has no remote writes":   append(layer(t).Env(harness.CXI), "NCCL_WEFT_OFI_TRANSFER=write"),
		"single_node_vni":        append(layer(t).Env(harness.CXI), "FI_PROVIDER=cxi", harness.StrictNoService),
		"works only on tcp":      {"FI_PROVIDER=shm", "NCCL_WEFT_OFI_ENDPOINT=msg"},
		"needs shared endpoints": {"NCCL_WEFT_OFI_TRANSFER=tagged", "NCCL_WEFT_OFI_ENDPOINT=msg"},
		"fi_info -p 'cxi'":       {"FI_PROVIDER=cxi"},
		"auto, msg or rdm":       {"NCCL_WEFT_OFI_ENDPOINT=dgram"},
		// These can crash or hang a job.
		"For connected ones, unset NCCL_WEFT_OFI_ENDPOINT": {"NCCL_WEFT_OFI_ENDPOINT=rdm"},
		"For connected ones, unset NCCL_WEFT_OFI_TRANSFER": {"NCCL_WEFT_OFI_TRANSFER=tagged"},
		"For connected ones, set FI_PROVIDER=tcp":          {"FI_PROVIDER=tcp;ofi_rxm"},
		"tagged is refused on verbs;ofi_rxm":               {"FI_PROVIDER=verbs", "NCCL_WEFT_OFI_TRANSFER=tagged"},
		`FI_OFI_RXM_USE_SRX="0" is refused`:                {"FI_PROVIDER=verbs", "FI_OFI_RXM_USE_SRX=0"},
	} {
		t.Run(warning, func(t *testing.T) {
			isolate(t, env, func() {
				r := startRank(t)
				assert.Zero(t, r.Devices())
				assert.Contains(t, r.logged(log.Warn), warning)
			})
		})
	}
}

func TestSendAndReceiveMayNotForceLLOntoARailThatTearsWords(t *testing.T) {
	for _, name := range []string{"NCCL_ALLOC_P2P_NET_LL_BUFFERS=1", "NCCL_NET_SHARED_BUFFERS=0"} {
		t.Run(name, func(t *testing.T) {
			isolate(t, append(layer(t).Env(harness.OPX), name), func() {
				r := startRank(t)
				_, handle := r.listen()
				var comm plugin.CommID
				var err error
				r.until("refusal", func() bool {
					comm, err = r.Connect(0, transport.NoTrafficClass, 0, &handle)
					return comm != 0 || err != nil
				})
				require.ErrorContains(t, err, "forces LL, which may corrupt data over opx")
			})
		})
	}
}

func TestSettingsThatComeTooLate(t *testing.T) {
	isolate(t, append(layer(t).Env(harness.CXI), "LD_PRELOAD=libfabric.so.1"), func() {
		r := startRank(t)
		assert.Regexp(t, "loaded libfabric before.*FI_CXI_RX_MATCH_MODE", r.logged(log.Warn))
		require.NoError(t, r.newPair(mib).transfer())
	})
}

func TestProviderDoesNotKeepTheHostsSignals(t *testing.T) {
	isolate(t, layer(t).Env(harness.OPX), func() {
		interrupts := make(chan os.Signal, 1)
		signal.Notify(interrupts, unix.SIGINT)
		require.Equal(t, 1, startRank(t).Devices())
		require.NoError(t, unix.Kill(os.Getpid(), unix.SIGINT))
		assert.Equal(t, unix.SIGINT, <-interrupts)
	})
}
