package wire

import "weft/internal/fault"

// Versions is a release's one wire version. The handle and the hello give it twice.
type Versions struct {
	Oldest uint8 `json:"oldest"`
	Newest uint8 `json:"newest"`
}

// Spoken returns this release's version.
func Spoken() Versions { return Versions{Oldest: 4, Newest: 4} }

// Identity says who a process is.
type Identity struct {
	Host     string   `json:"host"`
	Release  string   `json:"release"`
	Versions Versions `json:"versions"`
}

// Compatible returns an error unless the two have the same wire version.
func Compatible(local, peer Identity) error {
	if local.Versions == peer.Versions {
		return nil
	}
	return fault.Usage.Errorf("the ranks' releases cannot talk to each other: %s runs weft %s with wire version %d, "+
		"and %s runs weft %s with wire version %d. Install the same release on every host",
		local.Host, local.Release, local.Versions.Newest, peer.Host, peer.Release, peer.Versions.Newest)
}
