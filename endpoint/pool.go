package endpoint

import "weft/internal/sys"

type slot = sys.Slot[*registration]

// stored is a message in a slot.
type stored struct {
	*slot
	message []byte
}
