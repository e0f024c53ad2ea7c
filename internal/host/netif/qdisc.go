package netif

import (
	"math"

	"golang.org/x/sys/unix"
)

// qdiscHeader is struct tcmsg.
type qdiscHeader struct {
	_      uint32
	Link   int32
	_      uint32
	Parent uint32
	_      uint32
}

// rateLimits returns the rate in Mb/s of each link whose root qdisc is a token bucket.
func rateLimits() map[int]int {
	const (
		root                    = math.MaxUint32 // TC_H_ROOT
		kind, options           = 1, 2           // TCA_KIND, TCA_OPTIONS
		parameters, rate64      = 1, 4           // TCA_TBF_PARMS, TCA_TBF_RATE64
		rateAt, bytesPerMegabit = 8, 125_000     // in struct tc_tbf_qopt
	)
	limits := map[int]int{}
	qdiscs, _ := list(unix.RTM_GETQDISC, qdiscHeader{}) // without them, no limit is known
	for _, m := range qdiscs {
		bucket := parseAttributes(m.attributes[options])
		if m.header.Parent == root && m.text(kind) == "tbf" && len(bucket[parameters]) >= rateAt+4 {
			rate := max(int(native.Uint32(bucket[parameters][rateAt:])), bucket.number(rate64))
			limits[int(m.header.Link)] = max(rate/bytesPerMegabit, 1)
		}
	}
	return limits
}
