package verbs

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// timeout is how long anything may take before it counts as a hang.
const timeout = 30 * time.Second

// plugin is weft, loaded into a process. It holds both ends of each link.
type plugin struct {
	*nccl.Net
	t               *testing.T
	infos, warnings []string
	// expectsWarnings is for a fault whose warnings depend on timing.
	expectsWarnings bool
}

func load(t *testing.T) *plugin { return loadFrom(t, product("weft.so")) }

// loadFrom fails the test at its end for any warning that nobody took.
func loadFrom(t *testing.T, path string) *plugin {
	t.Helper()
	library, err := nccl.Open(path, nccl.NewestFirst)
	require.NoError(t, err)
	p := &plugin{t: t}
	p.Net, err = library.Init(nccl.Config{})
	require.NoError(t, err)
	t.Cleanup(func() {
		if warnings := p.takeWarnings(); !p.expectsWarnings {
			assert.Empty(t, warnings, "unexpected warnings")
		}
	})
	return p
}

func (p *plugin) readLog() {
	for _, line := range nccl.TakeLog() {
		p.t.Log(line.Text)
		if line.Level == nccl.LogWarn {
			p.warnings = append(p.warnings, line.Text)
		} else {
			p.infos = append(p.infos, line.Text)
		}
	}
}

func (p *plugin) takeWarnings() (warnings []string) {
	p.readLog()
	warnings, p.warnings = p.warnings, nil
	return warnings
}

// warnedOnce waits for a warning with all the fragments, requires that it is the
// only one, and takes it.
func (p *plugin) warnedOnce(fragments ...string) {
	p.t.Helper()
	var found []string
	await(p.t, "a warning with "+strings.Join(fragments, " ... "), func() bool {
		p.readLog()
		found = harness.Containing(p.warnings, fragments...)
		return len(found) > 0
	})
	require.Len(p.t, found, 1)
	p.warnings = slices.DeleteFunc(p.warnings, func(line string) bool { return line == found[0] })
}

func (p *plugin) loggedOnce(fragments ...string) {
	p.t.Helper()
	p.readLog()
	assert.Len(p.t, harness.Containing(p.infos, fragments...), 1, "%q", fragments)
}

func (p *plugin) devices() (all []nccl.Properties) {
	p.t.Helper()
	count, err := p.Devices()
	require.NoError(p.t, err)
	for device := range count {
		properties, err := p.Properties(device)
		require.NoError(p.t, err)
		all = append(all, properties)
	}
	return all
}

func (p *plugin) names() (names []string) {
	for _, device := range p.devices() {
		names = append(names, device.Name)
	}
	return names
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	harness.Await(t, timeout, what, done)
}
