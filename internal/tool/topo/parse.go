package topo

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/topo"
)

var typedBusID = regexp.MustCompile(`^(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([01]?[0-9a-f])\.([0-7])$`)

// ParseBusID also takes the spellings of lspci (3b:00.0) and nvidia-smi (00000000:3B:00.0).
func ParseBusID(text string) (topo.BusID, error) {
	match := typedBusID.FindStringSubmatch(strings.ToLower(config.Clean(text)))
	if match == nil {
		return "", fmt.Errorf("%s is not a PCI address such as 0000:3b:00.0", config.Quote(text))
	}
	hex := func(digits string) int {
		number, _ := strconv.ParseInt(digits, 16, 64) // the domain may be empty
		return int(number)
	}
	return topo.NewBusID(hex(match[1]), hex(match[2]), hex(match[3]), hex(match[4])), nil
}

// InventBusID returns the first address of the form ffff:ff:NN.0 that is not taken.
func InventBusID(taken func(topo.BusID) bool) topo.BusID {
	const slots = 32
	for n := 1; ; n++ {
		if id := topo.NewBusID(0xffff, 0xff-n/slots, n%slots, 0); !taken(id) {
			return id
		}
	}
}

// ParseLink reads a link typed as 32x16: GT/s, then lanes.
func ParseLink(text string) (topo.Link, bool) {
	speed, width, _ := strings.Cut(strings.ToLower(text), "x")
	link := topo.Link{GTs: topo.ParseSpeed(speed), Width: topo.ParseWidth(strings.TrimSpace(width))}
	return link, link.Known()
}
