package fabrics

// libfabric's real efa provider, over a fake device.

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/tool/conformance"
	"weft/test/internal/fakeefa"
	"weft/test/internal/harness"
)

func TestConformanceOnEFA(t *testing.T) {
	t.Parallel()
	for model, cases := range map[fakeefa.Model]string{fakeefa.P4d: hardest, fakeefa.P5: whole, fakeefa.P5en: hardest} {
		t.Run(model.Product, func(t *testing.T) {
			t.Parallel()
			if !isRecent(t) {
				cases = one // the run on the recent libfabric has the rest
			}
			fabric := fakeefa.New(t, model.WithNICs(1))
			check(t, cases, conformance.Options{Library: harness.PlainLibrary(t), Shrink: 64, Stretch: 2, Env: fabric.Env(0)})
			assert.Positive(t, fabric.Counts(0)[0].Overtakes)
		})
	}
}
