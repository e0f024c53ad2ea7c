package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func loadRails(value string) (Rails, error) {
	s, _, err := Load(func(name string) (string, bool) { return map[string]string{EnvRails: value}[name], name == EnvRails })
	return s.Rails, err
}

func TestRails(t *testing.T) {
	two := Rails{Listed: true, Groups: [][]string{{"eth0", "eth1"}, {"mlx5_0:1"}}}
	for value, want := range map[string]Rails{
		"Auto": {}, "none": {Listed: true}, "eth0+eth1,mlx5_0:1": two, `"eth0 + eth1; mlx5_0:1,"`: two,
	} {
		got, err := loadRails(value)
		require.NoError(t, err, value)
		assert.Equal(t, want, got, value)
	}
	for value, want := range map[string]string{
		"eth0+": "a name is missing", ",": "a name is missing", "a+b,b+c": `"b" is named twice`, "a+b+c+d+e+f+g+h+i": "a group has 9 names",
	} {
		_, err := loadRails(value)
		assert.ErrorContains(t, err, want, value)
	}
}
