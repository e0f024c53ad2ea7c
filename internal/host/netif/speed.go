package netif

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// linkSpeed returns a NIC's speed in Mb/s, or zero if it has none.
func linkSpeed(name string) int {
	var settings struct { // struct ethtool_cmd
		command   uint32
		_         [8]byte
		speedLow  uint16
		_         [14]byte
		speedHigh uint16
		_         [14]byte
	}
	settings.command = unix.ETHTOOL_GSET
	request := struct { // struct ifreq
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(&settings)}
	copy(request.name[:unix.IFNAMSIZ-1], name)

	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	speed := int32(settings.speedHigh)<<16 | int32(settings.speedLow)
	if errno != 0 || speed < 0 || speed == math.MaxUint16 { // drivers have two ways to say "unknown"
		return 0
	}
	return int(speed)
}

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
