package config

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"time"

	"weft/internal/advice"
)

// IB holds NCCL's verbs variables, with NCCL's defaults and meaning.
type IB struct {
	// Err names the malformed variables, which keep their defaults here. It is
	// a reason not to use verbs, and no reason to give up other transports.
	Err error

	Disable   bool
	HCA       NameFilter
	MergeNICs bool
	MergeVFs  bool

	GIDIndex             int          // Auto, or an index for RoCE ports
	AddrFamily           Family       // FamilyAny prefers IPv4
	AddrRange            netip.Prefix // not valid if unset
	RoCEVersion          int
	RoutableFLIDGIDIndex int

	Timeout    int // exponent, 1 to 31; 0 waits for ever
	RetryCount int // 0 to 7
	PKeyIndex  int
	SL         int // Unset, or 0 to 15
	TC         int // Unset, or 0 to 255
	FifoTC     int // Unset, or 0 to 255

	QPsPerConnection int    //nolint:revive // the plural of QP
	SplitDataOnQPs   bool   //nolint:revive // the plural of QP
	AdaptiveRouting  Switch // automatic: on for InfiniBand only
	ARThreshold      int    // bytes
	RelaxedOrdering  bool
	ECE              bool
	FlushDisable     bool
	DataDirect       bool
	FastPath         bool

	ReturnAsyncEvents bool
	ModifyRetryCount  int // Unset, or a count
	ModifyRetrySleep  time.Duration
}

const (
	defaultTimeout = 20
	// shortestTimeout lets all tries together outlast a pause of 0.1 s.
	shortestTimeout = 12
	maxTimeout      = 31
	maxRetryCount   = 7
	timeoutUnit     = 4096 * time.Nanosecond
)

func defaultIB() IB {
	return IB{
		MergeNICs: true, MergeVFs: true,
		GIDIndex: Auto, RoCEVersion: 2, RoutableFLIDGIDIndex: 1,
		Timeout: defaultTimeout, RetryCount: maxRetryCount, SL: Unset, TC: Unset, FifoTC: Unset,
		QPsPerConnection: 1, ARThreshold: 8192, RelaxedOrdering: true, ECE: true, DataDirect: true, FastPath: true,
		ReturnAsyncEvents: true, ModifyRetryCount: Unset, ModifyRetrySleep: 100 * time.Millisecond,
	}
}

// AckWait is how long the NIC waits for an acknowledgement at each try. Zero is for ever.
func (ib IB) AckWait() time.Duration {
	if ib.Timeout == 0 {
		return 0
	}
	return timeoutUnit << ib.Timeout
}

func timeoutMeaning(ib IB) string {
	if ib.Timeout == 0 {
		return "no timeout"
	}
	return fmt.Sprintf("%s a try, %s for %d retries",
		roughly(ib.AckWait()), roughly(ib.AckWait()*time.Duration(ib.RetryCount)), ib.RetryCount)
}

// roughly keeps two digits.
func roughly(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 100 {
		unit *= 10
	}
	return d.Round(unit)
}

func classMeaning(class int) string {
	if class == Unset {
		return ""
	}
	return fmt.Sprintf("DSCP %d, ECN %d", class>>2, class&3)
}

func storeHCA(s *Settings, raw string) (stored, error) {
	filter, mismatch, err := ParseNameFilter(raw)
	if err != nil {
		return stored{}, err
	}
	s.IB.HCA = filter
	return storedList(raw, filter, mismatch), nil
}

func storeAddrFamily(s *Settings, raw string) (stored, error) {
	return parseFamily(&s.IB.AddrFamily, raw)
}

func storeAddrRange(s *Settings, raw string) (stored, error) {
	prefix, err := netip.ParsePrefix(Clean(raw))
	if err != nil {
		return stored{}, errors.New("not an address range")
	}
	s.IB.AddrRange = prefix.Masked()
	got := stored{spelling: s.IB.AddrRange.String()}
	switch {
	case raw[0] != Clean(raw)[0]: // what follows the length does NCCL no harm
		got.mismatch = "NCCL itself ignores a range with the " + strayText(raw)
	case prefix.Addr().Is6() && s.IB.AddrFamily != FamilyIPv6:
		got.caution = "weft uses this range, but NCCL itself would not without " + EnvIBAddrFamily + "=AF_INET6"
		got.cure = advice.Set(EnvIBAddrFamily, string(FamilyIPv6))
	case prefix.Addr().Is4() && s.IB.AddrFamily == FamilyIPv6:
		got.caution = "weft uses this IPv4 range in spite of " + EnvIBAddrFamily + "=AF_INET6"
		got.cure = advice.Set(EnvIBAddrFamily, string(FamilyIPv4))
	}
	return got, nil
}

