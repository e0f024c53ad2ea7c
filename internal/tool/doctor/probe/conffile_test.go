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
	user := writeFile(t, ".nccl.conf", "# comment=1\n\nA=user\nB=user\nB=user\n")
	system := writeFile(t, "nccl.conf", "A=system\nB=system\nC==system")
	environ := []string{"A=real", "HOME=" + filepath.Dir(user)}

	env, warnings := ConfFiles{System: system}.Read(environ)
	assert.Empty(t, warnings)
	assert.Equal(t, config.Variable{Value: "real", Source: config.FromEnvironment, Overruled: []string{user + ":3", system + ":1"}}, env["A"])
	assert.Equal(t, config.Variable{Value: "user", Source: user + ":4", Overruled: []string{user + ":5", system + ":2"}}, env["B"])
	assert.Equal(t, config.Variable{Value: "=system", Source: system + ":3"}, env["C"])

	env, warnings = ConfFiles{System: system}.Read(append(environ, "NCCL_CONF_FILE="+user+".missing"))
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
		{"A=1\nA=2\n", "1", "first line wins"},
		{"ENV A=1\n", "", "write A=1"},
		{"export\tA=1\n", "", "write A=1"},
		{"A=1 NCCL_B=2\n", "1 NCCL_B=2", "NCCL_B needs a line of its own"},
		{"NCCL_CONF_FILE=/etc/other.conf\n", "", "only in the environment"},
		{strings.Repeat("A=1\n", 1025), "", "more than 1024 settings"},
		{"A: 1\n", "", "not NAME=VALUE"},
		{"# comment\rA=1\r", "", "lone carriage return"},
		{"\xff\xfeA\x00=\x001\x00", "", "UTF-16"},
	} {
		env, warnings := ConfFiles{System: writeFile(t, "nccl.conf", c.content)}.Read(nil)
		assert.Equal(t, c.value, env["A"].Value, config.Quote(c.content))
		if c.warning == "" {
			assert.Empty(t, warnings)
		} else if assert.Len(t, warnings, 1) {
			assert.Contains(t, warnings[0].Text, c.warning)
		}
	}
}

func TestAHomeThatIsNotTheAccounts(t *testing.T) {
	home := func(name, content string) string { return filepath.Dir(writeFile(t, name, content)) }

	env, warnings := ConfFiles{AccountHome: home(".nccl.conf", "B=account")}.Read([]string{"HOME=" + home(".nccl.conf", "A=home")})
	assert.Equal(t, "home account", env["A"].Value+" "+env["B"].Value)
	assert.Len(t, warnings, 2)

	env, warnings = ConfFiles{RCCL: true, AccountHome: home(".rccl.conf", "B=account\r\n")}.Read([]string{"HOME=" + home(".rccl.conf", "A=home")})
	assert.NotContains(t, env, "A")
	assert.Equal(t, "account\r", env["B"].Value, "RCCL keeps the carriage return")
	assert.Len(t, warnings, 2)
}
