package probe

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weft/internal/config"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestEnvironmentThenUserFileThenSystemFile(t *testing.T) {
	user := writeFile(t, ".nccl.conf", "# comment=1\n\nA=user\nB=user\nB=later\n")
	system := writeFile(t, "nccl.conf", "A=system\nB=system\nC==system")
	environ := []string{"A=real", "HOME=" + filepath.Dir(user)}

	env, warnings := ReadEnvironment(environ, system)
	assert.Empty(t, warnings)
	assert.Equal(t, config.Variable{Value: "real", Source: config.FromEnvironment, Overruled: []string{user + ":3", system + ":1"}}, env["A"])
	assert.Equal(t, config.Variable{Value: "user", Source: user + ":4", Overruled: []string{user + ":5", system + ":2"}}, env["B"])
	assert.Equal(t, config.Variable{Value: "=system", Source: system + ":3"}, env["C"])

	env, warnings = ReadEnvironment(append(environ, "NCCL_CONF_FILE="+user+".missing"), system)
	assert.Equal(t, "system", env["B"].Value, "NCCL_CONF_FILE replaces the file in HOME")
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0].Text, "no such file")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, c := range []struct{ content, value, warning string }{
		{"A=1\r\n", "1", "before 2.30"},
		{"\uFEFF# comment\nA=1\n", "1", ""},
		{"\uFEFFA=1\n", "", "byte order mark"},
		{"export A=1\n", "", "write A=1"},
		{"A = 1\n", "", "write A=1"},
		{"export A=\"1\" # one\n", "", "write A=1"},
		{"A=" + strings.Repeat("1", 2000), strings.Repeat("1", maxValue), "cuts the value"},
		{strings.Repeat("A=1\n", int(maxConfFile)), "", "larger than the limit of 256 KiB"},
		{"A: 1\n", "", "not NAME=VALUE"},
		{"# comment\rA=1\r", "", "lone carriage return"},
		{"\xff\xfeA\x00=\x001\x00", "", "UTF-16"},
	} {
		env, warnings := ReadEnvironment(nil, writeFile(t, "nccl.conf", c.content))
		assert.Equal(t, c.value, env["A"].Value, config.Quote(c.content))
		if c.warning == "" {
			assert.Empty(t, warnings)
		} else if assert.Len(t, warnings, 1) {
			assert.Contains(t, warnings[0].Text, c.warning)
		}
	}
}
