package harness

import (
	"flag"
	"fmt"
)

// Backend is a back end that carries data over TCP. As a flag.Value, it takes its name.
type Backend string

// The back ends.
const (
	TCP Backend = "tcp"
	OFI Backend = "ofi"
)

var chosenBackend = func() *Backend {
	chosen := new(TCP)
	flag.Var(chosen, "backend", "the back end for tests that name none: tcp or ofi")
	return chosen
}()

// ChosenBackend is the -backend flag. Ranks and conformance cases use it, unless their settings name another.
func ChosenBackend() Backend { return *chosenBackend }

// Setting selects the back end. That of tcp leaves the choice to weft, as users do.
func (b Backend) Setting() string {
	if b == TCP {
		return "NCCL_WEFT_BACKEND=auto"
	}
	return "NCCL_WEFT_BACKEND=" + string(b)
}

// InStartUpLine is how the plugin says that it uses the back end.
func (b Backend) InStartUpLine() string { return "back end " + string(b) + "," }

func (b *Backend) String() string { return string(*b) }

// Set refuses any other name.
func (b *Backend) Set(name string) error {
	if *b = Backend(name); *b != TCP && *b != OFI {
		return fmt.Errorf("it is neither %s nor %s", TCP, OFI)
	}
	return nil
}
