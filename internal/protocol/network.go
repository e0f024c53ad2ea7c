package protocol

import (
	"cmp"
	"fmt"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
	"weft/internal/log"
)

// Network is what decides which protocols a process may run.
type Network struct {
	// Host and Name name the host, and the transport or device, in messages.
	Host, Name string
	// Unsafe holds the protocols whose flags may land before their data.
	Unsafe Set
	// TakesGPU says that some device takes GPU memory.
	TakesGPU bool
	// Arch is the processor's, as Go names it.
	Arch string
	// Vendor is that of the GPU runtime in the process, if there is one.
	Vendor gdr.Vendor
	// Tuning is that of all Terms.
	Tuning string
}

// automatic returns what NCCL may run on this network where NCCL_PROTO leaves
// it the choice.
//
// NCCL wants a path no longer than PXB for LL128, and on x86-64 a NIC without
// GPUDirect is always farther. That does not hold where a graph file states the
// distance, nor for RCCL, which goes by the model of the machine. All ranks of a
// communicator go by the longest path that any of them has.
func (n Network) automatic(env config.Lookup) Set {
	_, hasGraph := env("NCCL_GRAPH_FILE")
	if !n.TakesGPU && n.Arch == "amd64" && n.Vendor != gdr.AMD && !hasGraph {
		return LL | Simple
	}
	return all
}

// Change is a new value for NCCL_PROTO.
type Change struct {
	From, To string
	// Removed holds the protocols that the user had asked for, and loses.
	Removed Set
}

// Narrow returns the change, if any, that makes NCCL_PROTO safe. Where no value
// would do, it leaves the variable alone, so that a job on one host still runs.
func (n Network) Narrow(env config.Lookup) (change Change, wanted bool) {
	raw, _ := env(config.EnvProto)
	given, err := parse(raw)
	narrowed, possible := given.without(n.Unsafe, n.automatic(env))
	switch {
	case err != nil || !possible || len(narrowed) == 0 || len(n.forces(env, n.Unsafe)) > 0:
		return Change{}, false
	case len(given) == 0:
		return Change{From: raw, To: "^" + n.Unsafe.String()}, true
	}
	change = Change{From: raw, To: narrowed.String(), Removed: given.allowed(n.automatic(env)) & n.Unsafe}
	misread := config.HasStrayText(raw) || strings.Contains(raw, ",^") || parseAsOldNCCL(raw)&^given.allowed(0) != 0
	return change, change.Removed != 0 || misread
}

// Terms is what the settings mean for a connection.
type Terms struct {
	// Value is for Agree. It is empty where NCCL has a free choice.
	Value string
	// Refusal is why no connection may be made, if that is so.
	Refusal error
	// NoLL128 says how to rule LL128 out. It is empty if that has been done.
	NoLL128 string
	// Tuning is for AgreeOnTuning.
	Tuning string
}

// farMark ends the Value of a rank whose NIC is too far for NCCL to choose LL128.
const farMark = "/far"

// Including returns t for a connection that may be under the other terms instead.
func (t Terms) Including(other Terms) Terms {
	t.Refusal, t.NoLL128 = cmp.Or(t.Refusal, other.Refusal), cmp.Or(t.NoLL128, other.NoLL128)
	return t
}

// Terms returns what the current settings mean for a connection.
func (n Network) Terms(env config.Lookup) (terms Terms) {
	raw, _ := env(config.EnvProto)
	given, malformed := parse(raw)
	automatic := n.automatic(env)
	allowed := given.allowed(automatic) | parseAsOldNCCL(raw)
	if terms.Value = given.String(); automatic != all {
		given = given.withChoice(automatic)
		terms.Value = given.String() + farMark
	}

	terms.Tuning = n.Tuning

	var steps []string
	for _, f := range n.forces(env, LL128) {
		steps = append(steps, "unset "+f.name)
	}
	if allowed&LL128 != 0 {
		steps = append(steps, setting(given.nearestWithout(n.Unsafe|LL128)))
	}
	terms.NoLL128 = strings.Join(steps, " and ")

	switch forces := n.forces(env, n.Unsafe); {
	case len(forces) > 0:
		forcing, _ := env(forces[0].name)
		terms.Refusal = n.refusal(config.Show(forces[0].name, forcing)+" forces", forces[0].protocols, advice.Unset(forces[0].name))
	case allowed&n.Unsafe != 0 && malformed != nil:
		terms.Refusal = n.refusal(fmt.Sprintf("in %s, %v, so it may allow", config.Show(config.EnvProto, raw), malformed), allowed, advice.Set(config.EnvProto, given.nearestWithout(n.Unsafe)).Between("correct it, or ", ""))
	case allowed&n.Unsafe != 0:
		terms.Refusal = n.refusal(config.Show(config.EnvProto, raw)+" allows", allowed, advice.Set(config.EnvProto, given.nearestWithout(n.Unsafe)))
	}
	return terms
}

func (n Network) refusal(cause string, protocols Set, cure advice.Cure) error {
	return fault.Usage.Errorf("%s refuses network connections: %w", n.Host, advice.Notice{
		Text: fmt.Sprintf("%s %v, which may corrupt data over %s", cause, protocols&n.Unsafe, n.Name),
		Cure: cure.Between("", " on every rank"),
	})
}

// nearestWithout is the value nearest to v that leaves out the given protocols.
func (v value) nearestWithout(unsafe Set) string {
	if narrowed, possible := v.without(unsafe, all); possible && len(v) > 0 {
		return narrowed.String()
	}
	return "^" + unsafe.String()
}

func setting(value string) string {
	return advice.Change{Verb: advice.ToSet, Name: config.EnvProto, Value: value}.String()
}

// Agree returns an error unless two ranks, given by their hosts and the Value of
// their Terms, run the same protocols.
func Agree(host, ours, peer, theirs string) error {
	ours, oursFar := strings.CutSuffix(ours, farMark)
	theirs, theirsFar := strings.CutSuffix(theirs, farMark)
	if ours == theirs {
		return nil
	}
	a, badA := parse(ours) // what cannot be read allows less
	b, badB := parse(theirs)
	if (oursFar || theirsFar) && badA == nil && badB == nil && a.withChoice(LL|Simple).String() == b.withChoice(LL|Simple).String() {
		return nil
	}
	const longestValue = 200
	describe := func(value string) string { return cmp.Or(log.Excerpt(value, longestValue), "whatever NCCL chooses") }
	return fault.Usage.Errorf("the two ranks differ in %s, which would hang the job or corrupt its data: the one on %s runs %s, and the one on %s runs %s. "+
		"Set %[1]s=%[6]v on every rank", config.EnvProto, host, describe(ours), peer, describe(theirs), cmp.Or(a.common()&b.common(), Simple))
}
