package libfabric

// #include "binding.h"
import "C"

import (
	"strings"
	"sync"
)

// keyLock keeps changes to a domain's table of keys apart from the calls that
// look a write's key up in it. opx, and tcp in libfabric 1.17, claim to be
// thread-safe and do not. A nil lock does nothing, as other providers may register for long.
type keyLock struct{ mu sync.RWMutex }

func newKeyLock(info *Info) *keyLock {
	provider := C.GoString(info.c.fabric_attr.prov_name)
	if strings.HasPrefix(provider, "tcp") || strings.HasPrefix(provider, "net") || provider == "opx" {
		return &keyLock{}
	}
	return nil
}

func (k *keyLock) beginLookups() {
	if k != nil {
		k.mu.RLock()
	}
}

func (k *keyLock) endLookups() {
	if k != nil {
		k.mu.RUnlock()
	}
}

func (k *keyLock) change(do func() error) error {
	if k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
	}
	return do()
}
