package rails

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/host/sysroot/systree"
)

// machine is a sysfs tree and the NICs in it, which are named a, b, c and so on.
type machine struct {
	files systree.Files
	nics  []transport.RailInfo
}

// function adds a PCI function at a position such as "00:01.0/01:00.0".
func (m *machine) function(position, class, vendor string) string {
	dir := "/sys/devices/pci0000:00/0000:" + strings.ReplaceAll(position, "/", "/0000:")
	m.files[dir+"/class"], m.files[dir+"/vendor"] = class, vendor
	m.files["/sys/bus/pci/devices/"+path.Base(dir)] = systree.Link(dir)
	return dir
}

func (m *machine) gpu(position string) { m.function(position, "0x030200", vendorNVIDIA) }

func (m *machine) nic(position string) *transport.RailInfo {
	nic := transport.RailInfo{Name: string(rune('a' + len(m.nics))), Transport: "ib", Port: 1, SpeedMbps: 100000}
	if position != "" {
		nic.PCIPath = m.function(position, "0x020000", "0x15b3")
	}
	m.nics = append(m.nics, nic)
	return &m.nics[len(m.nics)-1]
}

// port is the position behind one downstream port of a switch.
func port(switchNumber, number int) string {
	return fmt.Sprintf("00:0%[1]d.0/%[1]d0:00.0/%[1]d1:0%[2]x.0/%02[3]x:00.0", switchNumber, number, 16*switchNumber+2+number)
}

func (m *machine) fillSwitch(number, gpus, nics int) {
	for i := range gpus {
		m.gpu(port(number, i))
	}
	for i := range nics {
		m.nic(port(number, gpus+i))
	}
}

func arrange(t *testing.T, build func(*machine), wanted config.Rails) (string, error) {
	m := &machine{files: systree.Files{}}
	build(m)
	groups, err := Arrange(systree.Build(t, m.files), m.nics, wanted)
	devices := make([]string, len(groups))
	for i, group := range groups {
		for _, rail := range group {
			devices[i] += m.nics[rail].Name
		}
	}
	return strings.Join(devices, " "), err
}

func TestByPosition(t *testing.T) {
	for _, c := range []struct {
		name, devices string
		build         func(*machine)
	}{
		{"both ports of a card", "ac b", func(m *machine) { m.nic("00:01.0/01:00.0"); m.nic("00:02.0/02:00.0"); m.nic("00:01.0/01:00.1") }},
		{"two ports of one function", "ab", func(m *machine) { m.nic("00:01.0/01:00.0"); m.nic("00:01.0/01:00.0") }},
		{"a card on two fabrics", "a b", func(m *machine) { m.nic("00:01.0/01:00.0"); m.nic("00:01.0/01:00.1").Transport = "roce" }},
		{"T7 four NICs with each GPU", "abcd efgh", func(m *machine) { m.fillSwitch(1, 1, 4); m.fillSwitch(2, 1, 4) }},
		{"a NIC for each GPU of a switch", "a b", func(m *machine) { m.fillSwitch(1, 2, 2) }},
		{"two NICs for each GPU of a switch", "ab cd", func(m *machine) { m.fillSwitch(1, 2, 4) }},
		{"no equal shares", "a b c", func(m *machine) { m.fillSwitch(1, 2, 3) }},
		{"more than a device takes", "abcde fghij", func(m *machine) { m.fillSwitch(1, 1, 10) }},
		{"a switch without a GPU", "a b", func(m *machine) { m.fillSwitch(1, 0, 2); m.fillSwitch(2, 1, 0) }},
		{"a display is no GPU", "a b", func(m *machine) { m.fillSwitch(1, 0, 2); m.function(port(1, 5), "0x030000", "0x1a03") }},
		{"an AMD accelerator is one", "ab", func(m *machine) { m.fillSwitch(1, 0, 2); m.function(port(1, 5), "0x120000", vendorAMD) }},
		{"a slower storage NIC", "a b", func(m *machine) { m.fillSwitch(1, 1, 1); m.nic(port(1, 5)).SpeedMbps = 25000 }},
		{"one NIC has GPUDirect", "a b", func(m *machine) { m.fillSwitch(1, 1, 1); m.nic(port(1, 5)).GPU = true }},
		{"a NIC one switch further", "a b", func(m *machine) {
			m.gpu(port(1, 0) + "/30:00.0/31:00.0")
			m.nic(port(1, 0) + "/30:01.0/32:00.0")
			m.nic(port(1, 1))
		}},
		{"T6 a flat bus", "a b", func(m *machine) { m.nic("00:1a.0"); m.nic("00:1b.0"); m.gpu("00:1c.0") }},
		{"virtual interfaces", "a b", func(m *machine) { m.nic(""); m.nic("") }},
		{"virtio functions of one slot", "a b", func(m *machine) {
			m.files[m.nic("00:03.0").PCIPath+"/vendor"] = vendorVirtio
			m.files[m.nic("00:03.1").PCIPath+"/vendor"] = vendorVirtio
		}},
		{"virtual functions", "a b c", func(m *machine) {
			physical := systree.Link(m.nic("00:01.0/01:00.0").PCIPath)
			m.files[m.nic("00:01.0/01:00.2").PCIPath+"/physfn"] = physical
			m.files[m.nic("00:01.0/01:00.3").PCIPath+"/physfn"] = physical
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			devices, err := arrange(t, c.build, config.Rails{})
			require.NoError(t, err)
			assert.Equal(t, c.devices, devices)
		})
	}
}

func TestListed(t *testing.T) {
	listed := func(groups ...[]string) (string, error) {
		return arrange(t, func(m *machine) { m.fillSwitch(1, 1, 3); m.nic("").Transport = "roce" }, config.Rails{Listed: true, Groups: groups})
	}
	devices, err := listed()
	require.NoError(t, err)
	assert.Equal(t, "a b c d", devices)
	devices, err = listed([]string{"c", "a:1"})
	require.NoError(t, err)
	assert.Equal(t, "ca b d", devices)

	_, err = listed([]string{"a", "e"})
	require.ErrorContains(t, err, `"e" is not among the NICs in use, which are a, b, c, d`)
	_, err = listed([]string{"a"}, []string{"a:1"})
	require.ErrorContains(t, err, "a is named twice")
	_, err = listed([]string{"a", "d"})
	require.ErrorContains(t, err, "a (ib) and d (roce) cannot be one device")
}
