package provider

// opx lists a domain for each adapter, and then ignores it: the first endpoint of a domain
// goes to the adapter that a variable names, or else to one near the calling thread.

import (
	"strings"
	"sync"

	"weft/internal/sys/cenv"
)

// anyAdapter leaves the choice to the provider.
const anyAdapter = "default"

// selecting is held while the variable holds a choice of weft's.
var selecting sync.Mutex

func adapterNumber(domain string) string {
	return domain[len(strings.TrimRight(domain, "0123456789")):]
}

func (p Provider) usersAdapter() (choice string, chosen bool) {
	choice, _ = cenv.Lookup(p.adapterVariable)
	return choice, choice != "" && choice != anyAdapter
}

// Offers reports whether the index-th domain is a NIC of its own.
func (p Provider) Offers(domain string, index int) bool {
	if strings.HasPrefix(domain, "autoselect") { // psm3's alias of one of the others
		return false
	}
	switch choice, chosen := p.usersAdapter(); {
	case !chosen:
		return true
	case choice == adapterNumber(choice):
		return choice == adapterNumber(domain)
	}
	return index == 0 // the user's rule leads every domain to one adapter
}

// SelectAdapter has the endpoint that opens before done go to the domain's own adapter.
func (p Provider) SelectAdapter(domain string) (done func()) {
	if p.adapterVariable == "" {
		return func() {}
	}
	selecting.Lock()
	if _, chosen := p.usersAdapter(); chosen {
		return selecting.Unlock
	}
	// Only the value of a variable that exists changes, which other threads' getenv can bear.
	_ = cenv.Set(p.adapterVariable, adapterNumber(domain)) // it fails only with no memory left
	return func() {
		defer selecting.Unlock()
		_ = cenv.Set(p.adapterVariable, anyAdapter)
	}
}
