package probe

// This file imitates NCCL's reader of configuration files, which decodes nothing.

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"weft/internal/advice"
	"weft/internal/bounded"
	"weft/internal/config"
)

const (
	// SystemConfFile is the configuration file that NCCL reads last.
	SystemConfFile = "/etc/nccl.conf"
	// maxConfFile bounds such a file, and a modulefile.
	maxConfFile bounded.Limit = 256 << 10
	// maxValue is where NCCL cuts a value off.
	maxValue = 1023
	// maxFaults keeps the report short when the file is of another kind.
	maxFaults = 20
)

// ReadEnvironment merges environ, in the form of os.Environ, with the user's file
// and systemFile as NCCL does: the first value of a name wins. A line that NCCL
// would miss is missed here too, with a warning.
func ReadEnvironment(environ []string, systemFile string) (env config.Environment, warnings []advice.Notice) {
	return readEnvironment(environ, ".nccl.conf", systemFile)
}

func readEnvironment(environ []string, userFile, systemFile string) (env config.Environment, warnings []advice.Notice) {
	env = config.NewEnvironment(environ)
	if named := env["NCCL_CONF_FILE"].Value; named != "" {
		if _, err := os.Stat(named); errors.Is(err, fs.ErrNotExist) {
			warnings = append(warnings, advice.Notice{Text: config.Show("NCCL_CONF_FILE", named) + ": no such file; NCCL carries on without it"})
		}
		warnings = append(warnings, addFile(env, named)...)
	} else if home, ok := env.Lookup("HOME"); ok {
		warnings = addFile(env, filepath.Join(home, userFile))
	}
	return env, append(warnings, addFile(env, systemFile)...)
}

func addFile(env config.Environment, path string) (warnings []advice.Notice) {
	content, err := maxConfFile.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, bounded.ErrNotRegular) || errors.Is(err, bounded.ErrTooLarge):
		return []advice.Notice{{Kind: advice.Value, Text: err.Error() + "; NCCL may hang on it, and what it sets is unknown"}}
	case err != nil:
		return []advice.Notice{{Text: err.Error() + "; NCCL carries on without it"}}
	case bytes.IndexByte(content, 0) >= 0:
		return []advice.Notice{{Text: path + ": NCCL cannot read this encoding, probably UTF-16; save it as UTF-8"}}
	case bytes.Contains(content, []byte("\r\n")):
		warnings = append(warnings, advice.Notice{Text: path + ": Windows line endings; NCCL before 2.30 keeps the carriage return " +
			"in each value, so that names and paths no longer match. Save it with Unix line endings"})
	}
	for i, line := range strings.Split(string(content), "\n") {
		source := fmt.Sprintf("%s:%d", path, i+1)
		if problem := addLine(env, strings.TrimSuffix(line, "\r"), source); problem != "" && len(warnings) < maxFaults {
			warnings = append(warnings, advice.Notice{Text: source + ": " + problem})
		}
	}
	return warnings
}

func addLine(env config.Environment, line, source string) (problem string) {
	if strings.ContainsRune(line, '\r') {
		return "NCCL does not end a line at a lone carriage return; save the file with Unix line endings"
	}
	line, hasMark := strings.CutPrefix(line, "\uFEFF")
	if text := config.Clean(line); text == "" || text[0] == '#' {
		return ""
	}
	name, value, found := strings.Cut(line, "=")
	meant := config.Clean(strings.TrimPrefix(config.Clean(name), "export "))
	switch {
	case !found || meant == "":
		return fmt.Sprintf("NCCL skips %s, which is not NAME=VALUE", config.Quote(line))
	case hasMark:
		return fmt.Sprintf("NCCL takes the byte order mark as part of the name, so this line does not set %s; "+
			"save the file without one", config.Quote(meant))
	case name != meant:
		return fmt.Sprintf("NCCL takes %s as the name, so this line has no effect; write %s=%s", config.Quote(name), meant, config.Clean(value))
	}
	env.Add(name, config.Variable{Value: value[:min(len(value), maxValue)], Source: source})
	if len(value) > maxValue {
		return fmt.Sprintf("NCCL cuts the value of %s off after %d bytes; set it in the environment", config.Quote(name), maxValue)
	}
	return ""
}
