package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNameFilter(t *testing.T) {
	devices := []string{"mlx5_0", "mlx5_1", "mlx5_2", "mlx5_10"}
	for _, c := range []struct {
		typed, spelling string
		want            []string
		mismatch        string
	}{
		{"", "", devices, ""},
		{"mlx5_1:1", "mlx5_1:1", []string{"mlx5_1", "mlx5_10"}, ""},
		{"mlx5_1:2", "mlx5_1:2", nil, ""},
		{"=mlx5_1:1", "=mlx5_1:1", []string{"mlx5_1"}, ""},
		{"^mlx5_1", "^mlx5_1", []string{"mlx5_0", "mlx5_2"}, ""},
		{"^=mlx5_1", "^=mlx5_1", []string{"mlx5_0", "mlx5_2", "mlx5_10"}, ""},
		{"mlx5_2,,mlx5_0,", "mlx5_2,mlx5_0", []string{"mlx5_0", "mlx5_2"}, ""},
		{"mlx5_0:1\r", "mlx5_0:1", []string{"mlx5_0"}, ""},
		{"mlx5_0::0:1", "mlx5_0::0:1", []string{"mlx5_0"}, ""},
		{"=mlx5_0,=mlx5_1", "=mlx5_0,mlx5_1", []string{"mlx5_0", "mlx5_1"}, "misplaced ="},
		{"^mlx5_0,^mlx5_2", "^mlx5_0,mlx5_2", []string{"mlx5_1", "mlx5_10"}, "misplaced ^"},
		{"=^mlx5_0", "^=mlx5_0", devices[1:], "misplaced ^"},
		{"^ mlx5_0", "^mlx5_0", devices[1:], "space"},
		{"mlx5_0 mlx5_2", "mlx5_0,mlx5_2", []string{"mlx5_0", "mlx5_2"}, "space"},
		{"mlx5_0,mlx5_2\r", "mlx5_0,mlx5_2", []string{"mlx5_0", "mlx5_2"}, "carriage return"},
		{`["mlx5_0", "mlx5_2"]`, "mlx5_0,mlx5_2", []string{"mlx5_0", "mlx5_2"}, "quotes"},
		{"mlx5_0;mlx5_2", "mlx5_0,mlx5_2", []string{"mlx5_0", "mlx5_2"}, ";"},
		{"mlx5_*", "mlx5_", devices, "*"},
		{"mlx5_0|mlx5_2", "mlx5_0,mlx5_2", []string{"mlx5_0", "mlx5_2"}, "|"},
		{"mlx5_0 # not mlx5_2", "mlx5_0", devices[:1], "comment"},
		{"mlx5_[0-1]", "=mlx5_0,mlx5_1", devices[:2], "["},
		{"mlx5_[0,2-3]:1", "=mlx5_0:1,mlx5_2:1,mlx5_3:1", []string{"mlx5_0", "mlx5_2"}, "["},
		{"^mlx5_{0..1}", "^=mlx5_0,mlx5_1", devices[2:], "{"},
		{"mlx5_{0,10},mlx5_[2]", "=mlx5_0,mlx5_10,mlx5_2", []string{"mlx5_0", "mlx5_2", "mlx5_10"}, "{"},
		{"mlx5_[0-1]*", "mlx5_0,mlx5_1", []string{"mlx5_0", "mlx5_1", "mlx5_10"}, "["},
		{"mlx5_[01]", "=mlx5_0,mlx5_1", devices[:2], "["},
		{"^mlx5_[234]", "^=mlx5_2,mlx5_3,mlx5_4", []string{"mlx5_0", "mlx5_1", "mlx5_10"}, "["},
		{"auto", "", devices, "a name"},
	} {
		t.Run(c.typed, func(t *testing.T) {
			filter, mismatch, err := ParseNameFilter(c.typed)
			require.NoError(t, err)
			var got []string
			for _, device := range devices {
				if filter.MatchPort(device, 1) {
					got = append(got, device)
				}
			}
			assert.Equal(t, c.want, got)
			assert.Equal(t, c.spelling, filter.String())
			assert.Contains(t, mismatch, c.mismatch)
			assert.Equal(t, c.mismatch == "", mismatch == "", mismatch)
		})
	}
}

func TestARangeWithoutOneClearMeaningIsNamedAndEndsNoJob(t *testing.T) {
	for _, typed := range []string{"mlx5_[100]", "mlx5_[12]", "mlx5_[3-0]", "mlx5_[a-z]", "mlx5_[!0]", "mlx5_[0-99999]", "mlx5_[]", "mlx5_[0-3", "m[0-1][0-1]"} {
		assert.True(t, warned(t, EnvIBHCA, typed, "no clear range").HCA.Match("mlx5_0"), typed)
	}
	settings, warnings, err := Load(Environment{EnvInterfaces: {Value: "^lo,docker,br-[0-9a-f]"}}.Lookup)
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0].Error(), "brackets as commas. Spell out")
	assert.True(t, settings.Interfaces.Match("eth0"))
	assert.False(t, settings.Interfaces.Match("br-12ab"))
}

func TestNearestFilterThatSelectsSomething(t *testing.T) {
	usable := []string{"mlx5_0", "mlx5_1", "irdma0"}
	all := append([]string{"mlx5_10"}, usable...)
	for typed, wanted := range map[string]string{
		"mlx5-0": "mlx5_0", "MLX_1": "=mlx5_1", "mlx4": "=mlx5_0,mlx5_1", "rdma0,mlx5_00": "irdma0,mlx5_0",
		"mlx5_0-1": "=mlx5_0,mlx5_1", "mlx5_0-mlx5_1": "=mlx5_0,mlx5_1", "mlx5_1,0": "=mlx5_1,mlx5_0", "!mlx5_1": "mlx5_0,irdma0",
		"ens1": "irdma0", "^mlx,irdma": "=mlx5_0,mlx5_1,irdma0",
	} {
		filter, _, err := ParseNameFilter(typed)
		require.NoError(t, err)
		meant := func(word string) string { return map[string]string{"ens1": "irdma0"}[word] }
		assert.Equal(t, wanted, filter.Nearest(usable, all, meant).String(), typed)
	}
}
