package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/tool/doctor/probe"
)

func confFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "nccl.conf")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestEnvListsValuesSourcesAndWarnings(t *testing.T) {
	system := confFile(t, "NCCL_WEFT_WORKERS=2\nNCCL_SOCKET_IFNAME=\"eth0\"\n")
	var out strings.Builder
	require.NoError(t, runEnv(t.Context(), &out, []string{"NCCL_WEFT_WORKERS= 4", "NCCL_WEFT_WORKER=1"}, probe.ConfFiles{System: system}, false))

	assert.Contains(t, out.String(), "NCCL_WEFT_WORKERS: 4 (environment)")
	assert.Contains(t, out.String(), "NCCL_SOCKET_IFNAME: eth0 ("+system+":2)")
	assert.Contains(t, out.String(), "NCCL_WEFT_CONNECT_TIMEOUT: 20s (default)")
	assert.Contains(t, out.String(), "warning: "+system+`:2: NCCL_SOCKET_IFNAME="\"eth0\""`)
	assert.Contains(t, out.String(), "did you mean NCCL_WEFT_WORKERS?")
	for _, setting := range config.Declared() {
		assert.Contains(t, out.String(), setting.Help)
	}
}

func TestEnvFailsOnAMalformedValueAndStillReports(t *testing.T) {
	system := confFile(t, "NCCL_WEFT_BACKEND=socket\n")
	var out strings.Builder
	require.ErrorContains(t, runEnv(t.Context(), &out, nil, probe.ConfFiles{System: system}, true), system+`:1: NCCL_WEFT_BACKEND="socket"`)

	var report envReport
	require.NoError(t, json.Unmarshal([]byte(out.String()), &report))
	assert.Len(t, report.Errors, 1)
	assert.Len(t, report.Settings, len(config.Declared()))
	assert.True(t, report.Settings[0].Malformed)
	assert.Nil(t, report.Settings[1].Raw)
}

func TestEnvCommandReadsTheFileThatTheEnvironmentNames(t *testing.T) {
	t.Setenv("NCCL_CONF_FILE", confFile(t, "NCCL_WEFT_PORT_RANGE=50000:50100\n"))
	var out strings.Builder
	root := newRootCommand()
	root.SetOut(&out)
	root.SetArgs([]string{"env", "--json"})
	require.NoError(t, root.Execute())
	assert.Contains(t, out.String(), `"value": "50000-50100"`)
}
