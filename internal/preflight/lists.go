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

const (
	envAlgorithms = "NCCL_ALGO"
	allReduce     = "AllReduce"
)

var (
	collectives = []string{allReduce, "AllGather", "ReduceScatter", "Broadcast", "Reduce"}
	algorithms  = []string{"Ring", "Tree", "NVLS", "NVLSTree", "PAT", "CollNetDirect", "CollNetChain"}
	protocols   = []string{"Simple", "LL", "LL128"}
)

// acrossHosts has the algorithms with which each collective can run on several hosts, without SHARP.
var acrossHosts = map[string][]string{
	allReduce: {"Ring", "Tree", "NVLSTree"}, "AllGather": {"Ring", "PAT"}, "ReduceScatter": {"Ring", "PAT"}, "Broadcast": {"Ring"}, "Reduce": {"Ring"},
}

func (j Job) checkLists() []advice.Notice {
	if unknown := slices.Concat(j.checkList(config.EnvProto, protocols), j.checkList(envAlgorithms, algorithms)); len(unknown) > 0 {
		return unknown
	}
	return slices.Concat(j.checkProtocolsLeft(), j.checkAlgorithmsLeft())
}

func (j Job) checkProtocolsLeft() []advice.Notice {
	raw := j.Env[config.EnvProto].Value
	stranded := keep(collectives, func(collective string) bool { return !allowsAny(raw, collective, protocols) })
	if len(stranded) == 0 {
		return nil
	}
	return []advice.Notice{{
		Kind: advice.Value, Cure: advice.Unset(config.EnvProto),
		Text: fmt.Sprintf("%s leaves %s no protocol, and NCCL then fails that call", j.shown(config.EnvProto), strings.Join(stranded, ", ")),
	}}
}

func (j Job) checkAlgorithmsLeft() []advice.Notice {
	raw := j.Env[envAlgorithms].Value
	// Another network than weft may have SHARP.
	var bySHARP []string
	if len(j.Devices) == 0 && config.NumberAsNCCL(j.Env.Lookup, "NCCL_COLLNET_ENABLE", 0) != 0 {
		bySHARP = []string{"NVLS", "CollNetDirect", "CollNetChain"}
	}
	stranded := keep(collectives, func(collective string) bool {
		offered := acrossHosts[collective]
		if len(offered) > 1 { // SHARP adds nothing to a broadcast or a reduce
			offered = slices.Concat(offered, bySHARP)
		}
		return !allowsAny(raw, collective, offered)
	})
	if len(stranded) == 0 {
		return nil
	}
	notice := advice.Notice{
		Kind: advice.Risk, Cure: advice.Unset(envAlgorithms),
		Text: fmt.Sprintf("%s leaves %s no algorithm between hosts, and NCCL 2.24 and later then fail that call", j.shown(envAlgorithms), strings.Join(stranded, ", ")),
	}
	switch {
	case stranded[0] != allReduce && !strings.Contains(raw, ":"):
		notice.Cure = advice.Write(envAlgorithms, "allreduce:"+raw)
	case stranded[0] == allReduce && !allowsAny(raw, allReduce, []string{"NVLS"}): // not even on one host
		notice.Kind = advice.Value
	}
	return []advice.Notice{notice}
}

func keep(words []string, wanted func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !wanted(word) })
}

// allowsAny is for a value without an unknown word. The last clause that covers the collective decides.
func allowsAny(raw, collective string, offered []string) bool {
	for _, clause := range slices.Backward(split(raw, ';')) {
		if parts := split(clause, ':'); len(parts) == 1 || strings.EqualFold(parts[0], collective) {
			list, excludes := strings.CutPrefix(parts[min(len(parts)-1, 1)], "^")
			return slices.ContainsFunc(offered, func(word string) bool { return isAmong(word, split(list, ',')) != excludes })
		}
	}
	return true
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
