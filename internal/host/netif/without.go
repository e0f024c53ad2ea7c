package netif

import (
	"slices"

	"weft/internal/config"
	"weft/internal/host/sysroot"
)

// ChooseWithout returns what Choose would pick if the host lacked some links, as far
// as that may lead to another host.
func ChooseWithout(s config.Settings, lacks func(name string) bool) []Interface {
	links, _ := Links() // they are only spares
	chosen := selectWithout(links, s, lacks)
	for i := range chosen {
		chosen[i].Describe(sysroot.Live)
	}
	return chosen
}

func selectWithout(links []Link, s config.Settings, lacks func(name string) bool) []Interface {
	s.CommID = "" // it would narrow the choice to one, and may cost a DNS query
	chosen, _, _ := Select(slices.DeleteFunc(slices.Clone(links), func(l Link) bool { return lacks(l.Name) }), s, nil)
	return slices.DeleteFunc(chosen, startsWith("docker", "lo", "virbr"))
}
