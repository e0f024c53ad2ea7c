package nic

import (
	"fmt"
	"testing"
	"time"

	"weft/test/internal/harness"
	"weft/test/internal/softnic"
	"weft/test/overhead"
)

// BenchmarkMessage shows what weft adds to NICs that take no time, with failover on.
func BenchmarkMessage(b *testing.B) {
	run := func(name string, load overhead.Load) {
		b.Run(name, func(b *testing.B) {
			fabric := softnic.New(b, softnic.Server(softnic.MLX5, 2))
			fabric.Set(softnic.TakeNoTime)
			load.Env = fabric.Hosts[0].Env()
			load.Report(b, harness.PlainLibrary(b))
		})
	}
	for _, inFlight := range []int{1, 8} {
		for _, size := range []int{8, 4 << 10, 64 << 10, 1 << 20, 16 << 20} {
			run(fmt.Sprintf("%d at once/%d B", inFlight, size), overhead.Load{Turns: 20_000, Size: size, InFlight: inFlight})
		}
	}
	run("after a pause", overhead.Load{Turns: 100, Size: 8, InFlight: 1, Pause: 20 * time.Millisecond})
}
