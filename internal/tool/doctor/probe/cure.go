package probe

import (
	"fmt"
	"slices"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
)

// Origins says where variables came from.
type Origins struct {
	Env     config.Environment
	Modules map[string]string
}

// OriginsOf is for an Environment that was made from environ.
func OriginsOf(env config.Environment, environ []string) Origins {
	return Origins{env, findModules(environ)}
}

// Origins returns those of the facts' variables.
func (f Facts) Origins() Origins { return Origins{f.Env, f.Modules} }

// Place returns the file and line that set a variable, or nothing if the shell or nobody did.
func (o Origins) Place(name string) string {
	if source := o.Env[name].Source; source != config.FromEnvironment {
		return source
	}
	return o.Modules[name]
}

// Spell words a cure so that it works where each value came from.
func (o Origins) Spell(cure advice.Cure) string { return cure.Spell(o.spellChange) }

func (o Origins) spellChange(change advice.Change) string {
	place := o.Place(change.Name)
	switch isModule := place != "" && place == o.Modules[change.Name]; {
	case change.Verb == advice.ToUnset:
		return o.spellRemoval(change)
	case place == "":
		return change.ForShell()
	case !isModule:
		return change.ForFile() + " in " + place
	case strings.Contains(place, ".lua:"):
		return fmt.Sprintf("write setenv(%q,%q) in %s", change.Name, change.Value, place)
	case !advice.IsPlain(change.Value):
		change.Value = "{" + change.Value + "}"
	}
	return fmt.Sprintf("write setenv %s %s in %s", change.Name, change.Value, place)
}

// spellRemoval names every source, since the next would take over from the first.
func (o Origins) spellRemoval(change advice.Change) string {
	place, others := o.Place(change.Name), o.Env[change.Name].Overruled
	switch {
	case place != "":
		return "remove " + change.Name + " from " + strings.Join(slices.Concat([]string{place}, others), " and ")
	case others != nil:
		return change.ForShell() + " and remove it from " + strings.Join(others, " and ")
	}
	return change.ForShell()
}
