package config

import (
	"maps"
	"slices"
	"strings"
)

// FromEnvironment is the Source of a variable that no file supplied.
const FromEnvironment = "environment"

// Variable is a value and where it came from: FromEnvironment, or file:line.
type Variable struct {
	Value, Source string
	// Overruled has the other sources that set it, and would count if the first did not.
	Overruled []string `json:",omitzero"`
}

// Environment is what a plugin sees once NCCL has added its configuration files
// to the real environment. The plugin itself asks libc.
type Environment map[string]Variable

// NewEnvironment takes assignments in the form of os.Environ.
func NewEnvironment(environ []string) Environment {
	env := Environment{}
	for _, pair := range environ {
		name, value, _ := strings.Cut(pair, "=")
		env.Add(name, Variable{Value: value, Source: FromEnvironment})
	}
	return env
}

// Add sets a variable unless it is set already: as in NCCL, the first value wins.
func (e Environment) Add(name string, variable Variable) {
	if first, taken := e[name]; taken {
		if variable.Source != first.Source {
			first.Overruled = append(first.Overruled, variable.Source)
		}
		variable = first
	}
	e[name] = variable
}

// Lookup implements the package's Lookup type.
func (e Environment) Lookup(name string) (string, bool) {
	variable, ok := e[name]
	return variable.Value, ok
}

// Names lists the variables in order.
func (e Environment) Names() []string { return slices.Sorted(maps.Keys(e)) }
