package mr

import (
	"errors"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/sys"
)

// Cache holds a device's registrations. NCCL registers the same memory once for
// every connection, and pinning it once is enough.
type Cache struct {
	own, far         []*Rail
	allRails         int
	keepsDescriptors bool

	mu            sync.Mutex
	registrations map[rangeKey]*Registration
}

type rangeKey struct {
	start         sys.Address
	size          int
	gpu, writable bool
}

func keyOf(m transport.Memory) rangeKey {
	return rangeKey{sys.AddressOf(m.Bytes), len(m.Bytes), m.GPU, m.Writable}
}

// NewCache returns the cache of a device with its own rails. The far ones write
// GPU memory in strict order. The engine has allRails in all.
func NewCache(own, far []*Rail, allRails int, keepsDescriptors bool) *Cache {
	return &Cache{own: own, far: far, allRails: allRails, keepsDescriptors: keepsDescriptors, registrations: map[rangeKey]*Registration{}}
}

// Acquire counts one more user of a range. The first pins it on the device's own rails.
func (c *Cache) Acquire(m transport.Memory) (*Registration, error) {
	g := c.use(m)
	if m.DMABuf != nil && c.keepsDescriptors {
		g.keepDescriptor(m.DMABuf)
	}
	for _, r := range c.own {
		if err := g.Pin(r, m.DMABuf); err != nil {
			return nil, errors.Join(err, c.Release(g))
		}
	}
	return g, nil
}

func (c *Cache) use(m transport.Memory) *Registration {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.registrations[keyOf(m)]
	if g == nil {
		if g = newRegistration(m, c.allRails); m.GPU && m.Writable {
			g.strictOn = c.far
		}
		c.registrations[keyOf(m)] = g
	}
	g.users++
	return g
}

// Release drops a range with its last user, as the address may come to mean
// other memory.
func (c *Cache) Release(g *Registration) error {
	if c.leave(g) {
		return g.close()
	}
	return nil
}

func (c *Cache) leave(g *Registration) (wasLast bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if g.users--; g.users == 0 {
		delete(c.registrations, keyOf(g.Memory))
	}
	return g.users == 0
}