func storeTimeout(s *Settings, raw string) (stored, error) {
	n, got, err := parseInteger(raw, nil, 0, anyInteger)
	if err != nil {
		return stored{}, err
	}
	toDefault := advice.Set(EnvIBTimeout, strconv.Itoa(defaultTimeout)).Between("", " (the default)")
	s.IB.Timeout = n.value
	switch {
	case n.value == 0 || n.value > maxTimeout:
		s.IB.Timeout = 0
		got.caution, got.cure = "that means no timeout, so the NIC will never report a dead link", toDefault
	case n.value < shortestTimeout:
		got.caution = fmt.Sprintf("this is an exponent (4.096 us x 2^n), so the NIC waits only %s a try, and a busy network will end the job", roughly(s.IB.AckWait()))
		got.cure, got.kind = toDefault, advice.Timeout
	case n.rest != "":
		got.caution = fmt.Sprintf("this is an exponent (4.096 us x 2^n), not seconds; %d is %s a try", n.value, roughly(s.IB.AckWait()))
	}
	return got, nil
}

func storeRetryCount(s *Settings, raw string) (stored, error) {
	n, got, err := parseInteger(raw, nil, 0, anyInteger)
	if err != nil {
		return stored{}, err
	}
	if s.IB.RetryCount = min(n.value, maxRetryCount); n.value > maxRetryCount {
		got.spelling = fmt.Sprint(maxRetryCount)
		got.caution = "a NIC takes only 0-7, so weft uses 7; to wait longer raise " + EnvIBTimeout
	} else if n.value == 0 {
		got.caution = "the NIC will give up on a connection at its first lost packet"
		got.cure = advice.Set(EnvIBRetryCount, strconv.Itoa(maxRetryCount)).Between("", " (the default)")
	}
	return got, nil
}

func storeAdaptiveRouting(s *Settings, raw string) (stored, error) {
	const automatic = -2
	n, got, err := parseInteger(raw, withSwitchWords(words{"auto": automatic}), -anyInteger, anyInteger)
	switch {
	case err != nil:
		return stored{}, err
	case n.value == automatic:
		got.spelling = ""
	case n.value == 0:
		s.IB.AdaptiveRouting = SwitchOff
	default:
		s.IB.AdaptiveRouting = SwitchOn
	}
	return got, nil
}

func storeARThreshold(s *Settings, raw string) (stored, error) {
	n, got, err := parseInteger(raw, nil, -2, anyInteger)
	if err != nil || n.value == -2 { // NCCL's spelling of the default
		return stored{}, err
	}
	shift, scaled := unitShifts[n.rest]
	if s.IB.ARThreshold = max(n.value, 0) << shift; scaled {
		got = stored{spelling: fmt.Sprint(s.IB.ARThreshold), mismatch: "NCCL itself ignores the unit"}
	}
	return got, nil
}

func storeRoCEVersion(s *Settings, raw string) (stored, error) {
	n, got, err := parseInteger(raw, words{"v1": 1, "v2": 2, "rocev1": 1, "rocev2": 2}, 1, 2)
	if err == nil {
		s.IB.RoCEVersion = n.value
	}
	return got, err
}

func storeModifyRetrySleep(s *Settings, raw string) (stored, error) {
	n, got, err := parseInteger(raw, nil, 0, anyInteger)
	if err == nil {
		s.IB.ModifyRetrySleep = time.Duration(n.value) * time.Millisecond
	}
	return got, err
}

// ModifyRetries is how often to try again to change a queue pair's state.
func (ib IB) ModifyRetries() int {
	const asInNCCL = 34
	if ib.ModifyRetryCount == Unset {
		return asInNCCL
	}
	return ib.ModifyRetryCount
}

// ResolveWait is how long RoCE's address resolution may take before a new connection tries other
// NICs. Unless the user has chosen the count, it is a few tries: the rest would hide a broken route for minutes.
func (ib IB) ResolveWait() time.Duration {
	const kernelTimeout, fewRetries, mostRetries = time.Second, 3, 1000
	retries := fewRetries
	if ib.ModifyRetryCount != Unset {
		retries = min(ib.ModifyRetryCount, mostRetries)
	}
	return time.Duration(retries+1)*kernelTimeout + time.Duration(retries*(retries+1)/2)*min(ib.ModifyRetrySleep, time.Hour)
}
