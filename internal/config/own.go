package config

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Backend names what moves the data.
type Backend string

// The values of NCCL_WEFT_BACKEND. BackendAuto is the zero value.
const (
	BackendAuto Backend = ""
	BackendOFI  Backend = "ofi"
	BackendIB   Backend = "ib"
	BackendTCP  Backend = "tcp"
)

func (b Backend) String() string {
	if b == BackendAuto {
		return "auto"
	}
	return string(b)
}

func storeBackend(s *Settings, raw string) (stored, error) {
	switch keyword(raw) {
	case "auto":
		s.Backend = BackendAuto
	case "ofi":
		s.Backend = BackendOFI
	case "ib":
		s.Backend = BackendIB
	case "tcp":
		s.Backend = BackendTCP
	default:
		return stored{}, errors.New("no such back end")
	}
	return stored{spelling: s.Backend.String()}, nil
}

// Switch is a choice that may be left to weft.
type Switch string

// The positions of a Switch. SwitchAuto is the zero value.
const (
	SwitchAuto Switch = ""
	SwitchOn   Switch = "on"
	SwitchOff  Switch = "off"
)

// Or returns the choice, or automatic if it was left open.
func (s Switch) Or(automatic bool) bool { return s == SwitchOn || s == SwitchAuto && automatic }

func parseSwitch(raw string) (Switch, error) {
	switch keyword(raw) {
	case "on", "1", "true", "yes":
		return SwitchOn, nil
	case "off", "0", "false", "no":
		return SwitchOff, nil
	}
	return SwitchAuto, errors.New("no such choice")
}

func storeGDR(s *Settings, raw string) (_ stored, err error) {
	if keyword(raw) == "auto" {
		return stored{}, nil
	}
	if s.GDR, err = parseSwitch(raw); err != nil {
		return stored{}, err
	}
	return stored{spelling: string(s.GDR)}, nil
}

// Timing says which of NCCL's calls are timed on the GPU.
type Timing string

// The values of NCCL_WEFT_GPU_TIMING. TimeSample is the zero value.
const (
	TimeSample Timing = ""
	TimeAll    Timing = "all"
	TimeNone   Timing = "off"
)

func storeTiming(s *Settings, raw string) (stored, error) {
	switch keyword(raw) {
	case "sample":
		return stored{}, nil
	case "all":
		s.Timing = TimeAll
	case "off", "none", "0", "false", "no":
		s.Timing = TimeNone
	default:
		return stored{}, errors.New("no such choice")
	}
	return stored{spelling: string(s.Timing)}, nil
}

// PortRange is an inclusive range of TCP ports. The zero value means any port.
type PortRange struct{ Low, High uint16 }

func (r PortRange) String() string {
	if r == (PortRange{}) {
		return "any"
	}
	return fmt.Sprintf("%d-%d", r.Low, r.High)
}

// A comma is no separator here: it could as well list two ports.
var portRangePattern = regexp.MustCompile(`^(\d+)(?:(?:\s*[-–:]\s*|\s+)(\d+))?$`)

func storePorts(s *Settings, raw string) (stored, error) {
	text := keyword(raw)
	if text == "any" {
		return stored{}, nil
	}
	ends := portRangePattern.FindStringSubmatch(text)
	if ends == nil {
		return stored{}, errors.New("not a port range")
	}
	if ends[2] == "" {
		ends[2] = ends[1]
	}
	low, lowErr := strconv.ParseUint(ends[1], 10, 16)
	high, highErr := strconv.ParseUint(ends[2], 10, 16)
	switch {
	case lowErr != nil || highErr != nil || low == 0:
		return stored{}, errors.New("a port is out of range")
	case low > high:
		return stored{}, errors.New("the first port is above the last")
	}
	s.Ports = PortRange{Low: uint16(low), High: uint16(high)}
	return stored{spelling: s.Ports.String()}, nil
}

const (
	// Auto is the value of a number that is left to weft.
	Auto = -1
	// MaxWorkers is the most that NCCL_WEFT_WORKERS can ask for.
	MaxWorkers = 32
)

func storeWorkers(s *Settings, raw string) (stored, error) {
	text := keyword(raw)
	if text == "auto" {
		return stored{}, nil
	}
	count, err := strconv.Atoi(text)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return stored{}, errors.New("not a whole number")
	case count < 0 || count > MaxWorkers:
		return stored{}, errors.New("out of range")
	}
	s.Workers = count
	return stored{spelling: strconv.Itoa(count)}, nil
}

const (
	// defaultSilenceTimeout outlasts two of TCP's retransmissions.
	defaultSilenceTimeout = 750 * time.Millisecond
	defaultConnectTimeout = 20 * time.Second
	defaultOutageTimeout  = time.Minute
	defaultStallTimeout   = 30 * time.Second

	durationSyntax = "seconds, or a time with a unit such as 500ms or 2m, from 1ms to 1h"
)

func duration(field func(*Settings) *time.Duration) storeFunc {
	return func(s *Settings, raw string) (stored, error) {
		timeout, err := parseDuration(keyword(raw))
		switch {
		case err != nil:
			return stored{}, errors.New("not a length of time")
		case timeout < time.Millisecond || timeout > time.Hour:
			return stored{}, errors.New("out of range")
		}
		*field(s) = timeout
		return stored{spelling: timeout.String()}, nil
	}
}

func onOrOff(field func(*Settings) *bool) storeFunc {
	return func(s *Settings, raw string) (stored, error) {
		choice, err := parseSwitch(raw)
		if err != nil {
			return stored{}, err
		}
		if *field(s) = choice == SwitchOn; *field(s) {
			return stored{spelling: "1"}, nil
		}
		return stored{spelling: "0"}, nil
	}
}

var durationPattern = regexp.MustCompile(`^([\d.]+)\s*([a-z]*)$`)

// parseDuration adds bare seconds and spelt-out units to Go's syntax.
func parseDuration(text string) (time.Duration, error) {
	if parts := durationPattern.FindStringSubmatch(text); parts != nil {
		number, unit := parts[1], parts[2]
		switch strings.TrimSuffix(unit, "s") {
		case "", "sec", "second":
			unit = "s"
		case "msec", "millisecond":
			unit = "ms"
		case "min", "minute":
			unit = "m"
		case "hour":
			unit = "h"
		}
		text = number + unit
	}
	return time.ParseDuration(text)
}
