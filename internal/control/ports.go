package control

// A process listens on each chosen address, and nowhere else. It takes the same port
// on all of them where it can. It follows the interfaces: one that comes up or gets
// another address is opened, and a port whose address is gone is closed.

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/host/netif"
)

// deferAcceptSeconds is how long the kernel holds a silent connection without a descriptor.
const deferAcceptSeconds = 30

// port is the listeners of one address.
type port struct {
	nic    string
	anyNIC *net.TCPListener
	// ownNIC, on a shared subnet, takes the callers that arrive by the address's own NIC.
	// It answers by that NIC, where anyNIC answers by the subnet's first, even a dead one.
	ownNIC *net.TCPListener
}

func (p *port) close() {
	_ = p.anyNIC.Close() // nothing is left to do about a failure
	if p.ownNIC != nil {
		_ = p.ownNIC.Close()
	}
}

// ports owns the listeners. Its lock is held while the kernel is asked, which may
// take long, so no message needs it. It comes before the node's.
type ports struct {
	node *Node
	// nics names the interface of each of the configured addresses, if it has one.
	nics []string

	mu      sync.Mutex
	open    map[netip.Addr]*port
	number  uint16 // of the first port that was opened
	changes *changes
	current layout
	failure error // why the first address has no port
	fresh   bool  // current needs no update unless the kernel reports a change
	closed  bool
}

func newPorts(n *Node) *ports {
	p := &ports{node: n, open: map[netip.Addr]*port{}}
	p.current.links, _ = netif.Links() // without them, the addresses stay as they are
	for _, nic := range n.config.Interfaces {
		if nic.Addr.IsValid() {
			p.nics = append(p.nics, p.current.holder(nic.Addr))
		} else {
			p.nics = append(p.nics, nic.Name)
		}
	}
	return p
}

// update opens the ports, or brings them up to date, and tells the node.
func (p *ports) update() (layout, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return layout{}, net.ErrClosed
	}
	if changed := p.changes != nil && p.changes.take(); p.fresh && !changed {
		return p.current, nil
	}
	p.watchLocked()
	links, err := netif.Links()
	if err != nil {
		links = p.current.links // as when the process is out of descriptors
	}
	next := layout{links: links}
	for address, open := range p.open {
		if open.nic != "" && !slices.ContainsFunc(placesOn(next, open.nic), func(at place) bool { return at.address.Addr() == address }) {
			open.close()
			delete(p.open, address)
		}
	}
	p.failure = nil
	for i, at := range p.chooseLocked(next) {
		if at.address, err = p.openLocked(at); err != nil && i == 0 {
			p.failure = err
		} else if err != nil {
			p.node.config.Log.Infof("the control channel has no standby on %v: %v", at.address.Addr(), err)
		}
		next.places = append(next.places, at)
	}
	if len(next.places) == 0 {
		p.failure = fault.System.Errorf("none of the interfaces %v has an IP address any more", p.nics)
	}
	p.current, p.fresh = next, p.failure == nil
	p.node.setLayout(next)
	return next, p.failure
}

func (p *ports) watchLocked() {
	if p.changes != nil || !slices.ContainsFunc(p.node.config.Interfaces, func(nic netif.Interface) bool { return !nic.Addr.IsLoopback() }) {
		return
	}
	changes, err := subscribe()
	if err != nil {
		p.node.config.Log.Infof("the control channel will not follow changes of address: %v", err)
		return
	}
	p.changes = changes
	p.node.config.Guard.Go(func() {
		for changes.wait() == nil {
			_, _ = p.update() // the next handle reports a failure
		}
	})
}

func placesOn(l layout, nic string) (places []place) {
	for _, link := range l.links {
		for _, prefix := range link.Addrs {
			if link.Name == nic {
				places = append(places, l.placeOf(link, prefix))
			}
		}
	}
	return places
}

