package config

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func only(name, value string) Lookup {
	return Environment{name: {Value: value}}.Lookup
}

func defaults() Settings {
	return Settings{
		Workers: Auto, Failover: true, Stderr: true, Presets: true, IB: defaultIB(),
		ConnectTimeout: 20 * time.Second, OutageTimeout: time.Minute, StallTimeout: 30 * time.Second, SilenceTimeout: 750 * time.Millisecond,
	}
}

func TestUnsetAndBlankMeanTheDefault(t *testing.T) {
	for _, setting := range Declared() {
		for _, env := range []Lookup{Environment{}.Lookup, only(setting.Name, ""), only(setting.Name, `""`), only(setting.Name, " \r")} {
			s, warnings, err := Load(env)
			require.NoError(t, err)
			assert.Empty(t, warnings)
			assert.Equal(t, defaults(), s)
		}
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	for _, c := range []struct {
		name   string
		values []string
		apply  func(*Settings)
	}{
		{EnvBackend, []string{"auto"}, func(*Settings) {}},
		{EnvBackend, []string{"ofi"}, func(s *Settings) { s.Backend = BackendOFI }},
		{EnvBackend, []string{"tcp"}, func(s *Settings) { s.Backend = BackendTCP }},
		{EnvBackend, []string{"ib"}, func(s *Settings) { s.Backend = BackendIB }},
		{EnvPortRange, []string{"any"}, func(*Settings) {}},
		{EnvPortRange, []string{"50000-50100", "50000:50100", "50000 - 50100", "50000\t50100", "50000–50100"},
			func(s *Settings) { s.Ports = PortRange{50000, 50100} }},
		{EnvPortRange, []string{"65535"}, func(s *Settings) { s.Ports = PortRange{65535, 65535} }},
		{EnvWorkers, []string{"auto"}, func(*Settings) {}},
		{EnvWorkers, []string{"0"}, func(s *Settings) { s.Workers = 0 }},
		{EnvFailover, []string{"1", "on", "true", "yes"}, func(*Settings) {}},
		{EnvFailover, []string{"0", "off", "false", "no"}, func(s *Settings) { s.Failover = false }},
		{EnvWorkers, []string{"32", "+32"}, func(s *Settings) { s.Workers = 32 }},
		{EnvConnectTimeout, []string{"90", "90s", "90 seconds", "1.5min", "1m30s"}, func(s *Settings) { s.ConnectTimeout = 90 * time.Second }},
		{EnvConnectTimeout, []string{"0.5", "500ms", "500 ms"}, func(s *Settings) { s.ConnectTimeout = time.Second / 2 }},
		{EnvFamily, []string{"AF_INET", "ipv4"}, func(s *Settings) { s.Family = FamilyIPv4 }},
		{EnvFamily, []string{"AF_INET6", "inet6"}, func(s *Settings) { s.Family = FamilyIPv6 }},
		{EnvCommID, []string{"10.0.0.1:1234"}, func(s *Settings) { s.CommID = "10.0.0.1:1234" }},
		{EnvProvider, []string{"tcp", "tcp,"}, func(s *Settings) { s.Provider = "tcp" }},
		{EnvProvider, []string{"tcp;ofi_rxm", "tcp; ofi_rxm"}, func(s *Settings) { s.Provider = "tcp;ofi_rxm" }},
		{EnvProvider, []string{"^efa,shm", "^efa, ^shm"}, func(s *Settings) { s.Provider = "^efa,shm" }},
	} {
		want := defaults()
		c.apply(&want)
		for _, v := range c.values {
			for _, typed := range []string{v, " " + v + " ", v + "\r", v + " # it's 1; or 2", `"` + v + `"`, "'" + v + "'\r", strings.ToUpper(v), strings.ToLower(v)} {
				got, warnings, err := Load(only(c.name, typed))
				require.NoError(t, err)
				assert.Equal(t, want, got, Show(c.name, typed))
				if strings.HasPrefix(c.name, ownPrefix) {
					assert.Empty(t, warnings)
				}
			}
		}
	}
}

func TestSharedVariablesWarnOnlyWhenTheirOtherReaderWouldDiffer(t *testing.T) {
	for _, c := range []struct{ name, typed, clean string }{
		{EnvFamily, "ipv6", "AF_INET6"},
		{EnvProvider, "tcp\r", "tcp"},
		{EnvInterfaces, "eth0 ", "eth0"},
	} {
		_, warnings, _ := Load(only(c.name, c.typed))
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0].Error(), Show(c.name, c.typed))
		assert.Contains(t, warnings[0].Error(), "Write "+c.name+"="+c.clean)

		_, warnings, _ = Load(only(c.name, c.clean))
		assert.Empty(t, warnings)
	}
}

