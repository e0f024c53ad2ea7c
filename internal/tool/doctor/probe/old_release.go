package probe

// Release 0.2.0 kept no record of its start-up, so its library and its snapshots have only log
// lines. Their words can no longer change.

import (
	"regexp"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/preflight"
)

var (
	oldStartLine     = regexp.MustCompile(`^version [^,]*, back end (\w+)(?:, provider (\w+))?`)
	oldSettingOrPort = regexp.MustCompile(`^(\w+="|\w+:\d+[:,] |"\w+" is not a setting)`)
)

var oldWarnings = []struct {
	words string
	kind  advice.Kind
}{
	{"offers no device", advice.NoDevice},
	{"has RDMA hardware but uses", advice.NoVerbs},
	{"but cannot use it", advice.NoProvider},
	{"narrowed NCCL_PROTO", advice.Narrowed},
	{"may corrupt data", advice.Unsafe},
	{"GPUDirect on ", advice.GPUDirect},
}

func startupOfOldRelease(info, warnings []string) (s preflight.Startup) {
	for _, line := range info {
		if parts := oldStartLine.FindStringSubmatch(line); parts != nil {
			s.Summary, s.Backend, s.Fabric = line, config.Backend(parts[1]), parts[2]
			_, s.Protocols, _ = strings.Cut(line, ", set NCCL_PROTO=")
			s.Protocols, _, _ = strings.Cut(s.Protocols, ", ")
		}
	}
	for _, line := range warnings {
		notice := advice.Notice{Text: line}
		for _, old := range oldWarnings {
			if notice.Kind == advice.Other && strings.Contains(line, old.words) {
				notice.Kind = old.kind
			}
		}
		if notice.Kind == advice.Other && oldSettingOrPort.MatchString(line) {
			notice.Kind = advice.Setting
		}
		s.Notices = append(s.Notices, notice)
	}
	return s
}
