package probe

// This file imitates NCCL's reader of configuration files, which decodes nothing.

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weft/internal/advice"
	"weft/internal/bounded"
	"weft/internal/config"
)

const (
	// maxConfFile bounds such a file, and a modulefile.
	maxConfFile bounded.Limit = 256 << 10
	// maxSettings is three times as many as NCCL has.
	maxSettings = 1024
	// maxValue is where NCCL cuts a value off.
	maxValue = 1023
	// maxFaults keeps the report short when the file is of another kind.
	maxFaults = 20
)

// ConfFiles says where a library looks for its configuration.
type ConfFiles struct {
	RCCL bool
	// System is the file that it reads last.
	System string
	// AccountHome is the user's folder by the password database, which HOME need not agree with.
	AccountHome string
}

// LiveConfFiles returns those of NCCL or RCCL for this user.
func LiveConfFiles(rccl bool) ConfFiles {
	files := ConfFiles{RCCL: rccl}
	files.System = "/etc/" + files.name()
	if account, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil {
		files.AccountHome = account.HomeDir
	}
	return files
}

func (f ConfFiles) name() string {
	if f.RCCL {
		return "rccl.conf"
	}
	return "nccl.conf"
}

// Read merges environ, in the form of os.Environ, with the files as NCCL does: the first
// value of a name wins. A line that NCCL would miss is missed here too, with a warning.
func (f ConfFiles) Read(environ []string) (env config.Environment, warnings []advice.Notice) {
	env = config.NewEnvironment(environ)
	paths, warnings := f.userFiles(env)
	for _, path := range append(paths, f.System) {
		warnings = append(warnings, f.addFile(env, path)...)
	}
	return env, warnings
}

// userFiles returns all that some release reads. NCCL goes by HOME from 2.30 on. Earlier releases and RCCL go by the account.
func (f ConfFiles) userFiles(env config.Environment) (paths []string, warnings []advice.Notice) {
	if named := env[envConfFile].Value; named != "" {
		if _, err := os.Stat(named); errors.Is(err, fs.ErrNotExist) {
			warnings = append(warnings, advice.Notice{Text: config.Show(envConfFile, named) + ": no such file; NCCL carries on without it"})
		}
		return []string{named}, warnings
	}
	byHome, homeFile := f.findIn(env["HOME"].Value)
	byAccount, accountFile := f.findIn(cmp.Or(f.AccountHome, env["HOME"].Value))
	if os.SameFile(homeFile, accountFile) {
		return []string{byHome}, nil
	}
	switch {
	case homeFile == nil:
	case f.RCCL:
		warnings = append(warnings, advice.Notice{Text: byHome + ": RCCL does not go by HOME; move the file to " + f.AccountHome})
	default:
		paths = append(paths, byHome)
		warnings = append(warnings, advice.Notice{Kind: advice.Risk, Text: byHome + ": NCCL before 2.30 does not go by HOME, and looks in " + f.AccountHome})
	}
	if accountFile != nil {
		if paths = append(paths, byAccount); !f.RCCL {
			warnings = append(warnings, advice.Notice{Kind: advice.Risk, Text: byAccount + ": NCCL 2.30 and later go by HOME, and miss this file"})
		}
	}
	return paths, warnings
}

func (f ConfFiles) findIn(home string) (path string, found fs.FileInfo) {
	if path = filepath.Join(home, "."+f.name()); home != "" {
		found, _ = os.Stat(path)
	}
	return path, found
}

func (f ConfFiles) addFile(env config.Environment, path string) (warnings []advice.Notice) {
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
	case len(assignment.FindAllIndex(content, maxSettings+1)) > maxSettings:
		return []advice.Notice{{Kind: advice.Value, Text: fmt.Sprintf("%s: it has more than %d settings, which weft does not check", path, maxSettings)}}
	case bytes.Contains(content, []byte("\r\n")):
		warnings = append(warnings, advice.Notice{Text: path + ": Windows line endings; NCCL before 2.30 and RCCL keep the carriage return " +
			"in each value, so that names and paths no longer match. Save it with Unix line endings"})
	}
	file := confFile{env: env, first: config.Environment{}}
	for i, line := range strings.Split(string(content), "\n") {
		if !f.RCCL {
			line = strings.TrimSuffix(line, "\r")
		}
		source := fmt.Sprintf("%s:%d", path, i+1)
		if problem := file.addLine(line, source); problem != "" && len(warnings) < maxFaults {
			warnings = append(warnings, advice.Notice{Text: source + ": " + problem})
		}
	}
	return warnings
}

const envConfFile = "NCCL_CONF_FILE"

var (
	assignment     = regexp.MustCompile(`(?m)^[^#=\n]*=`)
	nextAssignment = regexp.MustCompile(`^[^#]*[\s;]((?:NCCL|RCCL|FI)_\w+)=`)
	// readEarlier are the variables that have done their work when NCCL opens the file.
	readEarlier = []string{"LD_LIBRARY_PATH", "LD_PRELOAD", envConfFile}
)

// confFile adds the lines of one file to env.
type confFile struct {
	env config.Environment
	// first has what the file's earlier lines say, whether or not that counts.
	first config.Environment
}

func (f confFile) addLine(line, source string) (problem string) {
	if strings.ContainsRune(strings.TrimSuffix(line, "\r"), '\r') {
		return "NCCL does not end a line at a lone carriage return; save the file with Unix line endings"
	}
	line, hasMark := strings.CutPrefix(line, "\uFEFF")
	if text := config.Clean(line); text == "" || text[0] == '#' {
		return ""
	}
	name, value, found := strings.Cut(line, "=")
	words := strings.Fields(config.Clean(name))
	if !found || len(words) == 0 {
		return fmt.Sprintf("NCCL skips %s, which is not NAME=VALUE", config.Quote(line))
	}
	next := nextAssignment.FindStringSubmatch(value)
	switch meant := words[len(words)-1]; {
	case slices.Contains(readEarlier, meant):
		return meant + " works only in the environment of the job; move it there"
	case hasMark:
		return fmt.Sprintf("NCCL takes the byte order mark as part of the name, so this line does not set %s; "+
			"save the file without one", config.Quote(meant))
	case name != meant:
		return fmt.Sprintf("NCCL takes %s as the name, so this line has no effect; write %s=%s", config.Quote(name), meant, config.Clean(value))
	}
	variable := config.Variable{Value: value[:min(len(value), maxValue)], Source: source}
	f.env.Add(name, variable)
	f.first.Add(name, variable)
	switch first := f.first[name]; {
	case first.Value != variable.Value:
		return fmt.Sprintf("the first line wins, so this one has no effect; remove it, or %s", first.Source)
	case next != nil:
		return next[1] + " needs a line of its own"
	case len(value) > maxValue:
		return fmt.Sprintf("NCCL cuts the value of %s off after %d bytes; set it in the environment", config.Quote(name), maxValue)
	}
	return ""
}
