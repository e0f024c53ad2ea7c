package rails

import (
	"fmt"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/endpoint/transport"
	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/host/topo/topotest"
)

// Each card has 100 Gb/s, and sits behind an inner switch with as narrow a link as its own.
func TestWidenStatesOnlyWhatTheCardsCarryTogether(t *testing.T) {
	narrow := topotest.EFA
	narrow.Class = topo.SwitchClass
	outer, slot := topotest.Switch(topotest.Bridge, 0x10, 3)
	for name, c := range map[string]struct {
		innerSwitches [2]int
		stated        []string
	}{
		"a switch for each": {[2]int{0, 1}, []string{"0000:13:00.0", "0000:40:00.0"}},
		"one for both":      {[2]int{0, 0}, []string{"0000:40:00.0"}},
	} {
		layers := []systree.Files{outer, topotest.GPU.At(slot(2))}
		var nics []transport.RailInfo
		for i, inner := range c.innerSwitches {
			port := fmt.Sprintf("%s/0000:%02x:%02x.0", slot(inner), 0x30+inner, i)
			card := fmt.Sprintf("%s/0000:%02x:00.0", port, 0x40+i)
			layers = append(layers, narrow.At(slot(inner)), narrow.At(port), topotest.EFA.At(card))
			nics = append(nics, transport.RailInfo{PCIPath: path.Join("/sys/devices", card), SpeedMbps: 100_000})
		}
		m := topo.Read(systree.Build(t, layers...))
		draft, both := m.NewDraft("1", topo.Processor{}), Group{0, 1}
		assert.True(t, NewLayout(m, draft.System, nics).Widen(draft, nics, []Group{both}), name)

		var stated []string
		for e := range draft.System.All() {
			if link := (topo.Link{GTs: topo.SpeedAsNCCL(e.Get("link_speed")), Width: topo.ParseWidth(e.Get("link_width"))}); link.Known() {
				stated = append(stated, e.Get("busid"))
				assert.InDelta(t, 24, link.GBs(), 0, name)
			}
		}
		assert.Equal(t, c.stated, stated, name)
		assert.False(t, NewLayout(m, draft.System, nics).Underrates(nics, both), name)
	}
}
