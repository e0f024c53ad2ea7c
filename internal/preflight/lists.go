package preflight

// NCCL_ALGO and NCCL_PROTO, which NCCL reads as [COLLECTIVE:][^]WORD,...;...

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"weft/internal/advice"
	"weft/internal/config"
)

const envAlgorithms = "NCCL_ALGO"

var (
	collectives = []string{"AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce"}
	algorithms  = []string{"Ring", "Tree", "NVLS", "NVLSTree", "PAT", "CollNetDirect", "CollNetChain"}
	protocols   = []string{"Simple", "LL", "LL128"}
)

func (j Job) checkLists() (notices []advice.Notice) {
	notices = slices.Concat(j.checkList(config.EnvProto, protocols), j.checkList(envAlgorithms, algorithms))
	raw := j.Env[envAlgorithms].Value
	if len(notices) == 0 && raw != "" && !strings.Contains(raw, ":") && !allowsRing(raw) {
		notices = append(notices, advice.Notice{
			Kind: advice.Risk, Cure: advice.Write(envAlgorithms, "allreduce:"+raw),
			Text: j.shown(envAlgorithms) + " leaves a broadcast no algorithm, and NCCL 2.24 and later then fail that call",
		})
	}
	return notices
}

func allowsRing(list string) bool {
	list, excludes := strings.CutPrefix(list, "^")
	return isAmong("Ring", strings.Split(list, ",")) != excludes
}

func isAmong(word string, known []string) bool {
	return slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, word) })
}

func (j Job) checkList(name string, known []string) []advice.Notice {
	raw := j.Env[name].Value
	unknown, found := firstUnknown(raw, known)
	if !found {
		return nil
	}
	cure := advice.Unset(name)
	if meant := respell(raw, known); meant != "" {
		cure = advice.Write(name, meant)
	}
	return []advice.Notice{{
		Kind: advice.Value, Cure: cure,
		Text: fmt.Sprintf("%s: NCCL 2.24 and later fail to start on %s, and earlier releases skip it", j.shown(name), config.Quote(unknown)),
	}}
}

func split(text string, separator rune) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == separator })
}

// firstUnknown reads a value as NCCL does.
func firstUnknown(raw string, known []string) (text string, found bool) {
	for i, clause := range split(raw, ';') {
		parts := split(clause, ':')
		switch {
		case len(parts) == 0 || len(parts) == 1 && (i > 0 || raw[0] == ';'): // only the first may lack a collective
			return clause, true
		case len(parts) > 1 && !isAmong(parts[0], collectives):
			return parts[0], true
		}
		for _, word := range split(strings.TrimPrefix(parts[min(len(parts)-1, 1)], "^"), ',') {
			if !isAmong(word, known) {
				return word, true
			}
		}
	}
	return "", false
}

// respell returns the nearest value that NCCL takes, or nothing if a word is like none that it knows.
func respell(raw string, known []string) string {
	var clauses []string
	for _, clause := range split(config.Clean(raw), ';') {
		prefix, list, isScoped := strings.Cut(config.Clean(clause), ":")
		if !isScoped {
			prefix, list = "", prefix
		} else if prefix = config.Meant(config.Clean(prefix), collectives) + ":"; prefix == ":" {
			return ""
		}
		if strings.HasPrefix(config.Clean(list), "^") {
			prefix += "^"
		}
		words := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '^' || unicode.IsSpace(r) })
		for i, word := range words {
			if words[i] = config.Meant(config.Clean(word), known); words[i] == "" {
				return ""
			}
		}
		if !isScoped && len(clauses) > 0 { // the ; stands for a comma
			clauses[len(clauses)-1] += "," + strings.Join(words, ",")
		} else {
			clauses = append(clauses, prefix+strings.Join(words, ","))
		}
	}
	meant := strings.Join(clauses, ";")
	if _, stillBad := firstUnknown(meant, known); stillBad {
		return ""
	}
	return meant
}
