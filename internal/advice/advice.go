// Package advice is what weft has to say of a setting or a host, with the cure as data.
// The plugin logs it as a line, and weft doctor fits the cure to where a value came from.
package advice

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Kind says what a notice is about. Snapshots store it.
type Kind string

// The kinds. Other is the zero value.
const (
	Other        Kind = ""
	Setting      Kind = "setting"       // a variable's name or value
	Timeout      Kind = "timeout"       // a NIC will give up too soon
	Interface    Kind = "interface"     // the choice of interfaces
	Port         Kind = "port"          // the choice of RDMA ports and GIDs
	PartitionKey Kind = "partition-key" // a port cannot talk to its like
	Value        Kind = "value"         // a variable of NCCL's own, on which NCCL will fail
	Risk         Kind = "risk"          // one that some jobs fail on, or that NCCL misreads
	Bootstrap    Kind = "bootstrap"     // NCCL's own choice of an address
	GraphFile    Kind = "graph-file"
	TopologyFile Kind = "topology-file"
	GPUDirect    Kind = "gpudirect"
	NoDevice     Kind = "no-device"
	NoVerbs      Kind = "no-verbs"    // a slower back end stands in for verbs
	NoProvider   Kind = "no-provider" // a NIC's libfabric provider does not work
	Narrowed     Kind = "narrowed"    // weft took a protocol out of NCCL_PROTO
	Unsafe       Kind = "unsafe"      // NCCL_PROTO could not be made safe
)

// Notice is one thing that is wrong. As an error it reads as its text and then its cure.
type Notice struct { //nolint:errname // most are warnings
	Kind Kind `json:",omitzero"`
	Text string
	Cure Cure `json:",omitzero"`
}

func (n Notice) Error() string {
	if cure := n.Cure.Spell(Change.String); cure != "" {
		return n.Text + ". " + cure
	}
	return n.Text
}

// From makes a notice of an error. If the error ends in a Notice, the cure is that one's.
func From(kind Kind, err error) Notice {
	if inner, wraps := errors.AsType[Notice](err); wraps {
		if before, isLast := strings.CutSuffix(err.Error(), inner.Error()); isLast {
			return Notice{Kind: kind, Text: before + inner.Text, Cure: inner.Cure}
		}
	}
	return Notice{Kind: kind, Text: err.Error()}
}

// Cure is a sentence around the changes to make, if there are any.
type Cure struct {
	Before  string   `json:",omitzero"`
	Changes []Change `json:",omitzero"`
	After   string   `json:",omitzero"`
}

// Do is a cure that changes no variable.
func Do(sentence string) Cure { return Cure{Before: sentence} }

// Set is the cure of giving a variable a value.
func Set(name, value string) Cure {
	return Cure{Changes: []Change{{Verb: ToSet, Name: name, Value: value}}}
}

// Write is the cure of spelling a value in another way.
func Write(name, value string) Cure {
	return Cure{Changes: []Change{{Verb: ToWrite, Name: name, Value: value}}}
}

// Unset is the cure of removing a variable.
func Unset(name string) Cure { return Cure{Changes: []Change{{Verb: ToUnset, Name: name}}} }

// And adds the changes of another cure.
func (c Cure) And(other Cure) Cure {
	c.Changes = slices.Concat(c.Changes, other.Changes)
	return c
}

// Between puts words around the changes. They bring their own spaces and commas.
func (c Cure) Between(before, after string) Cure {
	c.Before, c.After = before+c.Before, c.After+after
	return c
}

// Spell returns the sentence, with each change in the caller's words.
func (c Cure) Spell(spell func(Change) string) string {
	steps := make([]string, len(c.Changes))
	for i, change := range c.Changes {
		steps[i] = spell(change)
	}
	sentence := c.Before + strings.Join(steps, " and ") + c.After
	if sentence == "" {
		return ""
	}
	return strings.ToUpper(sentence[:1]) + sentence[1:]
}

// Verb says what to do with a variable.
type Verb string

// The verbs.
const (
	ToSet   Verb = "set"
	ToWrite Verb = "write"
	ToUnset Verb = "unset"
)

// Change is one step of a cure.
type Change struct {
	Verb  Verb
	Name  string
	Value string `json:",omitzero"`
}

// String is for a reader whose variables may come from anywhere.
func (c Change) String() string {
	if c.Verb != ToUnset && !IsPlain(c.Value) {
		return c.ForShell() + " (in a file, without the quotes)"
	}
	return c.ForShell()
}

// ForShell quotes only where it must, as quotes get copied into files that keep them.
func (c Change) ForShell() string {
	if !IsPlain(c.Value) {
		c.Value = "'" + strings.ReplaceAll(c.Value, "'", `'\''`) + "'"
	}
	return c.ForFile()
}

// ForFile is for a file that takes all after the = as the value.
func (c Change) ForFile() string {
	if c.Verb == ToUnset {
		return string(c.Verb) + " " + c.Name
	}
	return string(c.Verb) + " " + c.Name + "=" + c.Value
}

var plainValue = regexp.MustCompile(`^[\w^=,:./+@%-]*$`)

// IsPlain reports whether a value means the same to a shell, a modulefile and nccl.conf.
func IsPlain(value string) bool { return plainValue.MatchString(value) }