func TestMalformedValuesNameVariableValueAndWhatIsAccepted(t *testing.T) {
	malformed := map[string][]string{
		EnvBackend:        {"socket", "ofi,ib", "1", "libfabric"},
		EnvFailover:       {"auto", "2"},
		EnvOFIEndpoint:    {"shared"},
		EnvOFITransfer:    {"rdma"},
		EnvPortRange:      {"50100-50000", "0-10", "50000-70000", "50000,50100", "50000-", "-5", "1-2-3", "high\r"},
		EnvWorkers:        {"33", "-1", "on", "2.5", "99999999999999999999"},
		EnvConnectTimeout: {"0", "-1", "20000", "1,5", "soon", "5 days"},
		EnvInterfaces:     {"eth0,^eth1", "eth0,=eth1", "e*0", "=eth*", "eth0:x"},
		EnvFamily:         {"AF_UNIX"},
		EnvProvider:       {"tcp,^efa", "^", "/usr/lib"},
	}
	for _, setting := range Declared() {
		for _, value := range malformed[setting.Name] {
			s, _, err := Load(only(setting.Name, value))
			require.ErrorContains(t, err, Show(setting.Name, value))
			require.ErrorContains(t, err, setting.Accepts)
			assert.Equal(t, defaults(), s)
		}
	}
}

func TestOneBoundedLineReportsEveryMalformedValue(t *testing.T) {
	_, _, err := Load(Environment{EnvBackend: {Value: strings.Repeat("x\n", 5000)}, EnvWorkers: {Value: "many\r"}}.Lookup)
	require.ErrorContains(t, err, EnvBackend)
	require.ErrorContains(t, err, `NCCL_WEFT_WORKERS="many\r"`)
	assert.NotContains(t, err.Error(), "\n")
	assert.Less(t, len(err.Error()), 400)
}

func TestNetIsKeptAsGiven(t *testing.T) {
	s, _, err := Load(Environment{EnvNet: {Value: "AWS Libfabric"}}.Lookup)
	require.NoError(t, err)
	assert.Equal(t, "AWS Libfabric", s.Net)
}

func TestMisspelt(t *testing.T) {
	for name, meant := range map[string]string{
		"NCCL_WEFT_WORKER": EnvWorkers, "NCCL_WFET_BACKEND": EnvBackend, "nccl_weft_backend": EnvBackend,
		"WEFT_WORKERS": EnvWorkers, "NCCL_WEFT_PORT": EnvPortRange, "NCCL_WEFT_TURBO": "no effect",
		"NCCL_SOCKET_IF_NAME": EnvInterfaces, "RCCL_SOCKET_IFNAME": EnvInterfaces, "NCCL_IB_DISABLED": EnvIBDisable,
		"NCCL_IB_GID_IDX": EnvIBGIDIndex, "NCCL_IB_RETRY_COUNT": EnvIBRetryCount, "NCCL_IB_HCAS": EnvIBHCA,
	} {
		warnings := Misspelt([]string{name})
		require.Len(t, warnings, 1, name)
		assert.Contains(t, warnings[0].Error(), name)
		assert.Contains(t, warnings[0].Error(), meant)
	}
	assert.Empty(t, Misspelt([]string{EnvWorkers, "NCCL_DEBUG", "NCCL_NET_PLUGIN", "WEFT_TEST_ROLE", "PATH"}))
	assert.Empty(t, Misspelt([]string{"NCCL_NVB_DISABLE", "NCCL_GIN_IB_TC", "NCCL_IB_OOO_RQ", "NCCL_IB_PKEY_VALUE", "RCCL_MSCCL_ENABLE"}))
}
