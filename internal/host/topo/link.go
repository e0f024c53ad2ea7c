package topo

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"weft/internal/host/sysroot"
)

// Link is a PCIe link. A zero field is unknown.
type Link struct {
	GTs   float64 `json:"gt_per_s"`
	Width int     `json:"width"`
}

// generation has the spellings of a speed that NCCL knows, and its figure for
// one lane in units of 100 Mb/s.
type generation struct {
	gts       float64
	spellings []string
	lane      float64
}

var generations = []generation{
	{2.5, []string{"2.5 GT/s PCIe", "2.5 GT/s"}, 15},
	{5, []string{"5.0 GT/s PCIe", "5 GT/s"}, 30},
	{8, []string{"8.0 GT/s PCIe", "8 GT/s"}, 60},
	{16, []string{"16.0 GT/s PCIe", "16 GT/s"}, 120},
	{32, []string{"32.0 GT/s PCIe", "32 GT/s"}, 240},
	{64, []string{"64.0 GT/s PCIe"}, 480},
}

// What NCCL assumes of a link that does not say.
const (
	assumedLane  = 60
	assumedWidth = 16
)

// maxWidth is the widest link; sysfs reports 63 or 255 where there is none.
const maxWidth = 32

func generationOf(gts float64) (generation, bool) {
	for _, g := range generations {
		if g.gts == gts {
			return g, true
		}
	}
	return generation{lane: assumedLane}, false
}

// SpeedAsNCCL reads a link_speed as NCCL does, by prefix. It is 0 for other text.
func SpeedAsNCCL(text string) float64 {
	for _, g := range generations {
		for _, spelling := range g.spellings {
			if strings.HasPrefix(text, spelling) {
				return g.gts
			}
		}
	}
	return 0
}

var leadingNumber = regexp.MustCompile(`^\d+(\.\d+)?`)

// ParseSpeed reads any spelling of a PCIe speed in GT/s. It is 0 for other text.
func ParseSpeed(text string) float64 {
	gts, _ := strconv.ParseFloat(leadingNumber.FindString(strings.TrimSpace(text)), 64)
	g, _ := generationOf(gts)
	return g.gts
}

// ParseWidth reads a number of lanes. It is 0 for other text.
func ParseWidth(text string) int {
	width, err := strconv.Atoi(text)
	if err != nil || width < 0 || width > maxWidth {
		return 0
	}
	return width
}

func readLink(root sysroot.Root, dir string) Link {
	return Link{ParseSpeed(root.Text(dir + "/max_link_speed")), ParseWidth(root.Text(dir + "/max_link_width"))}
}

// limitedBy is the link between two ends, either of which may not say.
func (l Link) limitedBy(port Link) Link {
	return Link{lesserKnown(l.GTs, port.GTs), lesserKnown(l.Width, port.Width)}
}

func lesserKnown[T int | float64](a, b T) T {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// Known reports whether both speed and width are.
func (l Link) Known() bool { return l.GTs != 0 && l.Width != 0 }

// Speed is the link_speed that NCCL understands, or nothing if it is unknown.
func (l Link) Speed() string {
	if g, known := generationOf(l.GTs); known {
		return g.spellings[0]
	}
	return ""
}

// GBs is the bandwidth in GB/s that NCCL plans with.
func (l Link) GBs() float64 {
	g, _ := generationOf(l.GTs)
	if l.Width == 0 {
		l.Width = assumedWidth
	}
	return float64(l.Width) * g.lane / 80
}

// Implausible reports a link that no GPU sits behind, but emulated bridges claim.
func (l Link) Implausible() bool { return l.GTs == generations[0].gts || l.Width == 1 }

func (l Link) String() string {
	if !l.Known() {
		return fmt.Sprintf("link unknown, taken as %.3g GB/s", l.GBs())
	}
	return fmt.Sprintf("%g GT/s x%d, %.3g GB/s", l.GTs, l.Width, l.GBs())
}

// LinkFor returns the slowest kind of link that carries a bandwidth in GB/s, or else the fastest.
func LinkFor(gbs float64) (link Link) {
	for _, g := range generations {
		if link = (Link{g.gts, int(math.Ceil(gbs * 80 / g.lane))}); link.Width <= maxWidth {
			return link
		}
	}
	return Link{link.GTs, maxWidth}
}
