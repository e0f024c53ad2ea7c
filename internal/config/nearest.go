package config

import (
	"cmp"
	"slices"
	"strings"
)

// Nearest returns the name that takes the fewest edits from what was typed. There must be one.
func Nearest(typed string, names []string) string {
	typed = strings.ToLower(typed[:min(len(typed), maxShown)])
	return slices.MinFunc(names, func(a, b string) int {
		return editDistance(typed, strings.ToLower(a)) - editDistance(typed, strings.ToLower(b))
	})
}

// Naming returns the plainest filter that selects the wanted names, and no other of all.
func Naming(wanted, all []string) (f NameFilter) {
	for _, name := range wanted {
		f.Entries = append(f.Entries, NameEntry{Name: name, Port: Unset, Rail: Unset, Plane: Unset})
	}
	f.Exact = len(f.String()) == 1 || // which NCCL would ignore
		slices.ContainsFunc(all, func(name string) bool { return f.Match(name) && !slices.Contains(wanted, name) })
	return f
}

// Nearest returns the filter most like f that selects some of the usable names, and no other of all.
// meant returns the name that a word stands for, such as that of the interface with this address.
func (f NameFilter) Nearest(usable, all []string, meant func(word string) string) NameFilter {
	if f = f.SpeltOut(all); f.Exclude || f.IsEmpty() {
		for i, entry := range f.Entries {
			f.Entries[i].Name = cmp.Or(meant(entry.Name), entry.Name)
		}
		// Leave out what it stands for, unless that is all.
		if left := slices.DeleteFunc(slices.Clone(usable), func(name string) bool { return !f.Match(name) }); len(left) > 0 {
			usable = left
		}
		return Naming(usable, all)
	}
	var wanted []string
	for _, entry := range f.Entries {
		names := nearestNames(entry.Name, usable)
		if name := meant(entry.Name); slices.Contains(usable, name) {
			names = []string{name}
		}
		for _, name := range names {
			if !slices.Contains(wanted, name) {
				wanted = append(wanted, name)
			}
		}
	}
	return Naming(wanted, all)
}

// nearestNames takes the word for a whole name or, if that fits better, for the start of several.
func nearestNames(word string, names []string) []string {
	candidates := slices.Clone(names)
	for _, name := range names {
		candidates = append(candidates, name[:min(len(word), len(name))])
	}
	nearest := Nearest(word, candidates)
	if slices.Contains(names, nearest) {
		return []string{nearest}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, nearest) })
}

// Meant returns the name that a word is a slip of the pen for, if there is one.
func Meant(word string, names []string) string {
	nearest := Nearest(word, names)
	if editDistance(strings.ToLower(word), strings.ToLower(nearest)) > min(len(nearest)/2, 2) {
		return ""
	}
	return nearest
}
