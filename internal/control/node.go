package control

import (
	"hash/fnv"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/sys"
	"weft/internal/wire"
)

// Config is what a Node needs.
type Config struct {
	Identity wire.Identity
	// Addresses is where to listen. Only the first must work.
	Addresses   []netip.Addr
	Ports       config.PortRange
	DialTimeout time.Duration
	// OutageTimeout is how long a peer may be out of reach.
	OutageTimeout time.Duration
	// SilenceTimeout is how long a short link may be silent before that counts as a fault.
	SilenceTimeout time.Duration
	Log            log.Logger
	Alert          log.Alerter
	Guard          fault.Guard
}

// Node is the Channel over TCP. It opens its ports with the first handle, and
// keeps one session with each process that it has comms to.
type Node struct {
	config Config
	host   Host
	secret sys.Secret
	site   uint64

	mu             sync.Mutex
	listeners      []*net.TCPListener
	sessions       map[sessionKey]*session
	dialed         map[sys.Secret]*session // by the secret of the process called
	reportedSilent *session                // whose silence is in the log, and its end not yet
	timerRuns      bool
	closed         bool
}

// NewNode returns a node that passes incoming conversations to host.
func NewNode(c Config, host Host) *Node {
	return &Node{
		config: c, host: host, secret: sys.NewSecret(), site: Site(),
		sessions: map[sessionKey]*session{}, dialed: map[sys.Secret]*session{},
	}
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
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		if err := n.listenLocked(); err != nil {
			return wire.Handle{}, err
		}
	}
	handle := wire.Handle{Identity: n.config.Identity, Secret: n.secret, Listener: listener, Site: n.site}
	addresses := append(n.addressesLocked(), netip.AddrPort{})
	handle.Control, handle.Standby = addresses[0], addresses[1]
	return handle, nil
}

func (n *Node) addressesLocked() (addresses []netip.AddrPort) {
	for _, listener := range n.listeners {
		addresses = append(addresses, addressOf(listener.Addr()))
	}
	return addresses
}

// Call implements Channel.
func (n *Node) Call(handle wire.Handle, handler Handler) (Conversation, error) {
	if handle.Control.Addr().IsLoopback() && handle.Site != n.site && handle.Site != 0 && n.site != 0 {
		return nil, fault.Usage.Errorf("%s listens on loopback (%v), which %s cannot reach. "+
			"Set NCCL_SOCKET_IFNAME there to an interface that both hosts share", handle.Host, handle.Control, n.config.Identity.Host)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil, net.ErrClosed
	}
	if err := wire.Compatible(n.config.Identity, handle.Identity); err != nil {
		n.config.Guard.Go(func() { n.announceVersion(handle) })
		return nil, err
	}
	s := n.dialed[handle.Secret]
	if s == nil {
		s = n.callLocked(handle)
	}
	s.lastComm++
	s.handlers[s.lastComm] = handler
	return conversation{s, s.lastComm}, nil
}

// Close implements Channel.
func (n *Node) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	for _, listener := range n.listeners {
		_ = listener.Close() // nothing is left to do about a failure
	}
	for _, s := range n.sessions {
		s.retireLocked()
	}
}

func addressOf(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}
