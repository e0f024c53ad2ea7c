// Package order has the comparisons that cmp lacks.
package order

// FalseFirst compares for slices.SortFunc.
func FalseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
