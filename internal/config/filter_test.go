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
