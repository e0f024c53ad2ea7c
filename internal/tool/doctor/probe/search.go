package probe

import (
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/host/sysroot"
)

// The variables that name the network plugins that NCCL tries, and its profiler.
const (
	EnvPlugin   = "NCCL_NET_PLUGIN"
	EnvProfiler = "NCCL_PROFILER_PLUGIN"
)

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
		plugins = append(plugins, libraryNames(entry, LibraryStem(rccl)))
	}
	return plugins[:min(len(plugins), maxPlugins)]
}

func profilerStem(rccl bool) string { return strings.TrimSuffix(LibraryStem(rccl), "net") + "profiler" }

// libraryNames lists what NCCL asks the loader for, given the name of one plugin.
func libraryNames(entry, stem string) []string {
	switch {
	case entry == "":
		return []string{stem + ".so"}
	case strings.HasPrefix(entry, "lib") && strings.HasSuffix(entry, ".so") || strings.Contains(entry, "/"):
		return []string{entry}
	}
	return []string{entry, stem + "-" + entry + ".so"}
}
