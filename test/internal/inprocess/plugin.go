// Package inprocess loads the plugin into a test's own process, which then holds both ends of each connection.
// The plugin reads its settings once, so such a test runs under harness.Isolated.
package inprocess

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// Timeout is how long anything may take before it counts as a hang.
const Timeout = 30 * time.Second

// Plugin is weft, loaded into a process. It holds both ends of each link.
type Plugin struct {
	*nccl.Net
	t               testing.TB
	infos, warnings []string
	// ExpectsWarnings is for a fault whose warnings depend on timing.
	ExpectsWarnings bool
}

// LoadCopy loads a copy of the plugin, which is a node of its own, under more settings. All copies write to one log.
func LoadCopy(t testing.TB, path string, settings ...string) *Plugin {
	t.Helper()
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		require.NoError(t, nccl.Setenv(name, value))
	}
	return Load(t, harness.CopyLibrary(t, path))
}

// Load fails the test at its end for any warning that nobody took.
func Load(t testing.TB, path string) *Plugin {
	t.Helper()
	runtime.LockOSThread() // each thread that connects gets a lane of its own
	library, err := nccl.Open(path, nccl.NewestFirst)
	require.NoError(t, err)
	p := &Plugin{t: t}
	p.Net, err = library.Init(nccl.Config{})
	require.NoError(t, err)
	t.Cleanup(func() {
		if warnings := p.TakeWarnings(); !p.ExpectsWarnings {
			assert.Empty(t, warnings, "unexpected warnings")
		}
	})
	return p
}

func (p *Plugin) readLog() {
	for _, line := range nccl.TakeLog() {
		p.t.Log(line.Text)
		if line.Level == nccl.LogWarn {
			p.warnings = append(p.warnings, line.Text)
		} else {
			p.infos = append(p.infos, line.Text)
		}
	}
}

// TakeWarnings returns those that nobody has taken yet.
func (p *Plugin) TakeWarnings() (warnings []string) {
	p.readLog()
	warnings, p.warnings = p.warnings, nil
	return warnings
}

// WarnedOnce waits for a warning with all the fragments, requires that it is the
// only one, and takes it.
func (p *Plugin) WarnedOnce(fragments ...string) {
	p.t.Helper()
	var found []string
	Await(p.t, "a warning with "+strings.Join(fragments, " ... "), func() bool {
		found = p.Warnings(fragments...)
		return len(found) > 0
	})
	require.Len(p.t, found, 1)
	p.warnings = slices.DeleteFunc(p.warnings, func(line string) bool { return line == found[0] })
}

// Warnings returns the warnings not yet taken that hold all the fragments.
func (p *Plugin) Warnings(fragments ...string) []string {
	p.readLog()
	return harness.Containing(p.warnings, fragments...)
}

// LoggedOnce requires exactly one line of information with all the fragments.
func (p *Plugin) LoggedOnce(fragments ...string) {
	p.t.Helper()
	p.readLog()
	assert.Len(p.t, harness.Containing(p.infos, fragments...), 1, "%q", fragments)
}

// AllProperties returns those of each device.
func (p *Plugin) AllProperties() (all []nccl.Properties) {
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

// Names returns those of the devices.
func (p *Plugin) Names() (names []string) {
	for _, device := range p.AllProperties() {
		names = append(names, device.Name)
	}
	return names
}

// Await polls until a condition holds.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	harness.Await(t, Timeout, what, done)
}
