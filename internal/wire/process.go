package wire

import (
	"cmp"
	"fmt"
	"net/netip"

	"weft/internal/log"
)

// maxName is the kernel's limit on a host name.
const maxName = 64

// Process names one end of a comm, so that a wait can be followed across hosts.
type Process struct {
	// ID tells apart containers that have the same host name and PID.
	ID   string `json:"id"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
	// Rank is the launcher's, if it gave one.
	Rank string `json:"rank,omitempty"`
}

// Clean makes a name that came from another process short and printable.
func (p Process) Clean() Process {
	return Process{log.Excerpt(p.ID, maxName), log.Excerpt(p.Host, maxName), max(p.PID, 0), log.Excerpt(p.Rank, maxName)}
}

// Compare orders processes by rank, then by where they run.
func (p Process) Compare(other Process) int {
	return cmp.Or(cmp.Compare(len(p.Rank), len(other.Rank)), cmp.Compare(p.Rank, other.Rank),
		cmp.Compare(p.Host, other.Host), cmp.Compare(p.PID, other.PID), cmp.Compare(p.ID, other.ID))
}

func (p Process) String() string {
	switch {
	case p.PID == 0:
		return p.Host
	case p.Rank == "":
		return fmt.Sprintf("%s:%d", p.Host, p.PID)
	}
	return fmt.Sprintf("rank %s (%s:%d)", p.Rank, p.Host, p.PID)
}

// Peer names the other process in messages.
type Peer struct {
	Host    string
	Address netip.Addr
}

func (p Peer) String() string { return p.Host + " (" + p.Address.String() + ")" }
