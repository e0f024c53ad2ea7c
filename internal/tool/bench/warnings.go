package bench

import (
	"cmp"
	"fmt"
	"strings"

	"weft/internal/tool/nccl"
)

// detourMark is in each of weft's warnings that traffic takes another route than NCCL chose.
const detourMark = ". Speed: "

// takeWarnings returns what the plugin has warned of since the last call.
func takeWarnings() (warnings []string) {
	for _, line := range nccl.TakeLog() {
		if line.Level == nccl.LogWarn {
			warnings = append(warnings, strings.TrimPrefix(line.Text, "NET/weft "))
		}
	}
	return warnings
}

func firstDetour(warnings []string) string {
	for _, warning := range warnings {
		if strings.Contains(warning, detourMark) {
			return fmt.Sprintf("%.*s", maxErrorText, warning)
		}
	}
	return ""
}

// detourOf takes the ranks' last replies.
func detourOf(ranks [2]reply) string { return printable(cmp.Or(ranks[0].Detour, ranks[1].Detour)) }
