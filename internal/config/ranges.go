package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weft/internal/advice"
)

// maxExpanded is more names than a host has NICs.
const maxExpanded = 256

var (
	// numberedName is a name with numbers in a shell's or Slurm's brackets, as in mlx5_[0-3,6] or eth{0..3}.
	numberedName = regexp.MustCompile(`([\w.-]+)(\[[^\]]*\]|\{[^}]*\})([\w.:*-]*)`)
	openRange    = regexp.MustCompile(`[\w.-][\[{]`)
	numberRange  = regexp.MustCompile(`^(0|[1-9]\d{0,4})(?:(?:-|\.\.)(0|[1-9]\d{0,4}))?$`)
	// To a shell [12] is 1 or 2, and to Slurm it is 12.
	runOfDigits = regexp.MustCompile(`^\[(\d{2,})\]$`)
	// shorthand is what people write without brackets: mlx5_0-3, mlx5_0-mlx5_3, or the 1 of mlx5_0,1.
	shorthand = regexp.MustCompile(`^(.*?\D)??(\d+)(?:-(?:.*\D)?(\d+))?$`)
)

// storedList warns of an unclear range. That is no error, as NCCL runs with such a list.
func storedList(raw string, filter NameFilter, mismatch string) stored {
	if _, _, err := expandRanges(comment.ReplaceAllString(raw, "")); err != nil {
		return stored{spelling: filter.String(), caution: err.Error() + ", so weft takes its brackets as commas", cure: advice.Do("Spell out each name, with commas between")}
	}
	return stored{spelling: filter.String(), mismatch: mismatch}
}

// expandRanges spells out each numberedName in a list. It reports whether the list held nothing else.
// With an error, the list is as it came.
func expandRanges(list string) (expanded string, onlyRanges bool, err error) {
	count := 0
	expanded = numberedName.ReplaceAllStringFunc(list, func(text string) string {
		parts := numberedName.FindStringSubmatch(text)
		numbers, valid := parseNumbers(parts[2])
		if count += len(numbers); !valid || count > maxExpanded {
			err = unclearRange(text)
			return ""
		}
		names := make([]string, len(numbers))
		for i, number := range numbers {
			names[i] = parts[1] + strconv.Itoa(number) + parts[3]
		}
		return strings.Join(names, ",")
	})
	if err == nil && openRange.MatchString(expanded) {
		err = unclearRange(list)
	}
	if err != nil {
		return list, false, err
	}
	rest := strings.TrimFunc(numberedName.ReplaceAllString(list, ""), func(r rune) bool { return isListSeparator(r) || r == '^' })
	return expanded, count > 0 && rest == "", nil
}

func unclearRange(text string) error {
	return fmt.Errorf("%s is no clear range of up to %d names", Quote(text), maxExpanded)
}

func parseNumbers(bracketed string) (numbers []int, valid bool) {
	parts := strings.Split(bracketed[1:len(bracketed)-1], ",")
	if run := runOfDigits.FindStringSubmatch(bracketed); run != nil {
		// No NIC has the number 01 or 234.
		if parts = strings.Split(run[1], ""); len(parts) == 2 && parts[0] != "0" || !slices.IsSorted(parts) {
			return nil, false
		}
	}
	for _, part := range parts {
		ends := numberRange.FindStringSubmatch(strings.TrimSpace(part))
		if ends == nil {
			return nil, false
		}
		low, _ := strconv.Atoi(ends[1])
		high, err := strconv.Atoi(ends[2])
		if err != nil {
			high = low
		}
		if high < low || len(numbers)+high-low >= maxExpanded {
			return nil, false
		}
		for number := low; number <= high; number++ {
			numbers = append(numbers, number)
		}
	}
	return numbers, true
}

// SpeltOut returns the list with each shorthand in full, and a leading ! as ^. It is for
// advice, as such a word may also be a name on another host. An entry that begins one of the names stays.
func (f NameFilter) SpeltOut(names []string) NameFilter {
	spelt, stem, allNumbered := NameFilter{Exclude: f.Exclude}, "", true
	for i, entry := range f.Entries {
		if name, negated := strings.CutPrefix(entry.Name, "!"); negated && i == 0 {
			spelt.Exclude, entry.Name = true, name
		}
		parts := shorthand.FindStringSubmatch(entry.Name)
		if parts == nil {
			spelt.Entries, allNumbered = append(spelt.Entries, entry), false
			continue
		}
		stem = cmp.Or(parts[1], stem)
		numbers, valid := parseNumbers("[" + parts[2] + "-" + cmp.Or(parts[3], parts[2]) + "]")
		if !valid || len(spelt.Entries) > maxExpanded || slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, entry.Name) }) {
			spelt.Entries = append(spelt.Entries, entry)
			continue
		}
		for _, number := range numbers {
			entry.Name = stem + strconv.Itoa(number)
			spelt.Entries = append(spelt.Entries, entry)
		}
	}
	spelt.Exact = f.Exact || allNumbered && !slices.Equal(spelt.Entries, f.Entries)
	return spelt
}
