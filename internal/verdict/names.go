package verdict

import "slices"

// Ranges lists ranks as verdicts do, such as "0-36, 38-63". A long list is cut.
func Ranges(ranks []int) string { return list(runs(slices.Sorted(slices.Values(ranks)))) }

// ShortID is a communicator's id as verdicts give it.
func ShortID(id string) string { return shortID(id) }
