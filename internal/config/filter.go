package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Unset stands for a port, rail or plane that is not given.
const Unset = -1

// NameFilter is NCCL's list syntax for devices and interfaces:
// [^][=]name[:port[:rail[:plane]]],... The zero value matches everything.
type NameFilter struct {
	Exclude bool
	Exact   bool // otherwise names are prefixes
	Entries []NameEntry
}

// NameEntry is one element of a NameFilter.
type NameEntry struct {
	Name              string
	Port, Rail, Plane int
}

// IsEmpty reports whether the filter leaves the choice open.
func (f NameFilter) IsEmpty() bool { return len(f.Entries) == 0 }

// Match reports whether the filter lets a name through.
func (f NameFilter) Match(name string) bool { return f.MatchPort(name, Unset) }

// MatchPort reports whether the filter lets one port of a device through.
func (f NameFilter) MatchPort(name string, port int) bool {
	listed := slices.ContainsFunc(f.Entries, func(e NameEntry) bool {
		named := name == e.Name || !f.Exact && strings.HasPrefix(name, e.Name)
		return named && (port == Unset || e.Port == Unset || port == e.Port)
	})
	return f.IsEmpty() || listed != f.Exclude
}

// String spells the filter so that NCCL reads it the same way.
func (f NameFilter) String() string {
	var marks string
	if f.Exclude {
		marks = "^"
	}
	if f.Exact {
		marks += "="
	}
	entries := make([]string, len(f.Entries))
	for i, entry := range f.Entries {
		entries[i] = entry.String()
	}
	return marks + strings.Join(entries, ",")
}

func (e NameEntry) String() string {
	var fields string
	for _, number := range []int{e.Port, e.Rail, e.Plane} {
		fields += ":"
		if number != Unset {
			fields += strconv.Itoa(number)
		}
	}
	return e.Name + strings.TrimRight(fields, ":")
}

// ParseNameFilter reads a list as it was meant. If NCCL would read it
// differently, mismatch says why.
func ParseNameFilter(raw string) (f NameFilter, mismatch string, err error) {
	if word := keyword(raw); word == "auto" || word == "*" {
		return NameFilter{}, "NCCL itself takes that as a name", nil
	}
	list, onlyRanges, _ := expandRanges(comment.ReplaceAllString(raw, "")) // storedList tells the user
	words := strings.FieldsFunc(list, isListSeparator)
	var wildcard bool
	var marks string
	for _, word := range words {
		text := strings.TrimLeft(word, "^=")
		if marks += word[:len(word)-len(text)]; text == "" {
			continue
		}
		if err := f.applyMarks(marks); err != nil {
			return NameFilter{}, "", err
		}
		entry, starred, err := parseNameEntry(text)
		if err != nil {
			return NameFilter{}, "", err
		}
		f.Entries, wildcard, marks = append(f.Entries, entry), wildcard || starred, ""
	}
	if wildcard && f.Exact {
		return NameFilter{}, "", errors.New("= asks for exact names but * for a prefix")
	}
	f.Exact = f.Exact || onlyRanges && !wildcard // mlx5_[0-1] does not mean mlx5_10
	return f, listMismatch(raw), nil
}

func isListSeparator(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune(",;|[]{}"+quotes, r)
}

// applyMarks takes the marks before the next entry. A later entry may only repeat those of the first.
func (f *NameFilter) applyMarks(marks string) error {
	exclude, exact := strings.Contains(marks, "^"), strings.Contains(marks, "=")
	if f.IsEmpty() {
		f.Exclude, f.Exact = exclude, exact
	} else if exclude && !f.Exclude || exact && !f.Exact {
		return errors.New("^ and = cover the whole list and cannot start in the middle")
	}
	return nil
}

func parseNameEntry(text string) (entry NameEntry, starred bool, err error) {
	entry = NameEntry{Name: text, Port: Unset, Rail: Unset, Plane: Unset}
	host, _, _ := strings.Cut(text, "/")
	if _, err := netip.ParseAddr(host); err == nil {
		return entry, false, nil // kept whole, so that the caller can say whose address it is
	}
	fields := strings.Split(text, ":")
	entry.Name, starred = strings.CutSuffix(fields[0], "*")
	numbers := []*int{&entry.Port, &entry.Rail, &entry.Plane}
	if entry.Name == "" || strings.ContainsAny(entry.Name, "*?^=") || len(fields) > 1+len(numbers) {
		return entry, false, fmt.Errorf("%s is not a name or the start of one", Quote(text))
	}
	for i, field := range fields[1:] {
		if field == "" {
			continue
		}
		if *numbers[i], err = strconv.Atoi(field); err != nil || *numbers[i] < Unset {
			return entry, false, fmt.Errorf("%s needs a number after the colon", Quote(text))
		}
	}
	return entry, starred, nil
}

func listMismatch(raw string) string {
	// NCCL reads a number up to its last digit, so white space after a final port is harmless.
	if trimmed := strings.TrimRightFunc(raw, unicode.IsSpace); strings.HasSuffix(strings.TrimRight(trimmed, "0123456789"), ":") {
		raw = trimmed
	}
	stray := strayText(raw)
	names := strings.TrimPrefix(strings.TrimPrefix(raw, "^"), "=")
	if i := strings.IndexAny(names, "^=*;|[]{}"); stray == "" && i >= 0 {
		stray = names[i : i+1]
		if stray == "^" || stray == "=" {
			stray = "misplaced " + stray
		}
	}
	if stray == "" {
		return ""
	}
	return "NCCL itself takes the " + stray + " as part of a name"
}

// MatchAsNCCL reads a list letter by letter, as NCCL does, up to its limit of entries.
func MatchAsNCCL(raw string, limit int) (matches func(name string, port int) bool) {
	var f NameFilter
	raw, f.Exclude = strings.CutPrefix(raw, "^")
	raw, f.Exact = strings.CutPrefix(raw, "=")
	for entry := range strings.SplitSeq(raw, ",") {
		name, rest, _ := strings.Cut(entry, ":")
		port, hasPort := leadingInteger(rest)
		if !hasPort {
			port.value = Unset
		}
		if name != "" && len(f.Entries) < limit {
			f.Entries = append(f.Entries, NameEntry{Name: name, Port: port.value})
		}
	}
	// To NCCL an empty list matches every name, also when it excludes.
	return func(name string, port int) bool { return f.MatchPort(name, port) && (!f.Exclude || !f.IsEmpty()) }
}
