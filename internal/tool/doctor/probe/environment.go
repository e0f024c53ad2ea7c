package probe

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"weft/internal/config"
)

var (
	relatedName = regexp.MustCompile(`(?i)^((NCCL|RCCL|FI|WEFT|OFI_NCCL)_|HSA_FORCE_FINE_GRAIN_PCIE$)`)
	// A partition key, as in NCCL_IB_PKEY, is no secret.
	secretName = regexp.MustCompile(`(?i)SECRET|TOKEN|PASSW|CREDENTIAL|AUTH|COOKIE|(_|API|ACCESS)KEY`)
	quotedLine = regexp.MustCompile(`^(.*?:\d+): NCCL [^"]*"(?:\s|\\t|export)*([^"]*)`)
)

func related(name string) bool { return relatedName.MatchString(name) && !secretName.MatchString(name) }

func only(environ []string, wanted func(name string) bool) []string {
	return slices.DeleteFunc(slices.Clone(environ), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !wanted(name)
	})
}

func shareable(env config.Environment) config.Environment {
	kept := maps.Clone(env)
	maps.DeleteFunc(kept, func(name string, _ config.Variable) bool { return !related(name) })
	return kept
}

// redact takes out of warnings the lines of a configuration file that are unrelated to weft.
func redact(warnings []string) []string {
	for i, warning := range warnings {
		if parts := quotedLine.FindStringSubmatch(warning); parts != nil && !related(parts[2]) {
			warnings[i] = parts[1] + ": NCCL does not read this line as meant; write NAME=VALUE and nothing else"
		}
	}
	return warnings
}

// libraryEnvironment adds the configuration files of NCCL, or of RCCL.
func libraryEnvironment(environ []string, rccl bool) (config.Environment, []string) {
	env, warnings := ReadEnvironment(environ, SystemConfFile)
	if !rccl {
		return env, warnings
	}
	home, hasHome := env.Lookup("HOME")
	var userFile string
	if hasHome && env["NCCL_CONF_FILE"].Value == "" {
		userFile = filepath.Join(home, ".rccl.conf")
	}
	env, warnings = ReadEnvironment(only(environ, func(name string) bool { return name != "HOME" }), userFile)
	system, systemWarnings := ReadEnvironment(nil, "/etc/rccl.conf")
	maps.Copy(system, env)
	return system, append(warnings, systemWarnings...)
}

// fromFiles lists what NCCL adds to the environment before it loads a plugin.
func fromFiles(env config.Environment) (environ []string) {
	for _, name := range env.Names() {
		if env[name].Source != config.FromEnvironment {
			environ = append(environ, name+"="+env[name].Value)
		}
	}
	return environ
}
