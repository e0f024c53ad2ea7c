package rails

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/protocol"
)

var withLL128 = protocol.Terms{NoLL128: "set NCCL_PROTO=^LL128"}

// standbys describes them for a machine whose NICs are a device each.
func (m *machine) standbys(t *testing.T, file *topo.Element, protocols protocol.Terms) string {
	root := systree.Build(t, m.files)
	groups, err := Arrange(root, m.nics, config.Rails{Listed: true})
	require.NoError(t, err)
	return DescribeStandbys(m.nics, WithStandbys(m.nics, groups, NewLayout(topo.Read(root), file, m.nics)), protocols)
}

func (m *machine) withGPUDirect() *machine {
	for i := range m.nics {
		m.nics[i].GPU, m.nics[i].StrictOrder = true, true
	}
	return m
}

func TestStandbysForGPUMemoryShareItsSwitch(t *testing.T) {
	m := &machine{files: systree.Files{}}
	m.fillSwitch(1, 2, 2)
	m.fillSwitch(2, 1, 1)
	m.fillSwitch(3, 0, 2) // near each other, but not known to be near a GPU
	assert.Equal(t, "(standbys a: b c d; b: c d e; c: d e a; d: e a b; e: a b c)", m.standbys(t, nil, withLL128), "for host memory")

	const nearFirst = "(standbys a: b c d; b: a c d; c: d e a; d: e a b; e: a b c)"
	assert.Equal(t, "(standbys a: b; b: a) for receiving GPU memory, as farther NICs need you to set NCCL_PROTO=^LL128; for all else "+nearFirst,
		m.withGPUDirect().standbys(t, nil, withLL128))
	assert.Equal(t, nearFirst, m.standbys(t, nil, protocol.Terms{}))
}

func TestATopologyFileSaysWhatIsNear(t *testing.T) {
	m := &machine{files: systree.Files{}}
	m.gpu("00:05.0")
	m.nic("00:06.0")
	m.nic("00:07.0")
	assert.Contains(t, m.withGPUDirect().standbys(t, nil, withLL128), "(no standby) for receiving GPU memory")

	file, err := topo.Parse([]byte(`<system><cpu numaid="0"><pci busid="ffff:ff:01.0">
		<pci busid="0000:00:05.0"/><pci busid="0000:00:06.0"/><pci busid="0000:00:07.0"/></pci></cpu></system>`))
	require.NoError(t, err)
	assert.Equal(t, "(standbys a: b; b: a)", m.standbys(t, file, withLL128))
}

func TestAStandbyMustDoAllThatItsDevicePromised(t *testing.T) {
	m := &machine{files: systree.Files{}}
	m.nic("").GPU = true
	m.nic("")
	m.nic("").Transport = "other"
	assert.Equal(t, "(standbys b: a)", m.standbys(t, nil, withLL128))
}
