package netif

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/fault"
)

// ListenInRange calls open for one port of the range after another, until one
// is free. The zero range leaves the choice to the kernel.
func ListenInRange[L any](allowed config.PortRange, address netip.Addr, open func(netip.AddrPort) (L, error)) (L, error) {
	var none L
	for port := int(allowed.Low); port <= int(allowed.High); port++ {
		at := netip.AddrPortFrom(address, uint16(port))
		listener, err := open(at)
		if err == nil {
			return listener, nil
		}
		if port == 0 || !errors.Is(err, unix.EADDRINUSE) {
			return none, fault.Explain(fmt.Errorf("listen on %v: %w", at, err))
		}
	}
	return none, fault.Usage.Errorf("every port of NCCL_WEFT_PORT_RANGE=%v is in use on %v. "+
		"Widen it: each process on the host needs one port there, and over TCP a second", allowed, address)
}
