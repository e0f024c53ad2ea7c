package bench

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxSize keeps the buffers of a stream within 2 GiB.
const maxSize = 256 << 20

var (
	// A word starts at a comma or after a space, unless it is the unit of the number before it.
	sizeWord   = regexp.MustCompile(`[^\s,]+(?:\s+[A-Za-z][^\s,]*)?`)
	sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*(?:([kmg])i?)?b?$`)
	unitBytes  = map[string]float64{"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
)

// ParseSizes reads a list such as "8, 512K 1.5 MiB", in which units are powers of 1024, and sorts it.
func ParseSizes(list string) ([]int, error) {
	var sizes []int
	for _, word := range sizeWord.FindAllString(list, -1) {
		parts := sizeSyntax.FindStringSubmatch(strings.ToLower(word))
		if parts == nil {
			return nil, fmt.Errorf("%q is not a size such as 8, 512K or 4MiB", word)
		}
		number, _ := strconv.ParseFloat(parts[1], 64) // too large a number yields infinity
		size := number * unitBytes[parts[2]]
		if size < 1 || size > maxSize || size != math.Trunc(size) {
			return nil, fmt.Errorf("%q is not a whole number of bytes from 1 B to %s", word, sizeName(maxSize))
		}
		sizes = append(sizes, int(size))
	}
	if len(sizes) == 0 {
		return nil, errors.New("the list is empty; try 8,64K,1M")
	}
	slices.Sort(sizes)
	return slices.Compact(sizes), nil
}

func sizeName(size int) string {
	switch {
	case size%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", size>>20)
	case size%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", size>>10)
	}
	return fmt.Sprintf("%d B", size)
}
