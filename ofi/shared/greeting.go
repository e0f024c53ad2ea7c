package shared

// psm3 connects within its first send to a peer, and returns only when the peer has answered.
// So that send is a greeting, made on a goroutine of its own with the lane unlocked. Meanwhile
// every other call would wait inside the provider, so the lane makes none.

import (
	"time"

	"weft/internal/fault"
)

// greetingTimeout is how long others wait for a greeting. The provider itself never gives up.
const greetingTimeout = 2 * time.Second

// greetingPath is a path of such a provider.
type greetingPath struct{ *path }

// Prepare implements transport.Preparer. It waits only for its turn, and not for the peer.
func (p greetingPath) Prepare(offer []byte) error {
	_, name, err := readOffer(offer)
	if err != nil {
		return err
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	l := p.lane
	needsGreeting := func() bool { return p.failure == nil && !l.ep.Knows(name) }
	switch p.awaitGreeting(needsGreeting); {
	case !needsGreeting():
		return p.failure
	case l.isGreeting():
		return l.greetingError()
	}
	ep := l.ep
	peer, err := ep.Insert(name)
	if err != nil {
		return err
	}
	l.greeted.Store(p.route)
	go func() {
		ep.Greet(peer, messageTag)
		l.greeted.Store("")
	}()
	return nil
}

// awaitGreeting waits for a greeting under way to end, while the path has a reason to.
func (p *path) awaitGreeting(wanted func() bool) {
	for end := time.Now().Add(greetingTimeout); wanted() && p.lane.isGreeting() && time.Now().Before(end); {
		p.pause()
	}
}

func (l *lane) isGreeting() bool { return l.rail.provider.BlocksToConnect && l.greeted.Load() != "" }

func (l *lane) greetingError() error {
	return fault.Remote.Errorf("%s is still connecting %s, and does nothing else until that peer answers", l.rail.desc.Name, l.greeted.Load())
}
