package topo_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/host/topo/topotest"
)

func TestG5HasItsNICBesideTheLastFourGPUs(t *testing.T) {
	layers := []systree.Files{topotest.EFA.At("pci0000:00/0000:00:15.0", "efa_0")}
	for gpu := range 8 {
		layers = append(layers, topotest.GPU.At(fmt.Sprintf("pci0000:00/0000:00:%02x.0", 0x16+gpu)))
	}
	m := topo.Read(systree.Build(t, layers...))
	draft := m.NewDraft("1", topo.Processor{})
	for _, group := range m.EC2Layout("g5.48xlarge") {
		draft.Place(group)
	}
	var distances []topo.Distance
	for _, gpu := range m.GPUs() {
		distances = append(distances, m.View(draft.System).Distance(gpu.ID, "0000:00:15.0"))
	}
	assert.Equal(t, "[SYS SYS SYS SYS PHB PHB PHB PHB]", fmt.Sprint(distances))
	assert.Nil(t, m.EC2Layout("p4d.24xlarge"), "the GPUs are not where that type has them")
}
