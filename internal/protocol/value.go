// Package protocol keeps NCCL off the protocols that a network cannot carry.
//
// Under LL and LL128 a GPU polls a buffer while it fills, so a flag that lands
// before its data gives a wrong sum. No property of a plugin can say that. The
// only means is NCCL_PROTO, which NCCL reads after the plugin's init.
package protocol

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"weft/internal/config"
)

// Set is a set of NCCL's protocols.
type Set uint8

// The protocols.
const (
	LL Set = 1 << iota
	LL128
	Simple

	all = LL | LL128 | Simple
)

var names = [...]string{"LL", "LL128", "Simple"}

// named returns the empty set for a word that is no protocol.
func named(word string) Set {
	for i, name := range names {
		if strings.EqualFold(word, name) {
			return 1 << i
		}
	}
	return 0
}

// String lists the set as NCCL_PROTO does.
func (s Set) String() string {
	var list []string
	for i, name := range names {
		if s&(1<<i) != 0 {
			list = append(list, name)
		}
	}
	return strings.Join(list, ",")
}

// others is the key of the clause that names no collective.
const others = ""

// value is a parsed NCCL_PROTO: the protocols of each collective that it names.
// Without a clause for the others, NCCL chooses for them.
type value map[string]Set

// parse reads the value as it was meant. After an error the result holds the
// parts that could be read.
func parse(raw string) (v value, err error) {
	v = value{}
	for clause := range strings.SplitSeq(config.Clean(raw), ";") {
		clause = strings.Trim(config.Clean(clause), ":") // to NCCL, "LL128:" is a list
		collective, list, scoped := strings.Cut(clause, ":")
		if !scoped {
			collective, list = others, clause
		}
		switch {
		case clause == "":
			continue
		case !scoped && len(v) > 0:
			err = fmt.Errorf("%s names no collective, and only the first clause may do that", config.Quote(clause))
			continue
		}
		set, unknown := parseList(list)
		if v[strings.ToLower(config.Clean(collective))] = set; unknown != "" {
			err = fmt.Errorf("%s is not LL, LL128 or Simple", config.Quote(unknown))
		}
	}
	return v, err
}

func parseList(list string) (set Set, unknown string) {
	list, excludes := strings.CutPrefix(config.Clean(list), "^")
	for word := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if word = config.Clean(word); excludes {
			word = strings.TrimPrefix(word, "^")
		}
		if set |= named(word); named(word) == 0 {
			unknown = word
		}
	}
	if excludes {
		set = all &^ set
	}
	return set, unknown
}

// parseAsOldNCCL reads the value as NCCL up to 2.23 and the RCCL of its time do.
// They know no clauses and skip unknown words, so to them "^LL128\r" forces LL128 on.
func parseAsOldNCCL(raw string) (set Set) {
	list, excludes := strings.CutPrefix(raw, "^")
	for word := range strings.SplitSeq(list, ",") {
		set |= named(word)
	}
	if excludes {
		return all &^ set
	}
	return set
}

// String is equal for values that mean the same. It names only what is allowed,
// so that a release which misreads it allows less, never more.
func (v value) String() string {
	var clauses []string
	for _, collective := range slices.Sorted(maps.Keys(v)) {
		switch set := v[collective]; {
		case collective == others:
			clauses = append(clauses, set.String())
		case set != v[others] || set == 0:
			clauses = append(clauses, collective+":"+set.String())
		}
	}
	return strings.Join(clauses, ";")
}

// allowed returns what any collective may use, given what NCCL chooses by itself.
func (v value) allowed(automatic Set) (set Set) {
	if _, given := v[others]; !given {
		set = automatic
	}
	for _, own := range v {
		set |= own
	}
	return set
}

// withChoice returns v with what NCCL chooses for the collectives that v leaves to it.
func (v value) withChoice(automatic Set) value {
	filled := value{others: automatic}
	maps.Copy(filled, v)
	return filled
}

// without reports false if some collective would be left with no protocol.
func (v value) without(unsafe, automatic Set) (narrowed value, possible bool) {
	narrowed = value{}
	if automatic&unsafe != 0 {
		narrowed[others] = automatic &^ unsafe
	}
	for collective, set := range v {
		if narrowed[collective] = set &^ unsafe; narrowed[collective] == 0 {
			return nil, false
		}
	}
	return narrowed, true
}

// common returns what every collective may use. It leaves out an LL128 that is
// left to NCCL, as naming that would force it.
func (v value) common() Set {
	set := all
	if _, given := v[others]; !given {
		set = LL | Simple
	}
	for _, own := range v {
		set &= own
	}
	return set
}

// RulesOut reports whether a value of NCCL_PROTO keeps every collective off the protocols.
func RulesOut(raw string, protocols Set) bool {
	given, err := parse(raw)
	return err == nil && given.allowed(all)&protocols == 0
}
