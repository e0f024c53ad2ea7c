package probe

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"weft/internal/config"
)

// maxModules is more than anyone loads at once.
const maxModules = 256

// moduleSetting matches Tcl's setenv NAME VALUE, and Lua's setenv("NAME", VALUE).
var moduleSetting = regexp.MustCompile(`^\s*(?:setenv|pushenv)[\s("']+(\w+)["',\s]+(.*)`)

// findModules finds the line that set each variable, in the files that Environment Modules and Lmod list as loaded.
// A line with another value does not count, as the user has set the variable since.
func findModules(environ []string) (places map[string]string) {
	env := config.NewEnvironment(environ)
	files := filepath.SplitList(env["_LMFILES_"].Value)
	for _, file := range files[:min(len(files), maxModules)] {
		content, _ := maxConfFile.ReadFile(file) // its variables then count as the shell's
		for i, line := range strings.Split(string(content), "\n") {
			parts := moduleSetting.FindStringSubmatch(line)
			if parts == nil || !related(parts[1]) {
				continue
			}
			value, isSet := env.Lookup(parts[1])
			if written := bare(parts[2]); isSet && (written == bare(value) || strings.Contains(written, "$")) {
				if places == nil {
					places = map[string]string{}
				}
				places[parts[1]] = fmt.Sprintf("%s:%d", file, i+1)
			}
		}
	}
	return places
}

func bare(value string) string { return strings.Trim(config.Clean(value), `{}"'\); `) }
