package ib

import (
	"fmt"
	"net/netip"
	"time"

	"weft/internal/host/rdma"
)

// linkState decides whether a port can carry traffic: it needs a link and an address.
type linkState struct {
	flaps   flaps
	address netip.Addr // not valid while the port has none
	// On InfiniBand, the subnet manager gives it these too. Each is zero until it is known.
	lid, partitionKey uint16
	// stale says that the port may have changed since it was queried.
	stale bool
}

func newLinkState(choice rdma.Choice, now time.Time) linkState {
	return linkState{flaps: flaps{down: choice.State != rdma.Active, changed: now}, address: choice.GID.Addr}
}

func (s *linkState) isUp() bool { return !s.flaps.down && s.address.IsValid() }

// readdress takes in the port's address, or why it has none. It returns what to log, and
// whether connections have lost the address that they were made with.
func (s *linkState) readdress(address netip.Addr, whyNone error) (message string, lost bool) {
	was := s.address
	s.address = address
	switch {
	case address == was:
		return "", false
	case !was.IsValid():
		return fmt.Sprintf("the port has the address %v now", address), false
	case whyNone != nil:
		return whyNone.Error(), true
	}
	return fmt.Sprintf("the port's address has changed from %v to %v", was, address), true
}

// changeLID is readdress for the port's LID.
func (s *linkState) changeLID(lid uint16) (message string, lost bool) {
	was := s.lid
	if s.lid = lid; was == lid || was == 0 {
		return "", false
	}
	return fmt.Sprintf("the subnet manager has changed the port's LID from %d to %d", was, lid), true
}

// changePartition is readdress for the key that NCCL_IB_PKEY selects.
func (s *linkState) changePartition(key uint16) (message string, lost bool) {
	was := s.partitionKey
	if s.partitionKey = key; was == key || was == 0 {
		return "", false
	}
	return fmt.Sprintf("the subnet manager has changed the port's partition key from %#x to %#x", was, key), true
}
