package control

import (
	"hash/fnv"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/log"
	"weft/internal/sys"
	"weft/internal/wire"
)

// Config is what a Node needs.
type Config struct {
	Identity wire.Identity
	// Interfaces is where to listen at first, and the node then follows their addresses.
	// The first must work, and leads each handle. Others may have no address yet.
	Interfaces  []netif.Interface
	Ports       config.PortRange
	DialTimeout time.Duration
	// OutageTimeout is how long a peer may be out of reach.
	OutageTimeout time.Duration
	// SilenceTimeout is how long a short link may be silent before that counts as a fault.
	SilenceTimeout time.Duration
	Log            log.Logger
	Alert          log.Alerter
	Guard          fault.Guard
	// Notes may be nil.
	Notes Notes
}

// Node is the Channel over TCP. It opens its ports with the first handle or call, and
// keeps one session with each process that it has comms to.
type Node struct {
	config  Config
	host    Host
	secret  sys.Secret
	site    uint64
	ports   *ports
	reserve spare

	mu             sync.Mutex
	layout         layout
	sessions       map[sessionKey]*session
	dialed         map[sys.Secret]*session // by the secret of the process called
	greeting       []byte                  // the note that each session gets first
	reportedSilent *session                // whose silence is in the log, and its end not yet
	announcedAt    time.Time
	announced      uint8
	timerRuns      bool
	closed         bool
}

// NewNode returns a node that passes incoming conversations to host.
func NewNode(c Config, host Host) *Node {
	n := &Node{
		config: c, host: host, secret: sys.NewSecret(), site: Site(),
		sessions: map[sessionKey]*session{}, dialed: map[sys.Secret]*session{},
	}
	n.ports = newPorts(n)
	return n
}

// Site identifies this boot and network namespace, or is zero if /proc hides
// them.
func Site() uint64 {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return 0
	}
	namespace, err := os.Readlink("/proc/thread-self/ns/net")
	if err != nil {
		return 0
	}
	sum := fnv.New64a()
	_, _ = sum.Write(append(boot, namespace...)) // a hash never fails
	return sum.Sum64()
}

// Handle implements Channel.
func (n *Node) Handle(listener uint64) (wire.Handle, error) {
	here, err := n.ports.update()
	if err != nil {
		return wire.Handle{}, err
	}
	handle := wire.Handle{Identity: n.config.Identity, Secret: n.secret, Listener: listener, Site: n.site}
	handle.SetAddresses(here.forHandle())
	return handle, nil
}

// Call implements Channel.
func (n *Node) Call(handle wire.Handle, handler Handler) (Conversation, error) {
	// A caller listens too, so that its peer can ask this host whether it lives. It can do without.
	_, _ = n.ports.update()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil, net.ErrClosed
	}
	s := n.dialed[handle.Secret]
	if s == nil {
		var err error
		if s, err = n.callLocked(handle); err != nil {
			return nil, err
		}
	}
	s.lastComm++
	s.handlers[s.lastComm] = handler
	return conversation{s, s.lastComm}, nil
}

// setLayout has the sessions follow a change of this host's network.
func (n *Node) setLayout(next layout) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.layout
	if n.layout = next; slices.Equal(old.places, next.places) {
		return
	}
	for _, s := range n.sessions {
		for _, l := range slices.Clone(s.links) {
			if old.holds(l.local) && !next.holds(l.local) {
				l.dropLocked()
			}
		}
		// Even the same addresses tell the peer that a link is back.
		s.sendLocked(wire.Message{Addresses: next.addresses()})
		s.planLocked()
		s.hurryLocked()
		s.redialLocked()
	}
	if len(n.sessions) > 0 {
		n.announceLocked()
	}
}

// Close implements Channel.
func (n *Node) Close() {
	n.ports.close()
	n.reserve.release()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	for _, s := range n.sessions {
		s.retireLocked()
	}
}
