package generate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/host/topo/topotest"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/generate"
)

func firmware(vendor, product string) systree.Files {
	return systree.Files{"/sys/class/dmi/id/sys_vendor": vendor, "/sys/class/dmi/id/product_name": product}
}

var h100Domains = []int{1, 2, 3, 8, 9, 0xa, 0xb, 0xc}

func azure(model string, domains []int) []systree.Files {
	place := func(domain int) string {
		return fmt.Sprintf("LNXSYSTM:00/VMBUS:01/47505500-%04x-0000-3130-444531303244/pci%04[1]x:00/%04[1]x:00:00.0", domain)
	}
	gpu := topotest.GPU
	gpu.Device = model
	layers := []systree.Files{topotest.Guest(lowCPUs, highCPUs), firmware("Microsoft Corporation", "Virtual Machine")}
	for i, domain := range domains {
		layers = append(layers, gpu.On(i/4).At(place(domain)), topotest.ConnectX.On(i/4).At(place(0x101+i), fmt.Sprint("mlx5_ib", i)))
	}
	return layers
}

func generateIn(t *testing.T, guest *topotool.Machine) generate.Result {
	t.Helper()
	result, err := generate.InGuest(guest, forNCCL)
	require.NoError(t, err)
	load(t, result, guest)
	return result
}

func domainsOf(result generate.Result) string {
	return strings.ReplaceAll(outline(result.File), ":00:00.0", "")
}

func TestAzureSizesGetThePublishedLayout(t *testing.T) {
	assert.Equal(t, "0:[0001 0101] [0002 0102] [0003 0103] [0008 0104] 1:[0009 0105] [000a 0106] [000b 0107] [000c 0108]",
		domainsOf(generateIn(t, read(t, azure("0x2330", h100Domains)...))))
	assert.Equal(t, "0:[0001 0101 0002 0102] [0003 0103 0004 0104] 1:[000b 0105 000c 0106] [000d 0107 000e 0108]",
		domainsOf(generateIn(t, read(t, azure("0x20b2", []int{1, 2, 3, 4, 0xb, 0xc, 0xd, 0xe})...))))

	for _, unpublished := range [][]systree.Files{azure("0x2330", h100Domains[:2]), azure("0x2901", h100Domains)} {
		_, err := generate.InGuest(read(t, unpublished...), forNCCL)
		require.ErrorContains(t, err, "flat")
	}
}

func TestAWSP4dGetsThePublishedLayout(t *testing.T) {
	layers := []systree.Files{topotest.Guest(lowCPUs, highCPUs), firmware("Amazon EC2", "p4d.24xlarge")}
	for _, bus := range []string{"10", "20", "90", "a0"} {
		at := "pci0000:" + bus + "/0000:" + bus
		layers = append(layers, topotest.ENA.At(at+":00.0", "eth"+bus), topotest.EFA.At(at+":1b.0", "rdmap"+bus),
			topotest.GPU.At(at+":1c.0"), topotest.GPU.At(at+":1d.0"))
	}
	assert.Equal(t, "0:[10:1c.0 10:1d.0 10:1b.0] [20:1c.0 20:1d.0 20:1b.0] 1:[90:1c.0 90:1d.0 90:1b.0] [a0:1c.0 a0:1d.0 a0:1b.0]",
		outline(generateIn(t, read(t, layers...)).File))
}

func TestAWSP5ComesFromTheLiveTree(t *testing.T) {
	layers := []systree.Files{topotest.Guest(lowCPUs, highCPUs), firmware("Amazon EC2", "p5.48xlarge")}
	for gpu := range 8 {
		bridges, slot := topotest.Switch(topotest.Bridge.On(gpu/4), 0x10+gpu*0x11, 5)
		layers = append(layers, bridges, topotest.GPU.At(slot(4)))
		for port := range 4 {
			layers = append(layers, topotest.EFA.At(slot(port), fmt.Sprint("rdmap", gpu, port)))
		}
	}
	guest := read(t, layers...)
	unforced, err := generate.InGuest(guest, forNCCL)
	require.NoError(t, err)
	assert.Empty(t, unforced.File.Children)

	result, err := generate.InGuest(guest, generate.Options{Library: topotool.NCCL, Force: true})
	require.NoError(t, err)
	require.Len(t, guest.GPUs(), 8)
	for _, view := range []*topo.View{guest.View(nil), load(t, result, guest)} {
		for _, gpu := range guest.GPUs() {
			sameSwitch := guest.Select(func(d *topo.Device) bool { return d.Kind == topo.NIC && view.Distance(gpu.ID, d.ID) == topo.PIX })
			assert.Len(t, sameSwitch, 4)
		}
	}
}

func TestContainerWithHalfTheGPUs(t *testing.T) {
	driver := systree.Files{}
	for minor, domain := range h100Domains {
		driver[fmt.Sprintf("/proc/driver/nvidia/gpus/%04x:00:00.0/information", domain)] = fmt.Sprint("Device Minor: \t ", minor)
		if minor >= 4 {
			driver[fmt.Sprint("/dev/nvidia", minor)] = ""
		}
	}
	result := generateIn(t, read(t, append(azure("0x2330", h100Domains), driver)...))
	assert.Equal(t, "0:[0101] [0102] [0103] [0104] 1:[0009 0105] [000a 0106] [000b 0107] [000c 0108]", domainsOf(result))
	assert.Equal(t, 2, strings.Count(topo.Format(result.File), `arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143"`))
}
