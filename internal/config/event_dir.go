package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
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
			if problem == nil {
				problem = err
			}
			return value
		})
		if problem != nil {
			return stored{caution: problem.Error() + ", so events are not recorded"}, nil //nolint:nilerr // a warning
		}
		s.EventDir = path
		return stored{spelling: path}, nil
	}
}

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
	return "", fmt.Errorf("%.*s is not set", maxShown, name)
}

// shortHostname is what NCCL puts for %h.
func shortHostname() (string, error) {
	name, err := os.Hostname()
	name, _, _ = strings.Cut(name, ".")
	return name, err
}
