package plugin

import (
	"maps"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/protocol"
)

// ContextID names what NCCL, from v11, sets up for one communicator. Zero is
// no context. So is a finalized one, which the split communicators of NCCL
// 2.28.3 go on using.
type ContextID uint64

// communicator is what a context's comms have in common.
type communicator struct {
	trafficClass int
	protocols    protocol.Terms
}

// contexts remembers what each context has begun. On abort NCCL drops
// listeners and half-made connections without closing them.
type contexts struct {
	mu        sync.Mutex
	last      ContextID
	open      map[ContextID]communicator
	listeners map[ListenerID]ContextID
	attempts  map[Handle]ContextID
}

func newContexts() contexts {
	return contexts{open: map[ContextID]communicator{}, listeners: map[ListenerID]ContextID{}, attempts: map[Handle]ContextID{}}
}

// OpenContext follows Init. It makes a context whose comms have the given
// traffic class, or transport.NoTrafficClass.
func (p *Plugin) OpenContext(trafficClass int) ContextID {
	made := communicator{trafficClass: max(trafficClass, transport.NoTrafficClass)}
	if protocols := p.protocols.Load(); protocols != nil {
		made.protocols = protocols.current()
	}
	c := &p.contexts
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last++
	c.open[c.last] = made
	return c.last
}

// communicatorOf is for a connection, and so for a plugin with devices. It makes one
// up where there is no context.
func (p *Plugin) communicatorOf(id ContextID, trafficClass int) communicator {
	protocols := p.protocols.Load()
	if known, open := p.contexts.find(id); open {
		return communicator{known.trafficClass, protocols.ofConnection(&known.protocols)}
	}
	return communicator{max(trafficClass, transport.NoTrafficClass), protocols.ofConnection(nil)}
}

func (c *contexts) find(id ContextID) (known communicator, open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known, open = c.open[id]
	return known, open
}

// Finalize ends a context, with its listeners and half-made connections. Any
// ID is allowed: some releases call it after a failed init.
func (p *Plugin) Finalize(id ContextID) {
	listeners, attempts := p.contexts.remove(id)
	for _, listener := range listeners {
		p.CloseListener(listener)
	}
	for _, handle := range attempts {
		_ = p.tearDown(func() error { // it has no memory to fence
			p.engine.Load().Abandon(&handle)
			return nil
		})
	}
}

func (c *contexts) remove(id ContextID) ([]ListenerID, []Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.open, id)
	return takeOwnedLocked(c.listeners, id), takeOwnedLocked(c.attempts, id)
}

func takeOwnedLocked[K comparable](owners map[K]ContextID, id ContextID) (owned []K) {
	maps.DeleteFunc(owners, func(key K, owner ContextID) bool {
		if owner == id {
			owned = append(owned, key)
		}
		return owner == id
	})
	return owned
}

// setOwner records whose key is. With no context, it is nobody's.
func setOwner[K comparable](c *contexts, owners map[K]ContextID, key K, id ContextID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, open := c.open[id]; open {
		owners[key] = id
	} else {
		delete(owners, key)
	}
}
