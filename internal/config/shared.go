package config

import (
	"errors"
	"net/netip"
	"regexp"
	"strings"
	"unicode"
)

// This file parses the variables that weft shares with NCCL and libfabric.

// Family restricts addresses to one IP version.
type Family string

// The values of NCCL_SOCKET_FAMILY. FamilyAny is the zero value.
const (
	FamilyAny  Family = ""
	FamilyIPv4 Family = "AF_INET"
	FamilyIPv6 Family = "AF_INET6"
)

// Allows reports whether addr belongs to the family.
func (f Family) Allows(addr netip.Addr) bool {
	return f == FamilyAny || addr.Is4() == (f == FamilyIPv4)
}

func storeFamily(s *Settings, raw string) (stored, error) { return parseFamily(&s.Family, raw) }

func parseFamily(family *Family, raw string) (stored, error) {
	switch strings.TrimPrefix(keyword(raw), "af_") {
	case "inet", "inet4", "ipv4", "4":
		*family = FamilyIPv4
	case "inet6", "ipv6", "6":
		*family = FamilyIPv6
	case "unspec", "either", "any", "auto":
		return stored{}, nil
	default:
		return stored{}, errors.New("no such address family")
	}
	got := stored{spelling: string(*family)}
	if raw != got.spelling {
		got.mismatch = "NCCL itself ignores this spelling"
	}
	return got, nil
}

func storeInterfaces(s *Settings, raw string) (stored, error) {
	if len(raw) == 1 { // NCCL ignores a value this short
		return stored{}, nil
	}
	filter, mismatch, err := ParseNameFilter(raw)
	if err != nil {
		return stored{}, err
	}
	s.Interfaces = filter
	return storedList(raw, filter, mismatch), nil
}

func storeCommID(s *Settings, raw string) (stored, error) {
	s.CommID = Clean(raw)
	return stored{spelling: s.CommID}, nil
}

// A semicolon layers one provider on another, as in tcp;ofi_rxm.
var providerPattern = regexp.MustCompile(`^\^?[\w;]+(,[\w;]+)*$`)

func storeProvider(s *Settings, raw string) (stored, error) {
	names := strings.FieldsFunc(keyword(raw), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	list := strings.Join(names, ",")
	list = strings.NewReplacer(",;,", ";", ";,", ";", ",;", ";", "^,", "^").Replace(list)
	if strings.HasPrefix(list, "^") {
		list = strings.ReplaceAll(list, ",^", ",")
	}
	if list == "auto" {
		return stored{mismatch: "libfabric itself takes that as a provider's name"}, nil
	}
	if !providerPattern.MatchString(list) {
		return stored{}, errors.New("not a list of providers")
	}
	s.Provider = list
	got := stored{spelling: list}
	if stray := strayText(raw); stray != "" {
		got.mismatch = "libfabric itself takes the " + stray + " as part of a name"
	}
	return got, nil
}

// storeProto keeps nothing: a program may change the variable between communicators.
func storeProto(_ *Settings, raw string) (stored, error) { return stored{spelling: raw}, nil }

func storeNet(s *Settings, raw string) (stored, error) {
	s.Net = raw
	return stored{spelling: raw}, nil
}
