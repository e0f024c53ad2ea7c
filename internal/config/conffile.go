package config

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// SystemConfFile is the configuration file that NCCL reads last.
const SystemConfFile = "/etc/nccl.conf"

// FromEnvironment is the Source of a variable that no file supplied.
const FromEnvironment = "environment"

// Variable is a value and where it came from: FromEnvironment, or file:line.
type Variable struct{ Value, Source string }

// Environment is what a plugin sees once NCCL has added its configuration files
// to the real environment. The plugin itself has no need of it: it asks libc.
type Environment map[string]Variable

// Lookup implements the package's Lookup type.
func (e Environment) Lookup(name string) (string, bool) {
	variable, ok := e[name]
	return variable.Value, ok
}

// Names lists the variables in order.
func (e Environment) Names() []string { return slices.Sorted(maps.Keys(e)) }

// ReadEnvironment merges environ, in the form of os.Environ, with the user's file
// and systemFile as NCCL does: the first value of a name wins. A line that NCCL
// would miss is missed here too, with a warning.
func ReadEnvironment(environ []string, systemFile string) (env Environment, warnings []string) {
	env = Environment{}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		env.add(name, Variable{Value: value, Source: FromEnvironment})
	}
	if named := env["NCCL_CONF_FILE"].Value; named != "" {
		if _, err := os.Stat(named); errors.Is(err, fs.ErrNotExist) {
			warnings = append(warnings, Show("NCCL_CONF_FILE", named)+": no such file; NCCL carries on without it")
		}
		warnings = append(warnings, env.addFile(named)...)
	} else if home, ok := env.Lookup("HOME"); ok {
		warnings = env.addFile(filepath.Join(home, ".nccl.conf"))
	}
	return env, append(warnings, env.addFile(systemFile)...)
}

func (e Environment) add(name string, variable Variable) {
	if _, taken := e[name]; !taken {
		e[name] = variable
	}
}

func (e Environment) addFile(path string) (warnings []string) {
	content, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return []string{err.Error() + "; NCCL carries on without it"}
	case bytes.IndexByte(content, 0) >= 0:
		return []string{path + ": NCCL cannot read this encoding, probably UTF-16; save it as UTF-8"}
	case bytes.Contains(content, []byte("\r\n")):
		warnings = append(warnings, path+": Windows line endings; NCCL before 2.30 keeps the carriage return "+
			"in each value, so that names and paths no longer match. Save it with Unix line endings")
	}
	for i, line := range strings.Split(string(content), "\n") {
		source := fmt.Sprintf("%s:%d", path, i+1)
		if problem := e.addLine(strings.TrimSuffix(line, "\r"), source); problem != "" {
			warnings = append(warnings, source+": "+problem)
		}
	}
	return warnings
}

func (e Environment) addLine(line, source string) (problem string) {
	if strings.ContainsRune(line, '\r') {
		return "NCCL does not end a line at a lone carriage return; save the file with Unix line endings"
	}
	if text := Clean(line); text == "" || text[0] == '#' {
		return ""
	}
	name, value, found := strings.Cut(line, "=")
	meant := Clean(strings.TrimPrefix(Clean(name), "export "))
	switch {
	case !found || meant == "":
		return fmt.Sprintf("NCCL skips %s, which is not NAME=VALUE", Quote(line))
	case strings.HasPrefix(name, string(byteOrderMark)):
		return fmt.Sprintf("NCCL takes the byte order mark as part of the name, so this line does not set %s; "+
			"save the file without one", Quote(meant))
	case name != meant:
		return fmt.Sprintf("NCCL takes %s as the name, so this line has no effect; write %s=%s", Quote(name), meant, Clean(value))
	}
	e.add(name, Variable{Value: value, Source: source})
	return ""
}
