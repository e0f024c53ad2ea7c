package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"weft/internal/wire"
)

// EnvRails groups NICs into devices.
const EnvRails = "NCCL_WEFT_RAILS"

// Rails says which NICs form one device. The zero value leaves that to their
// PCI positions.
type Rails struct {
	// Listed says that Groups holds every group, even if it is empty.
	Listed bool
	Groups [][]string
}

var railsSetting = Setting{
	Name: EnvRails, Type: "name groups", Default: "auto", store: storeRails,
	Accepts: fmt.Sprintf("auto, none, or groups of up to %d exact names such as eth0+eth1,eth2+eth3", wire.MaxRails),
	Help: "Which NICs work together as one device. " +
		"With auto, weft groups the ports of one card, and NICs of the same kind that serve one GPU. " +
		"With none, each NIC is its own device.",
}

var (
	spacedPlus     = regexp.MustCompile(`\s*\+\s*`)
	groupSeparator = regexp.MustCompile(`[\s,;]+`)
)

func storeRails(s *Settings, raw string) (stored, error) {
	switch keyword(raw) {
	case "auto":
		return stored{}, nil
	case "none":
		s.Rails = Rails{Listed: true}
		return stored{spelling: "none"}, nil
	}
	texts := groupSeparator.Split(strings.Trim(spacedPlus.ReplaceAllString(Clean(raw), "+"), ",; "), -1)
	var groups [][]string
	var seen []string
	for _, text := range texts {
		names := strings.Split(text, "+")
		if len(names) > wire.MaxRails {
			return stored{}, fmt.Errorf("a group has %d names", len(names))
		}
		for _, name := range names {
			if name == "" {
				return stored{}, errors.New("a name is missing")
			}
			if slices.Contains(seen, name) {
				return stored{}, fmt.Errorf("%s is named twice", Quote(name))
			}
			seen = append(seen, name)
		}
		groups = append(groups, names)
	}
	s.Rails = Rails{Listed: true, Groups: groups}
	return stored{spelling: strings.Join(texts, ",")}, nil
}
