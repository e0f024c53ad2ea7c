package probe

import (
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/host/sysroot"
)

// EnvPlugin names the plugins that NCCL tries.
const EnvPlugin = "NCCL_NET_PLUGIN"

// maxPlugins is NCCL's own limit on the list.
const maxPlugins = 14

// UsesRCCL reports whether the host's GPUs are all AMD's.
func UsesRCCL(root sysroot.Root) bool {
	return slices.Equal(gdr.Inspect(root, config.Defaults()).Vendors(), []gdr.Vendor{gdr.AMD})
}

// LibraryStem is how the file names of network plugins begin.
func LibraryStem(rccl bool) string {
	if rccl {
		return "librccl-net"
	}
	return "libnccl-net"
}

// searchList gives, for each plugin that NCCL tries, the names that it asks the loader for.
func searchList(env config.Lookup, rccl bool) (plugins [][]string) {
	value, isSet := env(EnvPlugin)
	switch {
	case !isSet:
		return [][]string{{LibraryStem(rccl) + ".so"}}
	case strings.EqualFold(value, "none"):
		return nil
	}
	for entry := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' }) {
		names := []string{entry}
		if isFileName := strings.HasPrefix(entry, "lib") && strings.HasSuffix(entry, ".so"); !isFileName && !strings.Contains(entry, "/") {
			names = append(names, LibraryStem(rccl)+"-"+entry+".so")
		}
		plugins = append(plugins, names)
	}
	return plugins[:min(len(plugins), maxPlugins)]
}
