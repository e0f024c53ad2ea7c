package probe

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
)

var (
	relatedName = regexp.MustCompile(`(?i)^((NCCL|RCCL|FI|WEFT|OFI_NCCL)_|HSA_FORCE_FINE_GRAIN_PCIE$)`)
	// A partition key, as in NCCL_IB_PKEY, is no secret.
	secretName = regexp.MustCompile(`(?i)SECRET|TOKEN|PASSW|CREDENTIAL|AUTH|COOKIE|(_|API|ACCESS)KEY`)
	quotedLine = regexp.MustCompile(`^(.*?:\d+): NCCL [^"]*"(?:\s|\\t|export|ENV|setenv|-x)*([^"]*)`)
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

// addConfFaults takes out of warnings the lines of a configuration file that are unrelated to weft.
func (f *Facts) addConfFaults(notices []advice.Notice) {
	for _, notice := range notices {
		if parts := quotedLine.FindStringSubmatch(notice.Text); parts != nil && !related(parts[2]) {
			notice.Text = parts[1] + ": NCCL does not read this line as meant; write NAME=VALUE and nothing else"
		}
		switch notice.Kind {
		case advice.Value:
			f.ConfFailures = append(f.ConfFailures, notice.Text)
		case advice.Risk:
			f.ConfNotes = append(f.ConfNotes, notice.Text)
		default:
			f.ConfWarnings = append(f.ConfWarnings, notice.Text)
		}
	}
}

func visibleGPUs(env config.Environment) int {
	list := cmp.Or(env["HIP_VISIBLE_DEVICES"].Value, env["CUDA_VISIBLE_DEVICES"].Value, env["ROCR_VISIBLE_DEVICES"].Value)
	return len(strings.FieldsFunc(list, func(r rune) bool { return r == ',' }))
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
