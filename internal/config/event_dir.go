package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weft/internal/advice"
)

// placeholder matches what a shell, NCCL or a scheduler would replace in a path.
// A quote after a variable is what Clean leaves of "$HOME"/events.
var placeholder = regexp.MustCompile(`^~[^/]*|\$\{[^}]*\}?"?|\$\w+"?|\$[($]|%[A-Za-z%]`)

var variableName = regexp.MustCompile(`^\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})"?$`)

// storeEventDir expands the path itself, as no shell reads nccl.conf or a pod's spec. One that it
// cannot expand costs the log and not the job: the setting is often the whole cluster's.
func storeEventDir(env Lookup) storeFunc {
	return func(s *Settings, raw string) (stored, error) {
		var problem error
		path := placeholder.ReplaceAllStringFunc(trim(raw), func(text string) string {
			value, err := expand(text, env)
			problem = cmp.Or(problem, err)
			return value
		})
		if problem != nil {
			cure := advice.Set(EnvEventDir, expandable(trim(raw), env))
			if unset, is := errors.AsType[unsetError](problem); is {
				cure = cure.Between("export "+string(unset)+" in the job, or ", "")
			}
			return stored{caution: problem.Error() + ", so events are not recorded", cure: cure}, nil
		}
		s.EventDir = path
		return stored{spelling: path}, nil
	}
}

// expandable leaves out the folders whose names cannot be expanded.
func expandable(path string, env Lookup) string {
	const mark, anyUsers = "\x00", "/var/tmp/weft"
	names := strings.Split(placeholder.ReplaceAllStringFunc(path, func(text string) string {
		if _, err := expand(text, env); err != nil {
			return mark
		}
		return text
	}), "/")
	isMarked := func(name string) bool { return strings.Contains(name, mark) }
	if first := cmp.Or(names...); isMarked(first) { // the rest would be another place altogether
		return anyUsers
	}
	return filepath.Clean(strings.Join(slices.DeleteFunc(names, isMarked), "/"))
}

// unsetError is the name of a variable.
type unsetError string

func (name unsetError) Error() string { return string(name) + " is not set" }

func expand(text string, env Lookup) (string, error) {
	switch text {
	case "~":
		return variable("HOME", env)
	case "%h":
		return shortHostname()
	case "%p":
		return strconv.Itoa(os.Getpid()), nil
	case "%%":
		return "%", nil
	}
	if name := variableName.FindStringSubmatch(text); name != nil {
		return variable(name[1]+name[2], env)
	}
	return "", errors.New("weft expands ~, $NAME, ${NAME}, %h, %p and %%, but not " + Quote(text))
}

// variable also knows the two that shells set and do not export.
func variable(name string, env Lookup) (string, error) {
	value, _ := env(name)
	switch value = Clean(value); {
	case value != "":
		return value, nil
	case name == "UID":
		return strconv.Itoa(os.Getuid()), nil
	case name == "HOSTNAME":
		return os.Hostname()
	}
	return "", unsetError(fmt.Sprintf("%.*s", maxShown, name))
}

// shortHostname is what NCCL puts for %h.
func shortHostname() (string, error) {
	name, err := os.Hostname()
	name, _, _ = strings.Cut(name, ".")
	return name, err
}
