package rails

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/protocol"
	"weft/internal/wire"
)

var withLL128 = protocol.Terms{NoLL128: "set NCCL_PROTO=^LL128"}

var apart = config.Rails{Listed: true}

func (m *machine) devices(t *testing.T, file *topo.Element, wanted config.Rails) []Device {
	root := systree.Build(t, m.files)
	groups, err := Arrange(root, m.nics, wanted)
	require.NoError(t, err)
	return WithStandbys(m.nics, groups, NewLayout(topo.Read(root), file, m.nics), wire.MaxListedRails)
}

// standbys describes them for a machine whose NICs are a device each.
func (m *machine) standbys(t *testing.T, file *topo.Element, protocols protocol.Terms) string {
	return DescribeStandbys(m.nics, m.devices(t, file, apart), protocols)
}

// order lists each device with all of its standbys.
func (m *machine) order(t *testing.T, wanted config.Rails) string {
	var entries []string
	for _, d := range m.devices(t, nil, wanted) {
		entries = append(entries, d.Rails.Names(m.nics, "")+":"+d.Standbys.Names(m.nics, ""))
	}
	return strings.Join(entries, " ")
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
	const all = "(standbys: all other NICs)"
	assert.Equal(t, all, m.standbys(t, nil, withLL128), "for host memory")
	assert.Equal(t, "(standbys a: b; b: a) for receiving GPU memory, as farther NICs need you to set NCCL_PROTO=^LL128; for all else "+all,
		m.withGPUDirect().standbys(t, nil, withLL128))
	assert.Equal(t, all, m.standbys(t, nil, protocol.Terms{}))
}

func TestStandbysComeNearFirst(t *testing.T) {
	m := &machine{files: systree.Files{}}
	m.fillSwitch(1, 2, 2)
	m.fillSwitch(2, 1, 1)
	m.fillSwitch(3, 0, 2)
	const nearFirst = "a:bcde b:acde c:deab d:eabc e:dabc"
	assert.Equal(t, nearFirst, m.order(t, apart))
	assert.Equal(t, nearFirst, m.withGPUDirect().order(t, apart))
}

func TestADeviceListsNoMoreRailsThanItsTermsHold(t *testing.T) {
	m := &machine{files: systree.Files{}}
	for range wire.MaxListedRails + 5 {
		m.nic("")
	}
	devices := m.devices(t, nil, apart)
	assert.Len(t, devices[0].Standbys, wire.MaxListedRails-1)
	assert.Contains(t, DescribeStandbys(m.nics, devices, withLL128), "(standbys a: b c and 45 more; b: c d and 45 more;")
}

func TestARailThatStartsDownIsOnlyAStandby(t *testing.T) {
	m := &machine{files: systree.Files{}}
	m.nic("01:00.0")
	m.nic("01:00.1").StartsDown = true
	m.nic("02:00.0")
	m.nic("03:00.0").StartsDown = true
	assert.Equal(t, "a:cbd c:abd", m.order(t, config.Rails{}))
	assert.Equal(t, "a:cbd c:abd", m.order(t, config.Rails{Listed: true, Groups: [][]string{{"b", "d"}}}))
	assert.Equal(t, "ab:cd c:adb", m.order(t, config.Rails{Listed: true, Groups: [][]string{{"a", "b"}}}), "unless it is named beside one that is up")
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

func TestAStandbyThatCanDoLessComesLater(t *testing.T) {
	m := &machine{files: systree.Files{}}
	m.nic("")
	m.withGPUDirect().nic("").Transport = "other"
	m.nic("")
	gpu := m.nic("")
	gpu.GPU, gpu.StrictOrder = true, true
	m.nic("").DMABuf = true // NCCL would give it memory by address
	assert.Contains(t, m.order(t, apart), "a:dcb ")
	fit, _ := m.devices(t, nil, apart)[0].GPUStandbys(m.nics, protocol.Terms{})
	assert.Equal(t, "d", fit.Names(m.nics, ""))
}
