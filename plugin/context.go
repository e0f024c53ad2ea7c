package plugin

import (
	"maps"
	"sync"

	"weft/endpoint"
)

// ContextID names what NCCL, from v11, sets up for one communicator. Zero is
// no context. So is a finalized one, which the split communicators of NCCL
// 2.28.3 go on using.
type ContextID uint64

// contexts remembers what each context has begun. On abort NCCL drops
// listeners and half-made connections without a word.
type contexts struct {
	sync.Mutex
	last         ContextID
	trafficClass map[ContextID]int
	listeners    map[ListenerID]ContextID
	attempts     map[Handle]ContextID
}

func newContexts() contexts {
	return contexts{trafficClass: map[ContextID]int{}, listeners: map[ListenerID]ContextID{}, attempts: map[Handle]ContextID{}}
}

// OpenContext makes a context whose comms have the given traffic class, or
// endpoint.NoTrafficClass.
func (p *Plugin) OpenContext(trafficClass int) ContextID {
	c := &p.contexts
	c.Lock()
	defer c.Unlock()
	c.last++
	c.trafficClass[c.last] = trafficClass
	return c.last
}

// Finalize ends a context, with its listeners and half-made connections. Any
// ID is allowed: some releases call it after a failed init.
func (p *Plugin) Finalize(id ContextID) {
	listeners, attempts := p.contexts.remove(id)
	for _, listener := range listeners {
		p.CloseListener(listener)
	}
	for _, handle := range attempts {
		p.tearDown(func() error {
			p.engine.Load().Abandon(&handle)
			return nil
		})
	}
}

func (c *contexts) remove(id ContextID) ([]ListenerID, []Handle) {
	c.Lock()
	defer c.Unlock()
	delete(c.trafficClass, id)
	return takeOwned(c.listeners, id), takeOwned(c.attempts, id)
}

func takeOwned[K comparable](owners map[K]ContextID, id ContextID) (owned []K) {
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
	c.Lock()
	defer c.Unlock()
	if _, open := c.trafficClass[id]; open {
		owners[key] = id
	} else {
		delete(owners, key)
	}
}

// trafficClassOf prefers the context's class to the one that came with the call.
func (c *contexts) trafficClassOf(id ContextID, given int) int {
	c.Lock()
	defer c.Unlock()
	if class, open := c.trafficClass[id]; open {
		given = class
	}
	return max(given, endpoint.NoTrafficClass)
}
