package wire

import (
	"fmt"

	"weft/internal/fault"
)

// ProtocolErrorf is the error for a message that no sound peer would send.
func ProtocolErrorf(format string, args ...any) error {
	return fault.Remote.Errorf("the peer or the network broke weft's protocol: %s", fmt.Sprintf(format, args...))
}
