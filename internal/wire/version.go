package wire

import (
	"fmt"

	"weft/internal/fault"
)

// Versions is the range of wire versions that a release speaks.
type Versions struct {
	Oldest uint8 `json:"oldest"`
	Newest uint8 `json:"newest"`
}

// Spoken returns this release's versions.
func Spoken() Versions { return Versions{Oldest: 2, Newest: 2} }

func (v Versions) String() string {
	if v.Oldest == v.Newest {
		return fmt.Sprintf("wire version %d", v.Newest)
	}
	return fmt.Sprintf("wire versions %d to %d", v.Oldest, v.Newest)
}

// Identity says who a process is.
type Identity struct {
	Host     string   `json:"host"`
	Release  string   `json:"release"`
	Versions Versions `json:"versions"`
}

// Compatible returns an error unless the two speak a version in common.
func Compatible(local, peer Identity) error {
	if max(local.Versions.Oldest, peer.Versions.Oldest) <= min(local.Versions.Newest, peer.Versions.Newest) {
		return nil
	}
	return fault.Usage.Errorf("no wire version in common: %s runs weft %s with %v, and %s runs weft %s with %v. Upgrade the older one",
		local.Host, local.Release, local.Versions, peer.Host, peer.Release, peer.Versions)
}