// chooseLocked gives each interface an address. One that peers may know stays in use for
// as long as the interface has it, but a configured address joins a self-assigned one.
func (p *ports) chooseLocked(l layout) (chosen []place) {
	for i, nic := range p.node.config.Interfaces {
		first := nic.Addr
		if p.nics[i] == "" {
			chosen = append(chosen, place{address: netip.AddrPortFrom(first, 0)})
			continue
		}
		var known, others []place
		for _, at := range placesOn(l, p.nics[i]) {
			switch address := at.address.Addr(); {
			case slices.ContainsFunc(chosen, func(c place) bool { return c.address == at.address }):
			case address == first || p.open[address] != nil:
				known = append(known, at)
			case p.suits(address):
				others = append(others, at)
			}
		}
		isConfigured := func(at place) bool { return !at.address.Addr().IsLinkLocalUnicast() }
		if at := slices.IndexFunc(others, isConfigured); at >= 0 && !slices.ContainsFunc(known, isConfigured) {
			chosen = append(chosen, others[at])
		} else if len(known) == 0 && len(others) > 0 {
			chosen = append(chosen, others[0])
		}
		chosen = append(chosen, known...)
	}
	for i, at := range chosen {
		chosen[i].filtered = at.shared && netif.DropsArrivals(at.nic, at.address.Addr())
	}
	return p.withLinkLocal(l, chosen)
}

// withLinkLocal adds a way to each filtered NIC. It stays filtered even when the subnet's first has lost its link.
func (p *ports) withLinkLocal(l layout, chosen []place) []place {
	if slices.ContainsFunc(p.node.config.Interfaces, func(nic netif.Interface) bool { return nic.Family == config.FamilyIPv4 }) {
		return chosen
	}
	for _, own := range (layout{l.links, chosen}).scopedPlaces() {
		isFiltered := func(at place) bool { return at.nic == own.nic && at.filtered }
		if slices.ContainsFunc(chosen, isFiltered) && !slices.Contains(chosen, own) {
			chosen = append(chosen, own)
		}
	}
	return chosen
}

// suits keeps new addresses to the families that the node began with. The
// link-local address that IPv6 gives every link suits only beside its like.
func (p *ports) suits(address netip.Addr) bool {
	return slices.ContainsFunc(p.node.config.Interfaces, func(nic netif.Interface) bool {
		return nic.Addr.IsValid() && nic.Addr.Is4() == address.Is4() && (netif.IsScoped(nic.Addr) || !netif.IsScoped(address))
	})
}

// openLocked returns the place's address with its port.
func (p *ports) openLocked(at place) (netip.AddrPort, error) {
	address := at.address.Addr()
	open := p.open[address]
	if open == nil {
		listen := func(on netip.AddrPort) (*net.TCPListener, error) { return p.listen(on, "") }
		var listener *net.TCPListener
		if p.number != 0 {
			listener, _ = netif.ListenInRange(config.PortRange{Low: p.number, High: p.number}, address, listen) // any other will do
		}
		if listener == nil {
			var err error
			if listener, err = netif.ListenInRange(p.node.config.Ports, address, listen); err != nil {
				return at.address, err
			}
		}
		open = &port{nic: at.nic, anyNIC: listener}
		p.open[address] = open
		p.node.startAccepting(listener)
	}
	on := netip.AddrPortFrom(address, addressOf(open.anyNIC.Addr()).Port())
	if p.number == 0 {
		p.number = on.Port()
	}
	if at.shared && open.ownNIC == nil {
		// The port is shared only for this moment, so that no other process can take it too.
		setOption(open.anyNIC, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
		listener, err := p.listen(on, at.nic)
		setOption(open.anyNIC, unix.SOL_SOCKET, unix.SO_REUSEPORT, 0)
		if err == nil { // before Linux 5.7, binding takes a privilege
			open.ownNIC = listener
			p.node.startAccepting(listener)
		}
	}
	return on, nil
}

func (p *ports) listen(on netip.AddrPort, nic string) (*net.TCPListener, error) {
	options := net.ListenConfig{KeepAliveConfig: p.node.keepAlive(), Control: func(_, _ string, socket syscall.RawConn) (err error) {
		return errors.Join(socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, deferAcceptSeconds) // only a saving
			if nic != "" {
				_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) // the bind fails without it
			}
		}), bindToNIC(socket, nic))
	}}
	options.SetMultipathTCP(false)
	listener, err := options.Listen(context.Background(), "tcp", on.String())
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}

func (p *ports) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, open := range p.open {
		open.close()
	}
	if p.changes != nil {
		p.changes.close()
	}
}
