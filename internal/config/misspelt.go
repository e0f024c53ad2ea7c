package config

import (
	"fmt"
	"slices"
	"strings"

	"weft/internal/advice"
)

const ownPrefix = "NCCL_WEFT_"

// Misspelt returns a warning for each of the names that looks meant for weft
// but is not one of its settings.
func Misspelt(names []string) (warnings []advice.Notice) {
	var known []string
	for _, setting := range Declared() {
		known = append(known, setting.Name)
	}
	for _, name := range names {
		upper := strings.ToUpper(name)
		if strings.HasPrefix(upper, "WEFT_") {
			upper = "NCCL_" + upper
		} else if rest, isRCCLs := strings.CutPrefix(upper, "RCCL_"); isRCCLs {
			upper = "NCCL_" + rest
		}
		if slices.Contains(known, name) || !strings.HasPrefix(upper, "NCCL_") {
			continue
		}
		nearest := Nearest(upper, known)
		completed := slices.IndexFunc(known, func(k string) bool { return strings.HasPrefix(k, upper+"_") })
		if completed >= 0 {
			nearest = known[completed]
		}
		switch distance := editDistance(upper, nearest); {
		case distance == 0, distance <= 2 && isDistinct(upper) && isDistinct(nearest),
			strings.HasPrefix(nearest, ownPrefix) && (distance <= 2 || completed >= 0):
			warnings = append(warnings, advice.Notice{Kind: advice.Setting, Text: fmt.Sprintf("%s is not a setting; did you mean %s?", Quote(name), nearest)})
		case strings.HasPrefix(strings.ToUpper(name), ownPrefix):
			warnings = append(warnings, advice.Notice{Kind: advice.Setting, Text: Quote(name) + " is not a setting and has no effect"})
		}
	}
	return warnings
}

// isDistinct is true of the names that lie far from all others of NCCL's hundreds.
func isDistinct(name string) bool {
	return len(name) >= len(EnvIBHCA) && (strings.HasPrefix(name, "NCCL_IB_") || strings.HasPrefix(name, "NCCL_SOCKET_"))
}

// editDistance counts the insertions, deletions and substitutions that turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
